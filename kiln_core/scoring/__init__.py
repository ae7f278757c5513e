"""Running scorers: on one output, or on every row of a dataset."""
