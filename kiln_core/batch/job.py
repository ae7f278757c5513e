"""The one way to run many rows, whatever the work is and wherever it runs."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from kiln_core.base.errors import KilnError
from kiln_core.batch.breaker import Breaker
from kiln_core.batch.chunks import Pace
from kiln_core.batch.run import Work, cores, run_batch
from kiln_core.batch.sinks import FileSink, MemorySink, OutputError
from kiln_core.scoring.results import ScoreColumn, ScoredRow, ScoredRows
from kiln_core.store import CODE_TOOL_PREFIX, Artifact
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.runner import Runner

WAITING_WORKERS = 32
MAX_WORKERS, MAX_WORKERS_ON_RAY = 1024, 65_536


class Job(Protocol):
    """What is done to each row. It can be pickled, and so can its inputs."""

    @property
    def scores(self) -> dict[str, ScoreColumn]: ...

    @property
    def artifacts(self) -> Sequence[Artifact]:
        """Those of its artifacts that may call tools or have variables granted."""

    @property
    def variables(self) -> Sequence[str]:
        """The environment variables that it reads outside the sandbox."""

    @property
    def waits(self) -> bool:
        """Whether a row may spend its time waiting for a server."""

    @property
    def pace(self) -> Pace: ...

    @property
    def settings(self) -> object:
        """As JSON, all that decides a row's result besides the row and the artifacts."""

    def met_outage(self, row: ScoredRow) -> bool:
        """Whether a service that the work calls failed this row."""

    def open(self, runner: Runner) -> AbstractContextManager[Work]: ...


@dataclass(frozen=True)
class Options:
    """How a job is run. None of it changes a result."""

    workers: int | None = None
    ray: str | bool | None = None
    out: Path | None = None
    overwrite: bool = False
    progress: bool = True
    cancel: Cancel | None = None

    def __post_init__(self) -> None:
        most = MAX_WORKERS_ON_RAY if self.ray else MAX_WORKERS
        if self.workers is not None and not 1 <= self.workers <= most:
            raise KilnError(f"workers must be from 1 to {most}, and it is {self.workers}.")


def default_workers(job: Job, cpus: int) -> int:
    return max(cpus, WAITING_WORKERS if job.waits else 1)


def run_job(
    runner: Runner,
    job: Job,
    inputs: Iterable[dict[str, Any]],
    total: int | None,
    options: Options,
) -> ScoredRows:
    with ExitStack() as stack:
        sink: MemorySink | FileSink = MemorySink()
        if options.out is not None:
            names = ", ".join(dict.fromkeys(column.source for column in job.scores.values()))
            stamp = digest(runner, job.artifacts, job.settings)
            file = FileSink(options.out, stamp, made_by=names, overwrite=options.overwrite)
            sink = stack.enter_context(file)
        if options.ray not in (None, False):
            from kiln_core.cluster.dispatch import on_ray

            work, workers, pace = stack.enter_context(
                on_ray(options.ray or "", runner, job, options.workers)
            )
        else:
            work, pace = stack.enter_context(job.open(runner)), job.pace
            workers = options.workers or default_workers(job, cores())
        breaker = Breaker(work, job.met_outage, sink.redone)
        if options.cancel:
            options.cancel.attach(breaker.cancel.set)
            stack.callback(options.cancel.detach, breaker.cancel.set)
        finished = run_batch(
            inputs,
            breaker,
            sink,
            workers=workers,
            pace=pace,
            total=total,
            progress=options.progress,
            cancel=breaker.cancel,
        )
        return ScoredRows(
            job.scores,
            sink.rows if isinstance(sink, MemorySink) else sink.path,
            sink.count,
            interrupted=finished.interrupted,
            gave_up=breaker.reason if finished.interrupted else None,
            total=total,
            seconds=finished.seconds,
            resumed=finished.resumed,
            waiting=sink.waiting,
        )


def output_path(out: str | os.PathLike[str] | None, source: object = None) -> Path | None:
    if out is None:
        return None
    path = Path(out).expanduser().absolute()
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise OutputError(
            f"The output file is JSON Lines, so name it {path.stem}.jsonl. For a CSV, use "
            "report.to_csv(path) (--csv)."
        )
    read = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if read and read.exists() and path.exists() and path.samefile(read):
        raise OutputError(f"{path} is the input. Name another output file.")
    return path


def reachable(runner: Runner, artifacts: Iterable[Artifact]) -> list[Artifact]:
    """These, and every code tool that they may call, however indirectly."""
    found = list(artifacts)
    tools = runner.project.tools if runner.project else None
    for artifact in found:
        called = [runner.catalog.drafts.get(name) for name in artifact.uses]
        ids = [id.removeprefix(CODE_TOOL_PREFIX) for id in artifact.tool_allowlist]
        called += [draft for draft in runner.catalog.drafts.values() if draft.id in ids]
        if tools is not None:
            called += [*map(tools.get, artifact.uses), *map(tools.by_id, ids)]
        found += [tool for tool in called if tool is not None and tool not in found]
    return found


def digest(runner: Runner, artifacts: Iterable[Artifact], settings: object) -> str:
    """Of all that decides a result, nested tools' code too, so that a resume cannot mix runs."""
    parts = [
        [artifact.key, artifact.uses, artifact.behaviour() | {"reuse": ""}]
        for artifact in reachable(runner, artifacts)
    ]
    return hashlib.sha256(json.dumps([settings, parts], sort_keys=True).encode()).hexdigest()[:12]
