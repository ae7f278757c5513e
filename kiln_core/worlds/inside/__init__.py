"""What runs in the sandbox, beside a world's or a verifier's code."""

DATABASE = "world.db"
"""An episode's database, in its scratch folder."""

UNSHAREABLE = "Unshareable"
"""The type of the failure by which a world says that each episode must run its top level."""
