"""The pytest plugin: its hooks and fixtures, and the runner's side of those fixtures."""
