"""Import ahead of the call."""

import gc


def warm(name: str) -> None:
    """Import a module, or fetch a name from one. A call that needs it will meet any error again."""
    parent, _, last = name.rpartition(".")
    gc.disable()  # Nearly all that an import makes, it keeps.
    try:
        __import__(parent or name, fromlist=[last] if parent else [])
    except BaseException:
        pass
    finally:
        gc.enable()
