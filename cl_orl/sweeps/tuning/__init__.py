"""Tuning: an equal number of trials for each method, each of which is a small sweep."""
