"""All that is known about each model library, one folder a library. See `protocol`."""
