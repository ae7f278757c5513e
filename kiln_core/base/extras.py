"""Tell the user which extra to install for a missing module."""

_EXTRAS = {"fastapi": "worlds", "sqlalchemy": "worlds", "strands": "worlds", "ray": "ray"}


def needs_extra(extra: str) -> str:
    return f"This needs the {extra} extra: pip install 'kiln-nb[{extra}]'"


def missing_extra(error: ModuleNotFoundError) -> str:
    """Say which extra brings the missing module, or raise the error again if none does."""
    if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
        raise error
    return needs_extra(extra)
