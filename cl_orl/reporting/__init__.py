"""Metrics and tables. They read result.json, and never import PyTorch."""
