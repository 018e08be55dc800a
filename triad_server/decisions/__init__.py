"""The record of a server's decisions, and its replay."""
