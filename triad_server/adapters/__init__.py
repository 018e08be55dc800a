"""LightGBM and InterpretML objects, turned into TRIAD's own model types."""
