"""Run a string of Python in a fresh, confined process. Knows nothing of artifacts.

    sandbox, pool, process   the caller's side: choose a warm source, hold a conversation
    linux/, portable         the two sources of processes
    inside/, surface         what runs beside the author's code
    warden                   the process that enforces shared limits and cleans up after a crash

Names load on first use: every module in a template makes each fork from it slower.

PYTEST_DONT_REWRITE
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_sandbox.cancel import Cancel as Cancel
    from kiln_sandbox.outcome import Failure as Failure
    from kiln_sandbox.outcome import Outcome as Outcome
    from kiln_sandbox.outcome import SandboxError as SandboxError
    from kiln_sandbox.outcome import StartFailed as StartFailed
    from kiln_sandbox.policy import Grants as Grants
    from kiln_sandbox.policy import Limits as Limits
    from kiln_sandbox.process import Process as Process
    from kiln_sandbox.program import Program as Program
    from kiln_sandbox.sandbox import Sandbox as Sandbox

_HOMES = {
    "Cancel": "cancel",
    "Failure": "outcome",
    "Grants": "policy",
    "Limits": "policy",
    "Outcome": "outcome",
    "Process": "process",
    "Program": "program",
    "Sandbox": "sandbox",
    "SandboxError": "outcome",
    "StartFailed": "outcome",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
