"""Run an artifact's tests, in this process or in the sandbox, and collect the results."""
