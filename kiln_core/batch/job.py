"""The one way to run many rows, whatever the work is and wherever it runs."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from kiln_core.base.errors import KilnError
from kiln_core.batch.breaker import Breaker
from kiln_core.batch.chunks import Pace
from kiln_core.batch.run import Work, cores, run_batch
from kiln_core.batch.sinks import FileSink, MemorySink, OutputError
from kiln_core.scoring.results import ScoreColumn, ScoredRows
from kiln_core.store import Artifact
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

WAITING_WORKERS = 32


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

    def open(self, runner: Engine) -> AbstractContextManager[Work]: ...


class Executor(Protocol):
    """Where a job's rows are done."""

    most_workers: int

    def open(
        self, runner: Engine, job: Job, workers: int | None
    ) -> AbstractContextManager[tuple[Work, int, Pace]]:
        """Give the work, how many chunks to have out at once, and how to cut them."""


class LocalExecutor:
    """Does rows on threads of this process."""

    most_workers = 1024

    @contextmanager
    def open(
        self, runner: Engine, job: Job, workers: int | None
    ) -> Iterator[tuple[Work, int, Pace]]:
        with job.open(runner) as work:
            yield work, workers or default_workers(job, cores()), job.pace


LOCAL = LocalExecutor()


@dataclass(frozen=True)
class Options:
    """How a job is run. None of it changes a result."""

    workers: int | None = None
    executor: Executor = LOCAL
    out: Path | None = None
    overwrite: bool = False
    progress: bool = True
    cancel: Cancel | None = None

    def __post_init__(self) -> None:
        most = self.executor.most_workers
        if self.workers is not None and not 1 <= self.workers <= most:
            raise KilnError(f"workers must be from 1 to {most}, and it is {self.workers}.")


def default_workers(job: Job, cpus: int) -> int:
    return max(cpus, WAITING_WORKERS if job.waits else 1)


def run_job(
    runner: Engine,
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
        work, workers, pace = stack.enter_context(
            options.executor.open(runner, job, options.workers)
        )
        breaker = Breaker(work, sink.redone, is_scored=bool(job.scores))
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


def reachable(runner: Engine, artifacts: Iterable[Artifact]) -> list[Artifact]:
    """These, and every code tool that they may call, however indirectly."""
    found = list(artifacts)
    for artifact in found:
        called = [
            *map(runner.catalog.code_tool, artifact.uses),
            *map(runner.catalog.code_by_id, artifact.tool_allowlist),
        ]
        found += [tool for tool in called if tool is not None and tool not in found]
    return found


def digest(runner: Engine, artifacts: Iterable[Artifact], settings: object) -> str:
    """Of all that decides a result, nested tools' code too, so that a resume cannot mix runs."""
    parts = [
        [artifact.key, artifact.uses, artifact.behaviour() | {"reuse": ""}]
        for artifact in reachable(runner, artifacts)
    ]
    return hashlib.sha256(json.dumps([settings, parts], sort_keys=True).encode()).hexdigest()[:12]
