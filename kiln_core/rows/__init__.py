"""Rows of data: their types, and the readers of users' files and frames."""
