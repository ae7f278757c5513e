"""Which optional part of the distribution brings which module."""

_EXTRAS = {"fastapi": "worlds", "sqlalchemy": "worlds", "strands": "worlds", "ray": "ray"}


def needs_extra(extra: str) -> str:
    return f"This needs the {extra} extra: pip install 'kiln-nb[{extra}]'"


def missing_extra(error: ModuleNotFoundError) -> str:
    """Say which extra brings the missing module. One that no extra brings is raised again."""
    if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
        raise error
    return needs_extra(extra)
