"""Data files as people save them, in; result files, out."""
