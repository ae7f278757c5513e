"""The pytest plugin: what a test meets wherever it runs, and the runner's side of its fixtures."""
