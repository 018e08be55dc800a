"""TRIAD."""
