"""Score a chunk of rows, which is what each worker does, wherever it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from kiln_core.base.errors import KilnError
from kiln_core.base.faults import RECORDED_AS
from kiln_core.batch import Chunk, Pace
from kiln_core.batch.scheduler import Work
from kiln_core.calls.reply_cache import CachedReplies, ReplyCache, using
from kiln_core.rows.argument_columns import ArgumentColumns
from kiln_core.rows.arguments import BadArgument
from kiln_core.rows.results import RowError, ScoreColumn, ScoredRow
from kiln_core.rows.stamps import WENT_WITHOUT, Condition, Conditions, quick_digest
from kiln_core.scoring.needs import needs_of
from kiln_core.scoring.single import scores_of
from kiln_core.store import CodeScorer
from kiln_core.store.reading import read_record
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask
from kiln_sandbox.series import Series

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine
    from kiln_core.calls.results import CallResult

COSTLY_SETUP = 0.02


@dataclass(frozen=True)
class RunScorer:
    """One scorer of a run, with the names that tell it and its scores from the others."""

    scorer: CodeScorer
    source: str
    version: str
    types: dict[str, str]
    columns: dict[str, str]


def name_scorers(runner: Engine, scorers: Sequence[CodeScorer]) -> list[RunScorer]:
    """Name each score's column by its key, or `scorer.key` where several scorers have that key."""
    keys = Counter(key for scorer in scorers for key in scorer.score_keys)
    seen: Counter[str] = Counter()
    named = []
    for scorer in scorers:
        seen[scorer.key] += 1
        source = scorer.key if seen[scorer.key] == 1 else f"{scorer.key}#{seen[scorer.key]}"
        types: dict[str, str] = dict(scorer.score_keys)
        columns = {key: key if keys[key] == 1 else f"{source}.{key}" for key in types}
        named.append(RunScorer(scorer, source, version_of(runner, scorer), types, columns))
    return named


def digest_of(scorer: CodeScorer) -> str:
    """Return a short digest of all that a scorer does."""
    return quick_digest(repr(sorted(scorer.behaviour().items())))[:8]


def version_of(runner: Engine, scorer: CodeScorer) -> str:
    """Name a version by its number, if it is saved, and by a digest of what it does."""
    digest = digest_of(scorer)
    if scorer.path and runner.project:
        with suppress(KilnError):  # Its files may have changed since it was loaded.
            saved = runner.project.scorers.by_id(scorer.id)
            if saved and saved.behaviour() == scorer.behaviour():
                return f"v{runner.project.scorers.numbers(saved)[saved.id]}, {digest}"
    return f"unsaved, {digest}"


def score_columns(scorers: Sequence[RunScorer]) -> dict[str, ScoreColumn]:
    return {
        named.columns[key]: ScoreColumn(type, named.source, named.version)
        for named in scorers
        for key, type in named.types.items()
    }


class _OpenRun:
    """What the workers of one process share while they score rows."""

    def __init__(self, runner: Engine, cache: ReplyCache | None, series: dict[str, Series]) -> None:
        self.runner, self.cache, self.series = runner, cache, series
        self.unexplained = dict(series)
        """The scorers whose set-up, if it cannot be shared, no row has warned of yet."""


