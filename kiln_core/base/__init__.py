"""What every room may use: errors, secrets, async helpers and JSON Schema."""
