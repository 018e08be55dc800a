"""The `triad` command: arguments in, calls out."""
