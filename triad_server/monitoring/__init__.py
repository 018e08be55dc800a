"""Counts of the answers given, shared by the server, result files and the report."""
