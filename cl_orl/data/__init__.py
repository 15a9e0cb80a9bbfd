"""Transitions on the host: their files, and generating them."""
