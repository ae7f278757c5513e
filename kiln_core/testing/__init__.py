"""Testing artifacts with pytest: in a plain run, in a kernel, and in the sandbox.

    plugin, folders, imports, stubs, calls, awaiting   what a test meets, wherever it runs
    harness, lines                                     one pytest session of ours, with coverage
    inline, confined, inside                           where such a session runs
    sharing, turns                                     one session for many artifacts
    host                                               the runner's side of the fixtures
    results, wording, junit, saving, recording         what comes of a run, and new tests

Every pytest run imports this package, so names load on first use.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.testing.confined import run_saved as run_saved
    from kiln_core.testing.confined import run_source as run_source
    from kiln_core.testing.inline import run_inline as run_inline
    from kiln_core.testing.project import run_project as run_project
    from kiln_core.testing.recording import from_call as from_call
    from kiln_core.testing.recording import from_episode as from_episode
    from kiln_core.testing.recording import from_row as from_row
    from kiln_core.testing.results import Case as Case
    from kiln_core.testing.results import TestRun as TestRun
    from kiln_core.testing.results import TestsFailed as TestsFailed
    from kiln_core.testing.saving import append_test as append_test
    from kiln_core.testing.saving import save_tests as save_tests
    from kiln_core.testing.stubs import FakeToolBridge as FakeToolBridge
    from kiln_core.testing.stubs import RecordedToolCall as RecordedToolCall

_HOMES = {
    "Case": "results",
    "FakeToolBridge": "stubs",
    "RecordedToolCall": "stubs",
    "TestRun": "results",
    "TestsFailed": "results",
    "append_test": "saving",
    "from_call": "recording",
    "from_episode": "recording",
    "from_row": "recording",
    "run_inline": "inline",
    "run_project": "project",
    "run_saved": "confined",
    "run_source": "confined",
    "save_tests": "saving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
