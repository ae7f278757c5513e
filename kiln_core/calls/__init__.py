"""Run an artifact in the sandbox: its permissions, reused processes and nested calls."""
