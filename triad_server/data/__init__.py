"""Data files as people save them, read into typed frames."""

from triad_server.data.source import ReadOptions
from triad_server.data.table import Chunk, Table, open_table

__all__ = ["Chunk", "ReadOptions", "Table", "open_table"]
