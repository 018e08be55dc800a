"""The Python API: a thin front on the calls that the command line makes too."""
