"""The parts of the world check, which `world_check.py` puts together."""
