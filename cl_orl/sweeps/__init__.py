"""Many runs: a grid of options, its plan, and the workers that carry it out."""
