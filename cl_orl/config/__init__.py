"""From a user's options to a run's typed settings, its learner and its strategy."""
