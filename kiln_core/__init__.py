"""Artifacts, their store, and the runner that calls them in the sandbox. No IPython here.

Imports run one way: kiln_nb -> kiln_core -> kiln_sandbox. Names load on first use, because
the pytest plugin, the command line and sandboxed helpers each need only a small part.

PYTEST_DONT_REWRITE
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.errors import KilnError as KilnError
    from kiln_core.results import CallResult as CallResult
    from kiln_core.runner import Runner as Runner
    from kiln_core.store import CodeScorer as CodeScorer
    from kiln_core.store import CodeTool as CodeTool
    from kiln_core.store import Project as Project
    from kiln_core.store import Verifier as Verifier
    from kiln_core.store import World as World
    from kiln_sandbox import Cancel as Cancel
    from kiln_sandbox import Grants as Grants
    from kiln_sandbox import Limits as Limits

_HOMES = {
    "CallResult": "kiln_core.results",
    "Cancel": "kiln_sandbox",
    "CodeScorer": "kiln_core.store",
    "CodeTool": "kiln_core.store",
    "Grants": "kiln_sandbox",
    "KilnError": "kiln_core.errors",
    "Limits": "kiln_sandbox",
    "Project": "kiln_core.store",
    "Runner": "kiln_core.runner",
    "Verifier": "kiln_core.store",
    "World": "kiln_core.store",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
