"""Let artifacts take turns in one confined pytest session, which is slow to start.

Only a pass counts there. After anything else the process ends, and the artifact is tested alone.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence

from kiln_core.runner import Runner
from kiln_core.store import Artifact
from kiln_core.testing.bundle import SETTINGS, Bundle
from kiln_core.testing.confined import job_of, program_for, run_alone, run_in
from kiln_core.testing.host import Host
from kiln_core.testing.results import TestRun
from kiln_sandbox import Cancel, Process
from kiln_sandbox.outcome import StartFailed

MOST_TURNS = 250
_TURNS = "kiln_core.testing.turns"
_ENDING_HOOKS = re.compile(rb"pytest_(sessionfinish|unconfigure|terminal_summary|cmdline_main)")
_ONLY_ALONE = (
    "These tests passed in a process of their own, but not in one shared with other artifacts "
    "({}). They are flaky, or another artifact's tests leave something behind."
)


def only_selects(args: Sequence[str]) -> bool:
    """Any other flag may act as a session ends, or ask for its output."""
    words = iter(args)
    for word in words:
        if word == "-p":
            word += next(words, "")
        if word in ("-k", "-m"):
            next(words, None)
        elif word not in ("-x", "-q", "--exitfirst") and not word.startswith("-pno:"):
            return False
    return True


def may_share(runner: Runner, artifact: Artifact, bundle: Bundle) -> bool:
    """All that share have the same rights, and no effects that a second run would repeat."""
    grants = runner.grants_for(artifact)
    below = {name.rpartition("/")[2] for name in bundle.files if "/" in name}
    return (
        artifact.kind in ("tool", "scorer")  # An episode has its world's grants.
        and grants == runner.grants
        and not (grants.net or grants.write)
        and runner.project is not None
        and artifact.folder == runner.project.folder / bundle.home
        and below.isdisjoint(("conftest.py", *SETTINGS))  # These are for a whole session.
        and not _ENDING_HOOKS.search(bundle.files.get("conftest.py", b""))
    )


class SharedSessions:
    """A session for each thread that asks. Each turn is answered by its own artifact's host."""

    def __init__(
        self, runner: Runner, args: Sequence[str], time_limit: float, cancel: Cancel
    ) -> None:
        self._runner, self._args = runner, args
        self._time_limit, self._cancel = time_limit, cancel
        self._program = program_for((_TURNS,), args)
        self._held: dict[int, tuple[Process, int]] = {}

    def warm_up(self) -> None:
        """Import pytest and its plugins in the sandbox, which any confined test has to wait for."""
        runner = self._runner
        runner.sandbox.start(
            self._program, runner.grants, runner.limits, cancel=self._cancel
        ).close()

    def run(self, artifact: Artifact, bundle: Bundle) -> TestRun:
        shared = self._turn(Host(self._runner, artifact), bundle)
        if shared and (shared.timed_out or not (shared.failures or shared.problem)):
            return shared
        host = Host(self._runner, artifact)
        alone = run_alone(host, bundle, None, self._args, self._time_limit, self._cancel)
        if alone.ok and shared and shared.failures:
            alone.warnings.append(_ONLY_ALONE.format(shared.failures[0].name))
        return alone

    def _turn(self, host: Host, bundle: Bundle) -> TestRun | None:
        thread, cancel = threading.get_ident(), self._cancel
        process, turns = self._held.get(thread, (None, 0))
        try:
            process = process or self._runner.start(host.artifact, self._program, cancel=cancel)
        except StartFailed:
            return None
        self._held[thread] = process, turns + 1
        job = job_of(host.artifact, bundle, self._args)
        run = run_in(process, f"{_TURNS}:take_turn", job, host, self._time_limit, cancel)
        if run.failures or run.problem or run.left_threads or turns + 1 == MOST_TURNS:
            self._held.pop(thread)[0].close()
        return run

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1][0].close()
