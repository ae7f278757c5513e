"""Tests in a notebook: running a cell of them, showing a run, and keeping a call as one."""
