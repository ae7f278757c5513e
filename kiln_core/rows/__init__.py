"""Rows of data: their types, the readers of users' files and frames, and output files."""
