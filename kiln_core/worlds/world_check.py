"""Run the world check, which finds bad training data before it is trained on."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.batch.progress import Progress
from kiln_core.store import Verifier, World
from kiln_core.store.world_tasks import TaskData
from kiln_core.worlds.checking.endpoints import try_endpoint, unreachable_endpoints
from kiln_core.worlds.checking.findings import WorldCheck, WorldFinding
from kiln_core.worlds.checking.near_misses import AuditInputs, TaskAudit
from kiln_core.worlds.checking.stale_clock import stale_clock
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError, WorldFailed
from kiln_core.worlds.programs import read_tables
from kiln_core.worlds.shown import brief
from kiln_core.worlds.solutions import SOLUTION_SEED
from kiln_core.worlds.sources import WorldSource
from kiln_sandbox import Cancel
from kiln_sandbox.sandbox import MOST_LOADED

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SAMPLES = 200
"""How many values of each column are read, as arguments and as candidates for an answer."""
_HARM = {"DELETE": 0, "PUT": 1, "PATCH": 1}


def check_world(
    runner: "Engine",
    world: World,
    verifiers: Iterable[Verifier] = (),
    cancel: Cancel | None = None,
    *,
    progress: bool = False,
) -> WorldCheck:
    """Try a world's endpoints, and audit each task of its verifiers."""
    verifiers = list(verifiers)
    with closing(_progress(verifiers, progress)) as bar:
        return _check(runner, world, verifiers, cancel or Cancel(), partial(bar.advance, 1))


def check_all(
    runner: "Engine", source: WorldSource, only: Iterable[str] = (), *, progress: bool = False
) -> Iterator[WorldCheck]:
    """Check these worlds or all of them, several at once, and yield the checks in order."""
    cancel = Cancel()

    def check(scenario: str) -> WorldCheck:
        try:
            world, verifiers = source.world(scenario), source.verifiers(scenario)
        except KilnError as error:
            return WorldCheck(scenario, [WorldFinding("world_fails", scenario, str(error))])
        return _check(runner, world, verifiers, cancel, partial(bar.advance, 1))

    def all_verifiers() -> Iterator[Verifier]:
        for scenario in scenarios if progress else ():
            with suppress(KilnError):  # Its check will say why.
                yield from source.verifiers(scenario)

    scenarios = [source.require(name) for name in only] or source.scenarios
    with closing(_progress(all_verifiers(), progress)) as bar, _threads() as threads:
        try:
            yield from threads.map(check, scenarios)
        finally:
            cancel.set()


def _progress(verifiers: Iterable[Verifier], shown: bool) -> Progress:
    return Progress(0, sum(len(each.all_tasks) for each in verifiers), shown=shown, unit="tasks")


def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_LOADED // 2), "kiln-check")


def _check(
    runner: "Engine",
    world: World,
    verifiers: list[Verifier],
    cancel: Cancel,
    advance: Callable[[], None],
) -> WorldCheck:
    check = WorldCheck(world.key, verifiers=len(verifiers))
    try:
        # Even the real clock is stopped, so that a solution and its near misses see one moment.
        with Episode(
            runner, world, random_seed=SOLUTION_SEED, cancel=cancel, _stopped_at=int(time.time())
        ) as start:
            check.tools = len(start.tools)
            check.findings += unreachable_endpoints(start)
        with _threads() as threads:
            try:
                material = _try_endpoints(check, start, threads, cancel)
                _audit_tasks(check, start, verifiers, material, threads, cancel, advance)
            except KeyboardInterrupt:
                cancel.set()
                raise
        check.findings += stale_clock(world, verifiers, start.database(), start.started_at)
    except WorldError as error:
        check.findings.append(_failure(world.key, error))
    if cancel.is_set():
        raise WorldError("The check was stopped.")
    return check


def _failure(subject: str, error: WorldError) -> WorldFinding:
    if isinstance(error, WorldFailed):
        cause = f"{error.summary} {brief(str(error.failure or ''))}".strip()
        return WorldFinding("world_fails", subject, cause, str(error))
    return WorldFinding("world_fails", subject, str(error))


def _try_endpoints(
    check: WorldCheck, start: Episode, threads: ThreadPoolExecutor, cancel: Cancel
) -> AuditInputs:
    runner, world = start.runner, start.world
    samples = read_tables(runner, world, "samples", cancel, database=start.database(), most=SAMPLES)
    grants = runner.grants_for(world)
    check.has_real_effects = bool(grants.net or grants.write)
    tools = [tool for tool in start.tools if tool.method == "GET" or not check.has_real_effects]
    trials = threads.map(lambda tool: try_endpoint(start, tool, samples, cancel), tools)
    writes = []
    for tool, trial in zip(tools, trials, strict=True):
        check.findings += [trial.finding] if trial.finding else []
        writes += [(_HARM.get(tool.method, len(_HARM)), call) for call in trial.writes[:1]]
        if not (trial.has_worked or trial.finding):
            check.not_tried.append(tool.name)
        elif tool.method == "GET":
            check.reads += 1
        else:
            check.writes += 1
    by_harm = [call for _, call in sorted(writes, key=lambda pair: pair[0])]
    return AuditInputs(samples, by_harm, not check.has_real_effects)


def _audit_tasks(
    check: WorldCheck,
    untouched: Episode,
    verifiers: list[Verifier],
    material: AuditInputs,
    threads: ThreadPoolExecutor,
    cancel: Cancel,
    advance: Callable[[], None],
) -> None:
    def audit(pair: tuple[Verifier, TaskData]) -> tuple[list[WorldFinding], int]:
        (verifier, task), start = pair, untouched
        if cancel.is_set():
            return [], 0
        try:
            if task.get("setup"):
                start = untouched.again(SOLUTION_SEED, task=task, cancel=cancel)
                start.close()
            own = TaskAudit(start, verifier, task, material, cancel, over_near_misses)
            return list(own.findings()), own.near_misses
        except WorldError as error:
            return [_failure(verifier.name_of(task), error)], 0

    tasks = [(verifier, task) for verifier in verifiers for task in verifier.all_tasks]
    # The threads share out either the tasks or one task's near misses: doing both could deadlock.
    maps: list[Callable[..., Any]] = [threads.map, map] if len(tasks) > 1 else [map, threads.map]
    over_tasks, over_near_misses = maps
    for (verifier, task), (findings, tried) in zip(tasks, over_tasks(audit, tasks), strict=True):
        check.tasks += 1
        check.near_misses += tried
        check.findings += findings
        if task.get("solution") is None:
            check.not_proven.append(verifier.name_of(task))
        elif not findings and material.may_make_up_calls:
            check.proven.append(verifier.name_of(task))
        advance()
