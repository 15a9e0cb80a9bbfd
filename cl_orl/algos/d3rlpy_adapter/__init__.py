"""The adapter that runs any of d3rlpy's continuous-control algorithms through a sequence."""
