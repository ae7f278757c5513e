"""Scoring every row of a dataset."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.batch import FileSink, MemorySink, OutputError, cores, run_batch
from kiln_core.errors import KilnError
from kiln_core.scoring.arguments import BadArgument, Feed, plan_feed
from kiln_core.scoring.needs import needs_of
from kiln_core.scoring.results import ScoredRows
from kiln_core.scoring.single import find_scorer
from kiln_core.scoring.sources import Row, Table, read_table
from kiln_core.scoring.sources.frames import as_row
from kiln_core.scoring.sources.table import within_depth
from kiln_core.scoring.work import Scoring, seat
from kiln_core.store import CODE_TOOL_PREFIX, Artifact, CodeScorer, Conflict
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.report import Report
    from kiln_core.runner import Runner

SAMPLE_ROWS = 20
WAITING_WORKERS = 32
MAX_WORKERS = 1024


def score_rows(
    runner: Runner,
    scorers: CodeScorer | str | Iterable[CodeScorer | str],
    rows: Any,
    *,
    columns: Mapping[str, str | None] | None = None,
    reuse: bool | None = None,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    save_runs: bool = False,
    progress: bool = True,
    cancel: Cancel | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    sheet: str | None = None,
) -> Report:
    """Score each row with each scorer. A bad row is an error in that row, and never a zero.

    Args:
        rows: A pandas or Polars frame, an iterable of dicts, a file's path, or a Kiln task or a
            list of its runs.
        columns: Renames, as in {"output": "completion"}. None for a column passes None.
        reuse: Whether a process serves many rows. By default, as each scorer says.
        workers: Rows at once. By default one for each core, or 32 for a scorer that may wait.
        out: A .jsonl file that rows go to as they finish, instead of memory. If it exists the
            run resumes, unless `overwrite` is set.
        save_runs: Also save the scores of a task's runs as Kiln eval runs.
        cancel: Ends the run from another thread. Like an interrupt, it returns what is finished.
        separator, encoding, skip_rows, sheet: How a file was saved, where it does not say.
    """
    from kiln_core.report import Report

    chosen = _chosen(runner, scorers)
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise KilnError(f"workers must be from 1 to {MAX_WORKERS}, and it is {workers}.")
    path = None if out is None else _output_path(out, rows)
    table = read_table(
        rows, separator=separator, encoding=encoding, skip_rows=skip_rows, sheet=sheet
    )
    if save_runs:
        _check_can_save(runner, chosen, table, columns)
    unread = map(within_depth, table.rows)
    sample = list(islice(unread, SAMPLE_ROWS))
    feed, fed = plan_feed(table, sample, [needs_of(s.code) for s in chosen], columns or {})
    scoring = Scoring(seat(chosen), feed, reuse)
    run = partial(_run, runner, scoring, fed, workers, progress)
    scored = run(chain(sample, unread), table.total, path, overwrite, cancel)
    if save_runs:
        scored.saved_runs = _save_runs(runner, scoring, scored)
    return Report(scored)


def _run(
    runner: Runner,
    scoring: Scoring,
    fed: dict[str, str],
    workers: int | None,
    progress: bool,
    rows: Iterable[Row],
    total: int | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    cancel: Cancel | None = None,
) -> ScoredRows:
    with ExitStack() as stack:
        sink: MemorySink | FileSink = MemorySink()
        if out is not None:
            names = ", ".join(seat.source for seat in scoring.seats)
            stamp = _stamp(runner, scoring)
            sink = stack.enter_context(FileSink(out, stamp, made_by=names, overwrite=overwrite))
        waits = any(_may_wait(runner, seat.scorer) for seat in scoring.seats)
        finished = run_batch(
            rows,
            partial(scoring.run, runner),
            sink,
            workers=workers or max(cores(), WAITING_WORKERS if waits else 1),
            waits=waits,
            total=total,
            progress=progress,
            cancel=cancel,
        )

        def rescore(others: Iterable[Mapping[str, Any]]) -> ScoredRows:
            listed = list(map(as_row, others))
            return _run(runner, scoring, fed, workers, progress, listed, len(listed))

        return ScoredRows(
            scoring.scores,
            sink.rows if isinstance(sink, MemorySink) else sink.path,
            sink.count,
            columns=fed,
            interrupted=finished.interrupted,
            total=total,
            seconds=finished.seconds,
            resumed=finished.resumed,
            rescore=rescore,
            arguments=partial(_offered, scoring.feed),
        )


def _offered(feed: Feed, row: Row) -> dict[str, Any]:
    offered: dict[str, Any] = {}
    for name in feed.columns:
        with suppress(BadArgument):
            offered |= feed.arguments(row, [name])
    return offered


def _chosen(runner: Runner, scorers: Any) -> list[CodeScorer]:
    several = isinstance(scorers, Iterable) and not isinstance(scorers, str | Artifact)
    chosen = [find_scorer(runner, scorer) for scorer in (scorers if several else [scorers])]
    if not chosen:
        raise KilnError("Give at least one scorer.")
    for scorer in chosen:
        if problem := needs_of(scorer.code).problem:
            raise KilnError(f"{scorer.key}: {problem}")
    return chosen


def _may_wait(runner: Runner, scorer: CodeScorer) -> bool:
    return bool(scorer.uses or scorer.tool_allowlist or runner.grants_for(scorer).net)


def _output_path(out: str | os.PathLike[str], source: object) -> Path:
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


def _stamp(runner: Runner, scoring: Scoring) -> str:
    """A digest of all that decides a row's scores, besides the row: nested tools' code too."""
    parts: list[Any] = [scoring.feed.columns, scoring.feed.keys]
    pending: list[Artifact] = [seat.scorer for seat in scoring.seats]
    tools = runner.project.tools if runner.project else None
    for artifact in pending:
        parts.append([artifact.key, artifact.uses, artifact.behaviour() | {"reuse": ""}])
        called = [runner.catalog.drafts.get(name) for name in artifact.uses]
        if tools is not None:
            ids = [id.removeprefix(CODE_TOOL_PREFIX) for id in artifact.tool_allowlist]
            called += [*map(tools.get, artifact.uses), *map(tools.by_id, ids)]
        pending += [tool for tool in called if tool is not None and tool not in pending]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _check_can_save(
    runner: Runner, scorers: Sequence[CodeScorer], table: Table, columns: object
) -> None:
    """Refuse before the work is done, not after."""
    if table.runs is None or runner.project is None:
        raise Conflict("Only the scores of a project's stored runs can be saved as eval runs.")
    if columns:
        raise Conflict("Kiln would not get these scores, so leave out columns= to save them.")
    for scorer in scorers:
        runner.project.scorers.save_runs(scorer, {})
        task = scorer.folder and scorer.folder.parents[3]
        if any(run.path.parents[2] != task for run in table.runs):
            raise Conflict(
                f"{scorer.key} belongs to the task {scorer.task!r}, and these runs to another. "
                "Save the scorer in the runs' task, with --task (task=)."
            )


def _save_runs(runner: Runner, scoring: Scoring, scored: ScoredRows) -> int:
    assert runner.project is not None
    saved = 0
    for place in scoring.seats:
        scores = {
            row.input["id"]: {key: row.scores[column] for key, column in place.columns.items()}
            for row in scored
            if row.scores.keys() >= set(place.columns.values())
        }
        saved += runner.project.scorers.save_runs(place.scorer, scores)
    return saved
