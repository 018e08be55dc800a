"""Deciding on applicants, the record of those decisions, and its replay."""
