"""All of the core's code that runs inside the sandbox."""
