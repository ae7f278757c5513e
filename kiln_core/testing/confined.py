"""Run tests in the sandbox, each artifact's in a process of its own, with its grants."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any

import msgspec

from kiln_core.errors import NotTrusted
from kiln_core.runner import Runner, program_of
from kiln_core.store import Artifact
from kiln_core.testing.bundle import Bundle, gather
from kiln_core.testing.host import Host
from kiln_core.testing.installed import installed_plugins
from kiln_core.testing.questions import Questions
from kiln_core.testing.results import TestRun
from kiln_sandbox import Cancel, Process, Program
from kiln_sandbox.loading import padded
from kiln_sandbox.outcome import StartFailed

TIME_LIMIT = 300
_DRIVER = "kiln_core.testing.inside"


def run_saved(
    runner: Runner,
    artifact: Artifact,
    args: Sequence[str] = (),
    *,
    time_limit: float = TIME_LIMIT,
    cancel: Cancel | None = None,
) -> TestRun:
    """Run the tests in a saved artifact's folder. `args` go to pytest."""
    _require_trust(runner, artifact)
    bundle = gather(runner.project, artifact)
    if not bundle.tests:
        return TestRun(artifact, runner.confined)
    return run_alone(Host(runner, artifact), bundle, None, args, time_limit, cancel)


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
    host = Host(runner, artifact, drafts)
    return run_alone(host, bundle, padded(code, first_line), args, time_limit, cancel)


def _require_trust(runner: Runner, artifact: Artifact) -> None:
    if not runner.confined and not runner.trusted:
        raise NotTrusted(
            f"The tests of {artifact.key} come from files, and cannot be confined here: "
            f"{runner.sandbox.unconfined_because}. Read them, then use --trust (trust=True)."
        )


def program_for(imports: tuple[str, ...], args: Sequence[str]) -> Program:
    """Runs nothing itself. Artifacts share one, and with it what pytest turned out to import."""
    plugins = (place.partition(":")[0] for place in installed_plugins(args).values())
    return _program((*plugins, *imports))


@lru_cache(maxsize=256)
def _program(imports: tuple[str, ...]) -> Program:
    return Program("", "<tests>", "kiln_tests", imports=[*imports, _DRIVER])


def job_of(artifact: Artifact, bundle: Bundle, args: Sequence[str]) -> dict[str, Any]:
    code = padded(artifact.code, artifact.origin.first_line).encode()
    return {
        "kind": artifact.kind,
        "home": bundle.home,
        "files": bundle.files | {f"{bundle.home}/{artifact.code_file}": code},
        "tests": bundle.tests,
        "args": list(args),
        "plugins": installed_plugins(args),
    }


def run_alone(
    host: Host,
    bundle: Bundle,
    cell: str | None,
    args: Sequence[str],
    time_limit: float,
    cancel: Cancel | None,
) -> TestRun:
    runner, artifact, started = host.runner, host.artifact, time.monotonic()
    job = job_of(artifact, bundle, args) | {"cell": cell}
    program = program_for(program_of(artifact).imports, args)
    try:
        with runner.start(artifact, program, cancel=cancel) as process:
            run = run_in(process, f"{_DRIVER}:main", job, host, time_limit, cancel)
    except StartFailed as error:
        run = TestRun(artifact, runner.confined, problem=str(error))
    run.seconds = time.monotonic() - started
    return run


def run_in(
    process: Process,
    entry: str,
    job: dict[str, Any],
    host: Host,
    time_limit: float,
    cancel: Cancel | None,
) -> TestRun:
    run = TestRun(host.artifact, host.runner.confined)
    with closing(Questions(host, run)) as questions:
        outcome = process.call(entry, job, time_limit, questions, cancel)
    if outcome.failure is None:
        try:
            run.end(outcome.value)
        except msgspec.ValidationError as error:
            run.problem = str(error)
        run.warnings += outcome.refusals
    elif case := run.running:
        case.outcome, case.detail = "error", outcome.failure.traceback
        run.cases.append(case)
        run.problem = f"The run ended in {case.name}, so any tests after it did not run."
    else:
        run.problem = outcome.failure.traceback
    run.timed_out = outcome.failure is not None and outcome.failure.kind == "timeout"
    run.ran_elsewhere, run.seconds = host.ran_elsewhere, outcome.seconds
    return run
