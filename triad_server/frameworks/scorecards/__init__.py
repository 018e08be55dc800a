"""Scorecards: optbinning's, and plain tables of points."""
