"""Import ahead of the call."""


def warm(name: str) -> None:
    """Import a module, or fetch a name from one. A call that needs it will meet any error again."""
    parent, _, last = name.rpartition(".")
    try:  # noqa: SIM105 (contextlib is not loaded)
        __import__(parent or name, fromlist=[last] if parent else [])
    except BaseException:
        pass
