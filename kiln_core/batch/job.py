"""The one way to run many rows, whatever the work is and wherever it runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from kiln_core.base.errors import KilnError
from kiln_core.batch.breaker import Breaker
from kiln_core.batch.chunks import Pace
from kiln_core.batch.conditions import stamp_of
from kiln_core.batch.granted_files import MOST_FILES, GrantedFiles
from kiln_core.batch.progress import OnProgress
from kiln_core.batch.scheduler import Work, cores, run_batch
from kiln_core.rows.output_files import mixed_caution
from kiln_core.rows.results import RunDescription, ScoreColumn, ScoredRows
from kiln_core.rows.sinks import FileSink, MemorySink
from kiln_core.rows.stamps import Conditions, OutputError
from kiln_core.store import Artifact
from kiln_sandbox import Cancel, Grants

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

WAITING_WORKERS = 32


class Job(Protocol):
    """The work that is done to each row. A job and its inputs can be pickled."""

    @property
    def scores(self) -> dict[str, ScoreColumn]: ...

    @property
    def artifacts(self) -> Sequence[Artifact]:
        """The job's artifacts that may call tools or have variables granted."""

    @property
    def variables(self) -> Sequence[str]:
        """The environment variables that the job reads outside the sandbox."""

    @property
    def waits(self) -> bool:
        """Whether a row may spend its time waiting for a server."""

    @property
    def pace(self) -> Pace: ...

    @property
    def settings(self) -> object:
        """Everything that decides a row's result besides the row and the artifacts, as JSON."""

    def open(self, runner: Engine) -> AbstractContextManager[Work]: ...


class Executor(Protocol):
    """A place where a job's rows are done, such as this process or a Ray cluster."""

    most_workers: int

    def open(
        self, runner: Engine, job: Job, workers: int | None
    ) -> AbstractContextManager[tuple[Work, int, Pace]]:
        """Yield the work, how many chunks to run at once, and how to cut them."""


class LocalExecutor:
    """An executor that does rows on threads of this process."""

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
    """The options for running a job. None of them changes a result."""

    workers: int | None = None
    executor: Executor = LOCAL
    out: Path | None = None
    overwrite: bool = False
    progress: bool | OnProgress = True
    cancel: Cancel | None = None
    resume_anyway: bool = False
    #: The file that the inputs are read from, resolved.
    input_file: Path | None = None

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
    deciding: Callable[[], Conditions] = dict,
    also_granted: Sequence[Grants] = (),
    *,
    about: RunDescription,
) -> ScoredRows:
    """Do the job to each input.

    A resume compares the job's artifacts and settings, what `deciding` gives, and `also_granted`:
    the grants of artifacts that the job loads only as it goes. The scores, the date and the total
    are added to `about`.
    """
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    about = replace(about, scores=job.scores, date=now, total=total)
    files = None
    with ExitStack() as stack:
        sink: MemorySink | FileSink = MemorySink()
        if options.out is not None:
            sink, files = stack.enter_context(
                _output(runner, job, options.out, options, deciding, also_granted, about)
            )
            about = sink.about or about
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
            input_file=options.input_file,
            about=about,
            real_inputs=sink.real_inputs if isinstance(sink, FileSink) else {},
            note_export=files.note_export if files else None,
            cautions=_cautions(sink, files) if isinstance(sink, FileSink) and files else [],
        )


@contextmanager
def _output(
    runner: Engine,
    job: Job,
    out: Path,
    options: Options,
    deciding: Callable[[], Conditions],
    also_granted: Sequence[Grants],
    about: RunDescription,
) -> Iterator[tuple[FileSink, GrantedFiles]]:
    """Open the output file, or refuse to if its rows were made under other conditions."""
    artifacts = reachable(runner, job.artifacts)
    grants = [*map(runner.grants_for, artifacts), *(runner.grants | own for own in also_granted)]
    whole = reduce(or_, grants, runner.grants)
    files = GrantedFiles(whole.read, whole.write, out, options.input_file)
    if whole.read or whole.write:  # A kept process may hold an older file than the stamp will.
        runner.end_reused()
    stamp = stamp_of(runner, artifacts, grants or [whole], job.settings, deciding(), files)
    with FileSink(
        out, stamp, overwrite=options.overwrite, anyway=options.resume_anyway, about=about
    ) as sink:
        files.begin(sink.is_new)
        try:
            yield sink, files
        finally:
            files.end()


def _cautions(sink: FileSink, files: GrantedFiles) -> list[str]:
    cautions = [
        f"Only the first {MOST_FILES:,} files of {folder} were compared with the earlier run's."
        for folder in ([] if sink.is_new else files.too_large)
    ]
    if sink.stamp.record.mixed:
        cautions.append(mixed_caution(sink.stamp.record))
    return cautions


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
    """Return the artifacts, and every code tool that they may call, however indirectly."""
    found = list(artifacts)
    for artifact in found:
        called = [
            *map(runner.catalog.code_tool, artifact.uses),
            *map(runner.catalog.code_by_id, artifact.tool_allowlist),
        ]
        found += [tool for tool in called if tool is not None and tool not in found]
    return found
