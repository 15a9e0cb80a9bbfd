"""What is done with a policy: rollouts, value estimates, export and video."""
