"""One kernel's state: the open project, its runner, and the names that cells and forms define."""

from kiln_nb.session.session import Session

__all__ = ["Session"]
