"""Testing artifacts with pytest: in a plain run, in a kernel, and in the sandbox.

    plugin, folders, binding, stubs, calls, seeded   what a test meets, wherever it runs
    harness, lines                                   one pytest session of ours, with coverage
    inline                                           such a session in this process
    project, confined, bundle, starting              sending tests to the sandbox
    inside, prepared                                 the session there
    host, episodes, questions                        the runner's side of the fixtures
    results, junit                                   what comes of a run
    recording, replaying, literals, saving           new tests

Every pytest run imports this package, so names load on first use.
"""

from kiln_core.base.lazy import exports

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

__all__, __getattr__ = exports(
    __name__,
    {
        ".confined": "run_saved run_source",
        ".inline": "run_inline",
        ".project": "run_project",
        ".recording": "from_call from_episode from_row",
        ".results": "Case TestRun TestsFailed",
        ".saving": "append_test save_tests",
        ".stubs": "FakeToolBridge RecordedToolCall",
    },
)
