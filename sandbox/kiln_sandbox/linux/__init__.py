"""Confinement with Landlock and seccomp. Imported on Linux only."""
