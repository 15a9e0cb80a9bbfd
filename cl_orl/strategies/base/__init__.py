"""What strategies are built on: the hooks, memory, stacks and base classes."""
