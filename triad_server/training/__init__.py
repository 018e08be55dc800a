"""Fitting models and their bootstrap replicas."""
