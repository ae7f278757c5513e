"""Run tests in the sandbox, each artifact's in a process of its own, with its grants."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing

import msgspec

from kiln_core.base.errors import NotTrusted
from kiln_core.calls.engine import program_of
from kiln_core.runner import Runner
from kiln_core.store import Artifact
from kiln_core.testing.plugin.fixture_host import FixtureHost
from kiln_core.testing.run.bundle import Bundle, artifact_files, gather
from kiln_core.testing.run.fixture_requests import FixtureRequests
from kiln_core.testing.run.results import TestRun
from kiln_core.testing.run.starting import DRIVER, installed_plugins, program_for
from kiln_sandbox import Cancel
from kiln_sandbox.loading import padded
from kiln_sandbox.outcome import Outcome, StartFailed
from kiln_sandbox.remedies import Remedy

TIME_LIMIT = 300


def run_saved(
    runner: Runner,
    artifact: Artifact,
    args: Sequence[str] = (),
    *,
    time_limit: float = TIME_LIMIT,
    cancel: Cancel | None = None,
    imports: tuple[str, ...] | None = None,
    drafts: Sequence[Artifact] = (),
) -> TestRun:
    """Run the tests in a saved artifact's folder. `args` go to pytest.

    `imports` are kept warm in the place of the artifact's own. `drafts` stand in for the saved
    world and verifiers of the same names.
    """
    if not runner.confined and not runner.trusted:
        raise NotTrusted(
            f"The tests of {artifact.key} come from files, and cannot be confined here: "
            f"{runner.confinement.reason}.",
            remedy=Remedy("trust", "Read them, then use --trust (trust=True)."),
        )
    bundle = gather(runner.project, artifact)
    if not bundle.tests:
        return TestRun(artifact, runner.confined)
    return _run(
        FixtureHost(runner, artifact, drafts), bundle, None, args, time_limit, cancel, imports
    )


def run_source(
    runner: Runner,
    artifact: Artifact,
    code: str,
    args: Sequence[str] = (),
    *,
    first_line: int = 1,
    drafts: Sequence[Artifact] = (),
    time_limit: float = TIME_LIMIT,
    cancel: Cancel | None = None,
) -> TestRun:
    """Run unsaved test code, beside whatever helpers and data the artifact's folder holds."""
    may_use_files = runner.confined or runner.trusted
    bundle = gather(runner.project, artifact) if may_use_files else Bundle()
    host = FixtureHost(runner, artifact, drafts)
    return _run(host, bundle, padded(code, first_line), args, time_limit, cancel)


def _run(
    host: FixtureHost,
    bundle: Bundle,
    cell: str | None,
    args: Sequence[str],
    time_limit: float,
    cancel: Cancel | None,
    imports: tuple[str, ...] | None = None,
) -> TestRun:
    runner, artifact, started = host.runner, host.artifact, time.monotonic()
    own, its_files = program_of(artifact), artifact_files(artifact)
    imports = imports if imports and own.learns else own.imports
    program = program_for(args, imports, own.learns)
    job = {
        "kind": artifact.kind,
        "home": bundle.home,
        "files": bundle.files | {f"{bundle.home}/{name}": its_files[name] for name in its_files},
        "tests": bundle.tests,
        "cell": cell,
        "args": list(args),
        "plugins": installed_plugins(args),
    }
    run = TestRun(artifact, runner.confined)
    try:
        with (
            runner.start(artifact, program, cancel=cancel) as process,
            closing(FixtureRequests(host, run)) as questions,
        ):
            _conclude(run, process.call(f"{DRIVER}:main", job, time_limit, questions, cancel))
    except (StartFailed, msgspec.ValidationError) as error:
        run.problem = str(error)
    run.remedies = tuple(dict.fromkeys([*run.remedies, *host.remedies]))
    run.ran_elsewhere, run.seconds = host.ran_elsewhere, time.monotonic() - started
    return run


def _conclude(run: TestRun, outcome: Outcome) -> None:
    if outcome.failure is None:
        run.end(outcome.value)
        run.warnings += outcome.refusals
        run.remedies = outcome.remedies
    elif case := run.running:
        case.outcome, case.detail = "error", outcome.failure.traceback
        run.cases.append(case)
        run.problem = f"The run ended in {case.name}, so any tests after it did not run."
    else:
        run.problem = outcome.failure.traceback
