"""Score every row of a dataset."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.batch.job import LOCAL, Executor, Options, output_path, run_job
from kiln_core.batch.progress import OnProgress
from kiln_core.calls.reply_cache import cached_run
from kiln_core.rows.frames import as_row
from kiln_core.rows.reading import read_table
from kiln_core.rows.results import RunDescription, ScoredRows
from kiln_core.rows.table import InputTable, Row, within_depth
from kiln_core.scoring.feed import columns_sought, lists_as_text, plan_feed
from kiln_core.scoring.needs import needs_of
from kiln_core.scoring.single import find_scorer
from kiln_core.scoring.work import Scoring, name_scorers
from kiln_core.store import SCORE_RANGES, Artifact, CodeScorer, Conflict
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SAMPLE_ROWS = 20


def score_rows(
    runner: Engine,
    scorers: CodeScorer | str | Iterable[CodeScorer | str],
    rows: Any,
    *,
    columns: Mapping[str, str | None] | None = None,
    reuse: bool | None = None,
    cache: bool = False,
    workers: int | None = None,
    executor: Executor = LOCAL,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume_anyway: bool = False,
    save_runs: bool = False,
    progress: bool | OnProgress = True,
    cancel: Cancel | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    quoting: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    skip_units: int | None = None,
    sheet: str | None = None,
) -> ScoredRows:
    """Score each row with each scorer. A bad row is an error in that row, and never a zero.

    Args:
        rows: A pandas or Polars frame, an iterable of dicts, a file's path, or a Kiln task or a
            list of its runs.
        columns: Renames, as in {"output": "completion"}, or paths to nested fields, as in
            "response.choices[0].text". None for a column passes None.
        reuse: Whether a process serves many rows. By default, as each scorer says.
        cache: Reuse a model's reply to exactly the same request, and keep new replies.
        workers: Rows at once. By default one for each core, or 32 for a scorer that may wait.
        executor: Where the rows are scored.
        out: A .jsonl file that rows go to as they finish, instead of memory. If it exists the
            run resumes, unless `overwrite` is set.
        resume_anyway: Resume even if something that can decide a score has changed.
        save_runs: Also save the scores of a task's runs as Kiln eval runs.
        progress: Whether to show a bar, or a function to tell the rows done and the total.
        cancel: Ends the run from another thread. Like an interrupt, it returns what is finished.
        separator, encoding, sheet: How a file was saved, where it does not say.
        quoting: Whether a CSV's quotes enclose cells, or are just text.
        skip_rows, skip_units, skip_footer: Lines above the header, rows of units under it, and
            rows such as totals below the data.
    """
    chosen = chosen_scorers(runner, scorers)
    read = Path(rows).expanduser().resolve() if isinstance(rows, str | os.PathLike) else None
    options = Options(
        workers, executor, output_path(out, rows), overwrite, progress, cancel, resume_anyway, read
    )
    all_needs = [needs_of(scorer.code) for scorer in chosen]
    table = read_table(
        rows,
        columns_sought(all_needs, columns or {}),
        separator=separator,
        encoding=encoding,
        quoting=quoting,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        skip_units=skip_units,
        sheet=sheet,
    )
    if save_runs:
        _check_can_save(runner, chosen, table, columns)
    unread = map(within_depth, table.rows)
    sample = list(islice(unread, SAMPLE_ROWS))
    feed, fed = plan_feed(table, sample, all_needs, columns or {})
    waits = any(_may_wait(runner, scorer) for scorer in chosen)
    scoring = Scoring(name_scorers(runner, chosen), feed, reuse, waits)
    looked_up = {key for needs in all_needs for key in needs.reference_keys}
    about = RunDescription(
        data=table.title,
        columns=fed,
        references=tuple(column for column, key in feed.keys.items() if key in looked_up),
        feed=feed,
    )
    scored = _run(runner, scoring, about, chain(sample, unread), table.total, options, cache)
    scored.notes += [*table.notes, *lists_as_text(feed, sample, all_needs)]
    if save_runs:
        scored.saved_runs = _save_runs(runner, scoring, scored)
    return scored


def _run(
    runner: Engine,
    scoring: Scoring,
    about: RunDescription,
    rows: Iterable[Row],
    total: int | None,
    options: Options,
    cache: bool,
) -> ScoredRows:
    def rescore(others: Iterable[Mapping[str, Any]]) -> ScoredRows:
        listed, in_memory = list(map(as_row, others)), replace(options, out=None, cancel=None)
        return _run(runner, scoring, about, listed, len(listed), in_memory, cache)

    warnings: list[str] = []
    with cached_run(cache, options.out, options.overwrite, warnings) as cache_run:
        job = replace(scoring, cache_run=cache_run)
        scored = run_job(runner, job, rows, total, options, scoring.conditions, about=about)
    scored.cautions += warnings
    scored.columns, scored.rescore, scored.arguments = about.columns, rescore, scoring.feed.offered
    scored.scorers = {named.source: named.scorer for named in scoring.scorers}
    return scored


def chosen_scorers(runner: Engine, scorers: Any) -> list[CodeScorer]:
    """Find one scorer or several, and refuse any that no row could be given to."""
    several = isinstance(scorers, Iterable) and not isinstance(scorers, str | Artifact)
    chosen = [find_scorer(runner, scorer) for scorer in (scorers if several else [scorers])]
    if not chosen:
        raise KilnError("Give at least one scorer.")
    for scorer in chosen:
        if problem := needs_of(scorer.code).problem:
            raise KilnError(f"{scorer.key}: {problem}")
    return chosen


def _may_wait(runner: Engine, scorer: CodeScorer) -> bool:
    return bool(scorer.uses or scorer.tool_allowlist or runner.grants_for(scorer).net)


def _check_can_save(
    runner: Engine, scorers: Sequence[CodeScorer], table: InputTable, columns: object
) -> None:
    """Refuse `save_runs` where it cannot work, before the rows are scored."""
    if table.runs is None or runner.project is None:
        raise Conflict("Only the scores of a project's stored runs can be saved as eval runs.")
    if columns:
        raise Conflict("Kiln would not get these scores, so leave out columns= to save them.")
    for scorer in scorers:
        if not any(type in SCORE_RANGES for type in scorer.scores.values()):
            raise Conflict(f"Kiln stores no number or label, so {scorer.key} has nothing to save.")
        runner.project.scorers.save_runs(scorer, {})
        task = scorer.folder and scorer.folder.parents[3]
        if any(run.path.parents[2] != task for run in table.runs):
            raise Conflict(
                f"{scorer.key} belongs to the task {scorer.task!r}, and these runs to another. "
                "Save the scorer in the runs' task, with --task (task=)."
            )


def _save_runs(runner: Engine, scoring: Scoring, scored: ScoredRows) -> int:
    assert runner.project is not None
    saved = 0
    for named in scoring.scorers:
        keys = [key for key, type in named.types.items() if type in SCORE_RANGES]
        scores = {}
        for row in scored:
            given = {key: row.scores.get(named.columns[key]) for key in keys}
            numbers = {key: score for key, score in given.items() if isinstance(score, float)}
            if numbers == given:  # Kiln needs every one of an eval's scores.
                scores[row.input["id"]] = numbers
        saved += runner.project.scorers.save_runs(named.scorer, scores)
    return saved
