"""What runs in the sandbox, beside a world's or a verifier's code."""

DATABASE = "world.db"
"""An episode's database, in its scratch folder."""

SUFFIXES = ("", "-wal", "-journal")
"""Of the files that together hold a database's rows."""

UNSHAREABLE = "Unshareable"
"""The type of the failure by which a world says that each episode must run its top level."""
