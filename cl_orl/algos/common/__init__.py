"""What several learners share: critics, Gaussian actors and their losses."""
