"""The probabilistic dynamics ensemble, and what the learners that plan in it share."""
