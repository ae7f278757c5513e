"""This code runs in the sandbox, beside a world's or a verifier's code."""

DATABASE = "world.db"
"""An episode's database, in its scratch folder."""

SUFFIXES = ("", "-wal", "-journal")
"""The suffixes of the files that together hold a database's rows."""

READ_ONLY = r"[?&](mode=ro|immutable=(1|true|yes|on))\b"
"""Matches a SQLite URI, or a SQLAlchemy URL, that opens its database for reading only."""

ALWAYS_OFFERED = ("initial_db_path", "final_db_path", "final_answer")
"""The arguments of an AgentWorldModel verifier."""

ALSO_OFFERED = ("task", "trace", "solution_db_path")
"""The arguments that a verifier gets only if it names them."""

UNSHAREABLE = "Unshareable"
"""The type of the failure by which a world says that each episode must run its top level."""
