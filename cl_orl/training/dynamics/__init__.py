"""Fitting, caching and scoring dynamics ensembles."""
