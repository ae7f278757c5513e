"""Scoring a chunk of rows: what each worker does, wherever it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from kiln_core.base.faults import RECORDED_AS
from kiln_core.batch import Chunk, Pace
from kiln_core.batch.run import Work
from kiln_core.rows.results import RowError, ScoreColumn, ScoredRow
from kiln_core.rows.stamps import WENT_WITHOUT, Condition, Conditions
from kiln_core.scoring.arguments import BadArgument
from kiln_core.scoring.feed import Feed
from kiln_core.scoring.needs import needs_of
from kiln_core.scoring.single import judge
from kiln_core.store import CodeScorer
from kiln_core.store.reading import read_record
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine
    from kiln_core.calls.results import CallResult


@dataclass(frozen=True)
class Seat:
    """One scorer among several, with the names that tell it and its scores from the others."""

    scorer: CodeScorer
    source: str
    types: dict[str, str]
    columns: dict[str, str]


def seat(scorers: Sequence[CodeScorer]) -> list[Seat]:
    """A score's column is its key, or `scorer.key` where several scorers have that key."""
    keys = Counter(key for scorer in scorers for key in scorer.score_keys)
    seen: Counter[str] = Counter()
    seats = []
    for scorer in scorers:
        seen[scorer.key] += 1
        source = scorer.key if seen[scorer.key] == 1 else f"{scorer.key}#{seen[scorer.key]}"
        types: dict[str, str] = dict(scorer.score_keys)
        columns = {key: key if keys[key] == 1 else f"{source}.{key}" for key in types}
        seats.append(Seat(scorer, source, types, columns))
    return seats


def score_columns(seats: Sequence[Seat]) -> dict[str, ScoreColumn]:
    return {
        seat.columns[key]: ScoreColumn(type, seat.source)
        for seat in seats
        for key, type in seat.types.items()
    }


@dataclass(frozen=True)
class Scoring:
    """The job: everything but the runner that scoring a row takes."""

    seats: list[Seat]
    feed: Feed
    reuse: bool | None
    waits: bool
    variables: ClassVar = ()

    @property
    def artifacts(self) -> list[CodeScorer]:
        return [seat.scorer for seat in self.seats]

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
        for seat in self.seats:
            path = seat.scorer.path and seat.scorer.path.parents[2] / "eval.kiln"
            if seat.scorer.tool_allowlist and path and path.exists():  # A judge is shown this.
                rubric = repr(read_record(path, "eval").get("output_scores"))
                found[f"the rubric of {seat.source}"] = Condition(rubric, "digest")
        return found

    @property
    def scores(self) -> dict[str, ScoreColumn]:
        return score_columns(self.seats)

    def open(self, runner: Engine) -> AbstractContextManager[Work]:
        return nullcontext(partial(self._run, runner))

    def _run(self, runner: Engine, chunk: Chunk, cancel: Cancel) -> Iterator[ScoredRow]:
        rows = [ScoredRow(number, row, {}) for number, row in chunk]
        for seat in self.seats[:-1]:
            rows = list(self._pass(runner, seat, rows, cancel))
        return self._pass(runner, self.seats[-1], rows, cancel)

    def _pass(
        self, runner: Engine, seat: Seat, rows: list[ScoredRow], cancel: Cancel
    ) -> Iterator[ScoredRow]:
        """Add one scorer's outcome to each row, and yield it. Bad rows come first."""
        needs = needs_of(seat.scorer.code)
        readable, arguments = [], []
        for row in rows:
            try:
                arguments.append(self.feed.arguments(row.input, needs.sent))
                readable.append(row)
            except BadArgument as problem:
                row.errors += (RowError(seat.source, "input", "BadRow", mask(str(problem))),)
                yield row
        if not readable or cancel.is_set():
            return
        results = runner.run_each(
            seat.scorer, arguments, entry=needs.entry, reuse=self.reuse, cancel=cancel
        )
        for row, result in zip(readable, results, strict=False):
            if result.failure and (cancel.is_set() or result.failure.kind == "cancelled"):
                return  # Being stopped is not this row's result, so a resume must try it again.
            self._record(seat, row, result)
            yield row

    def _record(self, seat: Seat, row: ScoredRow, result: CallResult) -> None:
        scores = judge(result, seat.types)
        for key, value in scores.items():
            row.scores[seat.columns[key]] = value
        if scores and not any(scores.values()) and (advice := _number_for_text(seat, result)):
            result.warnings = [*result.warnings, advice]
        if failure := result.failure:
            if result.fault_beneath:
                cause = *RECORDED_AS[result.fault_beneath], str(failure)
            else:
                cause = failure.kind, failure.type, failure.message + _missing_key(seat, result)
            row.errors += (RowError(seat.source, *cause, failure.traceback),)
        elif result.fault_beneath:
            result.warnings = [*result.warnings, WENT_WITHOUT]
        several = len(self.seats) > 1
        if printed := result.stdout + result.stderr:
            row.printed += f"[{seat.source}] {printed.rstrip()}\n" if several else printed
        if warnings := result.warnings:
            row.warnings += tuple(f"{seat.source}: {w}" if several else w for w in warnings)
        if result.used:
            row.used += result.used
        if result.usage:
            row.usage = dict(Counter(row.usage) + Counter(result.usage))


def _number_for_text(seat: Seat, result: CallResult) -> str | None:
    """A frame or JSON holds answers as numbers, and `output == answer` is then never true."""
    reference, output = result.arguments.get("reference_data"), result.arguments.get("output")
    if isinstance(reference, dict) and isinstance(output, str) and len(output) < 30:
        for key in needs_of(seat.scorer.code).reference_keys:
            number = reference.get(key)
            if type(number) in (int, float) and str(number) in (output, f"{output}.0"):
                return (
                    f"An output that reads the same as {key!r} scored 0. That column holds "
                    'numbers, and "7" == 7 is false: convert one in the scorer.'
                )
    return None


def _missing_key(seat: Seat, result: CallResult) -> str:
    """A KeyError on reference_data nearly always means that a column has another name."""
    reference: Any = result.arguments.get("reference_data")
    failure = result.failure
    if failure and failure.type == "KeyError" and isinstance(reference, dict):
        absent = needs_of(seat.scorer.code).reference_keys - reference.keys()
        if failure.message in map(repr, absent):
            return mask(f" (reference_data has {', '.join(map(repr, reference))[:500]})")
    return ""
