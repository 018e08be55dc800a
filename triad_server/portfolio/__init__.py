"""A whole data file explained a chunk at a time, and written as CSV, Parquet or JSON Lines."""
