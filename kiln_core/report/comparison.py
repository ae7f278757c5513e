"""One report against another: the paired difference, and the rows that flipped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan
from typing import Any

import numpy as np

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.columns import Floats, Integers
from kiln_core.report.intervals import Estimate, estimate, paired_shares
from kiln_core.report.pairing import WHOLE_INPUT, Compared, Pairing, pair
from kiln_core.report.rows import BRIEF, RowList
from kiln_core.report.sample import Sample, is_whole
from kiln_core.report.summary import count_cell, mean_cell
from kiln_core.report.values import ReportError, shown
from kiln_core.rows.columns import listed
from kiln_core.views.blocks import Block, Cell, Heading, Note, Table, TableRow, Text

#: Smaller changes are rounding, as when the same attempts are summed in another order.
_NOISE = 1e-9
#: Five flips all go one way by chance more than one time in twenty.
_FEWEST_FLIPS = 6


@dataclass
class Change:
    """One score over the pairs scored on both sides. Rows are the newer report's."""

    before: float | None
    after: float | None
    difference: Estimate
    #: McNemar's exact test, for pass/fail scores on independent rows.
    p_value: float | None
    flipped: RowList = field(repr=False)
    better: RowList = field(repr=False)
    worse: RowList = field(repr=False)
    newly_failed: RowList = field(repr=False)
    no_longer_failed: RowList = field(repr=False)

    @property
    def verdict(self) -> str:
        low, high = self.difference.low, self.difference.high
        if low is None or high is None:
            return "nothing to compare"
        if not self.flipped:
            return "the same"
        if low <= 0 <= high or (self.p_value or 0) > 0.05 or len(self.flipped) < _FEWEST_FLIPS:
            return "within noise"
        return "higher" if low > 0 else "lower"


def matching_scores(
    new: Compared, old: Compared, score: str | None, old_score: str | None
) -> dict[str, str]:
    """The baseline's name for each score to compare."""
    ours, theirs = new.score_names(score), old.score_names(old_score)
    names = {name: name for name in ours if name in theirs}
    if len(ours) == len(theirs) == 1:
        names = {ours[0]: theirs[0]}
    if not names:
        raise ReportError(
            f"The reports share no score. Choose score= from {listed(ours)} and baseline_score= "
            f"from {listed(theirs)}."
        )
    for name, other in names.items():
        kind, other_kind = new.rows.scores[name].type, old.rows.scores[other].type
        if kind != other_kind:
            raise ReportError(
                f"{name!r} is {kind} and the baseline's {other!r} is {other_kind}, so their "
                "difference means nothing. Choose scores of one type with score=."
            )
    return names


def _side(scores: Floats, pairs: Integers) -> tuple[Integers, Floats]:
    """Each pair's row and value. Attempts at a task have no order: the worst, and their mean."""
    order = np.lexsort((scores, pairs))[np.count_nonzero(pairs < 0) :]
    starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    is_scored = ~np.isnan(ordered := scores[order])
    sums = np.add.reduceat(np.nan_to_num(ordered, copy=False), starts)
    with np.errstate(invalid="ignore"):  # No attempt was scored.
        return order[starts].astype(np.int32), sums / np.add.reduceat(is_scored, starts)


