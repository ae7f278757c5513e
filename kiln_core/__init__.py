"""Artifacts, their store, and the runner that calls them in the sandbox. No IPython here.

Imports run one way: kiln_nb -> kiln_core -> kiln_sandbox. Names load on first use, because
the pytest plugin, the command line and sandboxed helpers each need only a small part.

PYTEST_DONT_REWRITE
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.base.errors import KilnError as KilnError
    from kiln_core.calls.results import CallResult as CallResult
    from kiln_core.runner import Runner as Runner
    from kiln_core.store import CodeScorer as CodeScorer
    from kiln_core.store import CodeTool as CodeTool
    from kiln_core.store import Project as Project
    from kiln_core.store import Verifier as Verifier
    from kiln_core.store import World as World
    from kiln_sandbox import Cancel as Cancel
    from kiln_sandbox import Grants as Grants
    from kiln_sandbox import Limits as Limits

__all__, __getattr__ = exports(
    __name__,
    {
        ".base.errors": "KilnError",
        ".calls.results": "CallResult",
        ".runner": "Runner",
        ".store": "CodeScorer CodeTool Project Verifier World",
        "kiln_sandbox": "Cancel Grants Limits",
    },
)
