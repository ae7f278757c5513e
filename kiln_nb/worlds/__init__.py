"""Worlds and verifiers in a notebook."""