class _Pairs:
    """One score on both sides of each pair. NaN is an error."""

    def __init__(self, new: Compared, old: Compared, pairing: Pairing, name: str, old_name: str):
        self.new, self.old, self.pairing, self.name = new, old, pairing, name
        self.rows, self.after = _side(new.tally.scores[name].whole(), pairing.new)
        self.old_rows, self.before = _side(old.tally.scores[old_name].whole(), pairing.old)

    def change(self) -> Change:
        after, before, delta = self.after, self.before, self.after - self.before
        scored = ~np.isnan(delta)
        moved = abs(delta) > _NOISE
        order = np.lexsort((self.rows[moved], delta[moved], -abs(delta[moved])))
        flipped, rose = self.rows[moved][order], delta[moved][order] > 0
        floor, top = self.new.rows.scores[self.name].bounds
        tasks = self.new.tally.tasks_of(self.rows)
        repeated = tasks is not None and np.bincount(tasks[scored]).max(initial=0) > 1
        binary = (floor, top) == (0, 1) and is_whole(after[scored]) and is_whole(before[scored])
        count, gained, p_value = int(scored.sum()), int(rose.sum()), None
        if count and binary and not repeated:
            difference, p_value = paired_shares(gained, len(flipped) - gained, count)
        else:
            sample = Sample.of([delta], tasks if repeated else None)
            difference = estimate(sample, (floor - top, top - floor))
        broke, mended = (np.sort(self.rows[~scored & ~np.isnan(side)]) for side in (before, after))
        return Change(
            float(before[scored].mean()) if count else None,
            float(after[scored].mean()) if count else None,
            difference,
            p_value,
            flipped=self._list(flipped, "Flipped rows"),
            better=self._list(flipped[rose], "Higher than the baseline"),
            worse=self._list(flipped[~rose], "Lower than the baseline"),
            newly_failed=self._list(broke, "Errors that the baseline did not have"),
            no_longer_failed=self._list(mended, "Errors only in the baseline"),
        )

    def _list(self, numbers: Integers, title: str) -> RowList:
        return RowList(self.new.rows, numbers, title, self._remarks)

    def _remarks(self, number: int) -> tuple[Sequence[Cell], Sequence[Block]]:
        place, old = self.pairing.new[number], self.old.rows
        before, after = self.before[place], self.after[place]
        move = " → ".join("error" if isnan(value) else f"{value:.3g}" for value in (before, after))
        [partner] = old.take([int(self.old_rows[place])])
        fields = {"printed": partner.printed, "error": partner.error}
        if self.pairing.basis != WHOLE_INPUT:
            fields["output"] = shown(partner.input.get(old.columns.get("output", ""), ""))
        texts = [
            Text(f"baseline {k}", text, "muted", BRIEF[1]) for k, text in fields.items() if text
        ]
        rose = isnan(before) or after > before
        return [Cell(f"{self.name} {move}", "good" if rose else "bad")], texts


class Comparison(Analysis):
    """`scores` has a `Change` for each score; `flipped` is short for the only one's rows."""

    title = "Change from the baseline"

    def __init__(
        self, new: Compared, old: Compared, names: Mapping[str, str], on: Sequence[str]
    ) -> None:
        self._names = names
        pairing = pair(new, old, on)
        self.paired_by, self.pairs, self._single = pairing.basis, pairing.count, pairing.one_to_one
        self.unpaired = int((pairing.new < 0).sum())
        self.unpaired_in_baseline = int((pairing.old < 0).sum())
        self.scores = {
            name: _Pairs(new, old, pairing, name, old_name).change()
            for name, old_name in names.items()
        }

    @property
    def flipped(self) -> RowList:
        if len(self.scores) > 1:
            raise ReportError(f"Use .scores[name].flipped, with one of: {listed(self.scores)}.")
        return next(iter(self.scores.values())).flipped

    def facts(self) -> dict[str, Any]:
        def plain(value: object) -> object:
            if isinstance(value, RowList):
                return value.facts()
            return vars(value) if isinstance(value, Estimate) else value

        names = "paired_by", "pairs", "unpaired", "unpaired_in_baseline"
        scores = {
            name: {key: plain(value) for key, value in vars(change).items()}
            | {"verdict": change.verdict}
            for name, change in self.scores.items()
        }
        return {name: getattr(self, name) for name in names} | {"scores": scores}

    def blocks(self) -> Iterator[Block]:
        size = counted(self.pairs, "row" if self._single else "task")
        yield Heading(self.title, f"{size}, paired by {self.paired_by}")
        header = ["score", "baseline", "now", "difference", "95% interval", "up", "down", ""]
        lines = [
            _line(name if name == old else f"{old} → {name}", self.scores[name])
            for name, old in self._names.items()
        ]
        yield Table(header, lines, words=(0, 7))
        if not self._single:
            yield Note("Each task's mean is compared, and its worst attempt is shown.")
        if self.unpaired or self.unpaired_in_baseline:
            yield Note(
                f"Left out for want of a partner: {counted(self.unpaired, 'row')} here and "
                f"{self.unpaired_in_baseline:,} in the baseline.",
                "warning",
            )
        for name, change in self.scores.items():
            if left_out := self.pairs - change.difference.scored:
                pairs = counted(left_out, "pair")
                yield Note(f"{name}: left out {pairs} with no score on one side.", "warning")
        for change in self.scores.values():
            for rows in (change.worse, change.better, change.newly_failed):
                if rows:
                    yield from rows.blocks()


def _line(name: str, change: Change) -> TableRow:
    tone = {"higher": "good", "lower": "bad"}.get(change.verdict, "muted")
    return [
        Cell(name, "strong"),
        *map(change.difference.spell, (change.before, change.after)),
        mean_cell(change.difference, "+"),
        change.difference.span("+"),
        count_cell(len(change.better), "good"),
        count_cell(len(change.worse)),
        Cell(change.verdict, tone),
    ]
