"""Networks with per-task heads, each stored as one flat vector."""
