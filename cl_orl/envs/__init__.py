"""Task families, the batched simulator and rollouts. NumPy only."""