@dataclass(frozen=True)
class Scoring:
    """The batch job that scores rows. It holds all that this takes, except the runner."""

    scorers: list[RunScorer]
    feed: ArgumentColumns
    reuse: bool | None
    waits: bool
    #: The name of this run in the reply cache, or None if it does not use the cache.
    cache_run: str | None = None
    variables: ClassVar = ()

    @property
    def artifacts(self) -> list[CodeScorer]:
        return [named.scorer for named in self.scorers]

    @property
    def pace(self) -> Pace:
        return Pace(most_rows=1) if self.waits else Pace()

    @property
    def settings(self) -> object:
        return self.feed.columns, self.feed.keys

    def conditions(self) -> Conditions:
        """Return what decides a score besides the scorers' code, tools and grants."""
        feed = repr(
            [sorted(self.feed.keys.items()), self.feed.columns, self.feed.gathers_reference]
        )
        found = {"the choice of columns": Condition(feed, "digest")}
        for named in self.scorers:
            path = named.scorer.path and named.scorer.path.parents[2] / "eval.kiln"
            if named.scorer.tool_allowlist and path and path.exists():  # A judge is shown this.
                rubric = repr(read_record(path, "eval").get("output_scores"))
                found[f"the rubric of {named.source}"] = Condition(rubric, "digest")
        return found

    @property
    def scores(self) -> dict[str, ScoreColumn]:
        return score_columns(self.scorers)

    @contextmanager
    def open(self, runner: Engine) -> Iterator[Work]:
        with ExitStack() as stack:
            cache = (
                stack.enter_context(closing(ReplyCache(self.cache_run))) if self.cache_run else None
            )
            series = {each.source: stack.enter_context(closing(Series())) for each in self.scorers}
            yield partial(self._run, _OpenRun(runner, cache, series))

    def _run(self, run: _OpenRun, chunk: Chunk, cancel: Cancel) -> Iterator[ScoredRow]:
        rows = [ScoredRow(number, row, {}) for number, row in chunk]
        for named in self.scorers[:-1]:
            rows = list(self._score_with(run, named, rows, cancel))
        return self._score_with(run, self.scorers[-1], rows, cancel)

    def _score_with(
        self, run: _OpenRun, named: RunScorer, rows: list[ScoredRow], cancel: Cancel
    ) -> Iterator[ScoredRow]:
        """Add one scorer's outcome to each row, and yield it. Bad rows come first."""
        needs = needs_of(named.scorer.code)
        readable, arguments = [], []
        for row in rows:
            try:
                arguments.append(self.feed.arguments(row.input, needs.sent))
                readable.append(row)
            except BadArgument as problem:
                row.errors += (RowError(named.source, "input", "BadRow", mask(str(problem))),)
                yield row
        if not readable or cancel.is_set():
            return
        series = run.series[named.source]
        run_each = partial(
            run.runner.run_each,
            named.scorer,
            entry=needs.entry,
            reuse=self.reuse,
            cancel=cancel,
            series=series,
        )

        def run_cached(cache: ReplyCache) -> Iterator[CallResult]:
            for row, given in zip(readable, arguments, strict=True):
                with using(CachedReplies(cache, f"{row.row}/{named.source}")):
                    [result] = run_each([given])
                yield result

        may_ask = named.scorer.uses or named.scorer.tool_allowlist
        results = run_cached(run.cache) if run.cache and may_ask else run_each(arguments)
        for row, result in zip(readable, results, strict=False):
            if result.failure and (cancel.is_set() or result.failure.kind == "cancelled"):
                return  # Being stopped is not this row's result, so a resume must try it again.
            is_costly = series.obstacle and series.setup_seconds >= COSTLY_SETUP
            if is_costly and run.unexplained.pop(named.source, None):
                result.warnings = [*result.warnings, _cost_of_setup(series)]
            self._record(named, row, result)
            yield row

    def _record(self, named: RunScorer, row: ScoredRow, result: CallResult) -> None:
        scores = scores_of(result, named.types)
        for key, value in scores.items():
            row.scores[named.columns[key]] = value
        if set(scores.values()) == {0} and (advice := _number_for_text(named, result)):
            result.warnings = [*result.warnings, advice]
        if failure := result.failure:
            if result.fault_beneath:
                cause = *RECORDED_AS[result.fault_beneath], str(failure)
            else:
                cause = failure.kind, failure.type, failure.message + _missing_key(named, result)
            row.errors += (RowError(named.source, *cause, failure.traceback),)
        elif result.fault_beneath:
            result.warnings = [*result.warnings, WENT_WITHOUT]
        several = len(self.scorers) > 1
        if printed := result.printed_by_tools + result.stdout + result.stderr:
            row.printed += f"[{named.source}] {printed.rstrip()}\n" if several else printed
        if warnings := result.warnings:
            row.warnings += tuple(f"{named.source}: {w}" if several else w for w in warnings)
        if result.used:
            row.used += result.used
        if result.usage:
            row.usage = dict(Counter(row.usage) + Counter(result.usage))


def _cost_of_setup(series: Series) -> str:
    seconds = series.setup_seconds
    return (
        f"The scorer's top level takes {seconds:.2g} s and runs again for every row, because "
        f"{series.obstacle}. With --reuse (reuse=True) rows share a process, which would save "
        f"{seconds * 1000:,.0f} s of work in every 1,000 rows."
    )


def _number_for_text(named: RunScorer, result: CallResult) -> str | None:
    """Warn where an answer is held as a number, so that `output == answer` is never true."""
    reference, output = result.arguments.get("reference_data"), result.arguments.get("output")
    if isinstance(reference, dict) and isinstance(output, str) and len(output) < 30:
        for key in needs_of(named.scorer.code).reference_keys:
            number = reference.get(key)
            if type(number) in (int, float) and str(number) in (output, f"{output}.0"):
                return (
                    f"An output that reads the same as {key!r} scored 0. That column holds "
                    'numbers, and "7" == 7 is false: convert one in the scorer.'
                )
    return None


def _missing_key(named: RunScorer, result: CallResult) -> str:
    """List the keys of reference_data after a KeyError, as a column may have another name."""
    reference: Any = result.arguments.get("reference_data")
    failure = result.failure
    if failure and failure.type == "KeyError" and isinstance(reference, dict):
        absent = needs_of(named.scorer.code).reference_keys - reference.keys()
        if failure.message in map(repr, absent):
            return mask(f" (reference_data has {', '.join(map(repr, reference))[:500]})")
    return ""
