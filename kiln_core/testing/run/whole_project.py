"""Run the saved tests of many artifacts, side by side."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from kiln_core.base.errors import KilnError, NotTrusted
from kiln_core.base.words import and_more
from kiln_core.calls.engine import program_of
from kiln_core.runner import Runner
from kiln_core.store import Artifact
from kiln_core.testing.run.bundle import has_tests
from kiln_core.testing.run.confined import TIME_LIMIT, run_saved
from kiln_core.testing.run.junit import write_junit
from kiln_core.testing.run.results import TestRun, summary_of
from kiln_sandbox import Cancel


@dataclass
class ProjectRun:
    """The results of many artifacts' tests. `broken` says what did not load, and was not tested."""

    runs: list[TestRun] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def failed(self) -> list[TestRun]:
        return [run for run in self.runs if run.failures or run.problem]

    @property
    def ok(self) -> bool:
        """Whether the tests passed. A -k may leave some artifacts with no tests, but not all."""
        return not self.broken and not self.failed and any(run.cases for run in self.runs)

    @property
    def summary(self) -> str:
        return summary_of(self.runs) + (f", {len(self.broken)} broken" if self.broken else "")

    @property
    def notes(self) -> list[str]:
        names = and_more(self.untested, 20)
        return [f"No tests: {names}"] if names else []

    def to_junit(self, path: str | os.PathLike[str]) -> None:
        write_junit(self.runs, path, self.broken)

    def to_dict(self) -> dict[str, Any]:
        names = ("ok", "summary", "seconds", "broken", "untested")
        artifacts = [run.to_dict() for run in self.runs]
        return {name: getattr(self, name) for name in names} | {"artifacts": artifacts}


def run_project(
    runner: Runner,
    artifacts: Sequence[Artifact] | None = None,
    args: Sequence[str] = (),
    *,
    time_limit: float = TIME_LIMIT,
    progress: Callable[[TestRun], object] = lambda run: None,
) -> ProjectRun:
    """Test these saved artifacts, or every current one. `progress` is given each run, in order."""
    whole, cancel, started = ProjectRun(), Cancel(), time.monotonic()
    tested = _tested(runner, artifacts, whole)
    # One template for them all: each takes longer to start than many tests take to run.
    imports = tuple(dict.fromkeys(name for each in tested for name in program_of(each).imports))

    def run_one(artifact: Artifact) -> TestRun:
        try:
            return run_saved(
                runner, artifact, args, time_limit=time_limit, cancel=cancel, imports=imports
            )
        except NotTrusted:
            raise
        except (KilnError, OSError) as error:  # One broken folder hides no other's result.
            return TestRun(artifact, runner.confined, problem=str(error))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "kiln-test") as threads:
        try:
            for run in threads.map(run_one, tested):
                whole.runs.append(run)
                progress(run)
        finally:
            cancel.set()
            threads.shutdown(cancel_futures=True)
    whole.seconds = time.monotonic() - started
    return whole


def _tested(
    runner: Runner, artifacts: Sequence[Artifact] | None, whole: ProjectRun
) -> list[Artifact]:
    """Return the artifacts that have tests, and note the rest in `whole`."""
    if artifacts is None:
        if runner.project is None:
            raise KilnError("This runner has no project to test. Make it with Runner(project).")
        collections = runner.project.collections
        artifacts = [artifact for collection in collections for artifact in collection]
        whole.broken = [str(problem) for each in collections for problem in each.problems]
    tested = []
    for artifact in artifacts:
        if has_tests(artifact):
            tested.append(artifact)
        else:
            whole.untested.append(artifact.key)
    return tested
