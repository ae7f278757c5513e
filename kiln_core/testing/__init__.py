"""Testing artifacts with pytest: in a plain run, in a kernel, and in the sandbox.

    plugin/   what a test meets, wherever it runs
    run/      one pytest session of ours, in this process or in the sandbox
    record/   new tests, made from calls, rows and episodes

Every pytest run imports this package, so names load on first use.
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.testing.plugin.any_order import AnyOrder as AnyOrder
    from kiln_core.testing.plugin.stubs import FakeToolBridge as FakeToolBridge
    from kiln_core.testing.plugin.stubs import RecordedToolCall as RecordedToolCall
    from kiln_core.testing.record.recording import from_call as from_call
    from kiln_core.testing.record.recording import from_episode as from_episode
    from kiln_core.testing.record.recording import from_finding as from_finding
    from kiln_core.testing.record.recording import from_row as from_row
    from kiln_core.testing.record.saving import append_test as append_test
    from kiln_core.testing.record.saving import save_tests as save_tests
    from kiln_core.testing.run.confined import run_saved as run_saved
    from kiln_core.testing.run.confined import run_source as run_source
    from kiln_core.testing.run.inline import run_inline as run_inline
    from kiln_core.testing.run.results import Case as Case
    from kiln_core.testing.run.results import TestRun as TestRun
    from kiln_core.testing.run.results import TestsFailed as TestsFailed
    from kiln_core.testing.run.whole_project import run_project as run_project

__all__, __getattr__ = exports(
    __name__,
    {
        ".run.confined": "run_saved run_source",
        ".run.inline": "run_inline",
        ".run.whole_project": "run_project",
        ".record.recording": "from_call from_episode from_finding from_row",
        ".run.results": "Case TestRun TestsFailed",
        ".record.saving": "append_test save_tests",
        ".plugin.any_order": "AnyOrder",
        ".plugin.stubs": "FakeToolBridge RecordedToolCall",
    },
)
