"""These are the parts of the world check, which `world_check` puts together."""
