"""The guard's independent scorers, and the readers of the files that they score."""
