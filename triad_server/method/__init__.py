"""The method: arrays in, channels out."""
