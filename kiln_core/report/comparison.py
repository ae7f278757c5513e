"""Compare one report with another: the paired difference, and the rows that changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan
from typing import Any

import numpy as np

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.arrays import Floats, Integers
from kiln_core.report.cell_values import ReportError, short, shown
from kiln_core.report.intervals import Estimate, estimate, paired_shares
from kiln_core.report.made_from import provenance
from kiln_core.report.pairing import WHOLE_INPUT, ComparedReport, Pairing, pair
from kiln_core.report.rows import BRIEF, RowList
from kiln_core.report.sample import Sample, is_whole
from kiln_core.report.summary import count_cell, mean_cell, table_of
from kiln_core.rows.columns import listed
from kiln_core.views.blocks import Block, Cell, Heading, Note, Table, TableRow, Text

#: Smaller changes are rounding, as when the same attempts are summed in another order.
_NOISE = 1e-9
#: Five flips all go one way by chance more than one time in twenty.
_FEWEST_FLIPS = 6
MOVES_SHOWN = 10


@dataclass
class Change:
    """How one score changed, over the pairs that both sides scored. Rows are the newer report's."""

    type: str
    before: float | None
    after: float | None
    difference: Estimate
    #: McNemar's exact test, for pass/fail scores on independent rows.
    p_value: float | None
    flipped: RowList = field(repr=False)
    #: The rows that rose and fell. For a number that is neither good nor bad; a label has none.
    better: RowList = field(repr=False)
    worse: RowList = field(repr=False)
    newly_failed: RowList = field(repr=False)
    no_longer_failed: RowList = field(repr=False)
    #: The rows for which the scorer gave None on one side and a score on the other.
    skipped_on_one_side: RowList = field(repr=False)
    #: For a label, how many pairs went from each one to each other.
    moves: dict[tuple[str, str], int] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        low, high = self.difference.low, self.difference.high
        if not self.difference.scored:
            return "nothing to compare"
        if not self.flipped:
            if self.newly_failed or self.no_longer_failed:
                return "errors differ"
            return "skipped rows differ" if self.skipped_on_one_side else "the same"
        if self.type == "label":
            return "changed"
        if low is None or high is None or low <= 0 <= high:
            return "within noise"
        if (self.p_value or 0) > 0.05 or len(self.flipped) < _FEWEST_FLIPS:
            return "within noise"
        return "higher" if low > 0 else "lower"

    @property
    def is_regression(self) -> bool:
        """Whether a score that has a best value fell by more than noise."""
        return self.verdict == "lower" and self.type != "number"

    def facts(self) -> dict[str, Any]:
        lists = {name: v.facts() for name, v in vars(self).items() if isinstance(v, RowList)}
        moves = [{"from": old, "to": new, "rows": n} for (old, new), n in self.moves.items()]
        figures = {"difference": vars(self.difference), "verdict": self.verdict, "moves": moves}
        return vars(self) | lists | figures


def matching_scores(
    new: ComparedReport, old: ComparedReport, score: str | None, old_score: str | None
) -> dict[str, str]:
    """Return the baseline's name for each score that is to be compared."""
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


class _Side:
    """One report's value of a score for each pair, which is NaN where it has none.

    The attempts at a task have no order. Their value is their mean, or their commonest label.
    """

    def __init__(
        self, report: ComparedReport, name: str, pairs: Integers, labels: list[str]
    ) -> None:
        tally, self._labels = report.tally, labels
        scores, failed = tally.scores[name].whole(), tally.failed(name)
        if labels:  # Each report numbers its labels in its own way.
            shared = {label: number for number, label in enumerate(labels)}
            numbers = np.array([*map(shared.get, tally.labels[name]), np.nan], float)
            scores = numbers[np.nan_to_num(scores, nan=-1).astype(int)]
        order = np.lexsort((~failed, scores, pairs))[np.count_nonzero(pairs < 0) :]
        starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        ordered, failed = scores[order], failed[order]
        sizes = np.diff(starts, append=len(order))
        #: Each pair's worst attempt, and one that has an error, or else -1.
        self.rows = order[starts].astype(np.int32)
        self.failed_rows = np.maximum.reduceat(np.where(failed, order, -1), starts)
        self.error_share = np.add.reduceat(failed, starts, dtype=np.int32) / sizes
        if labels:
            self.values = _commonest(ordered, pairs[order], starts)
            return
        counts = np.add.reduceat(~np.isnan(ordered), starts, dtype=np.int32)
        with np.errstate(invalid="ignore"):  # No attempt was scored.
            self.values = np.add.reduceat(np.nan_to_num(ordered, copy=False), starts) / counts

    def spell(self, place: int) -> str:
        value, share = self.values[place], self.error_share[place]
        if isnan(value):
            return "error" if share else "skipped"
        text = self._labels[int(value)] if self._labels else short(value)
        return f"{text} with errors" if share else text


def _commonest(labels: Floats, pairs: Integers, starts: Integers) -> Floats:
    """Return each pair's commonest label, from rows that are sorted by pair and then by label."""
    runs = np.cumsum((np.diff(labels, prepend=-1) != 0) | (np.diff(pairs, prepend=-1) != 0))
    lengths = np.where(np.isnan(labels), 0, np.bincount(runs)[runs])
    return labels[np.lexsort((-lengths, pairs))[starts]]


class _ScorePairs:
    """One score on both sides of each pair."""

    def __init__(
        self, new: ComparedReport, old: ComparedReport, pairing: Pairing, name: str, old_name: str
    ):
        self.new, self.old, self.pairing, self.name = new, old, pairing, name
        self.column = new.rows.scores[name]
        self.labels = sorted({*new.tally.labels.get(name, ()), *old.tally.labels.get(old_name, ())})
        self.after = _Side(new, name, pairing.new, self.labels)
        self.before = _Side(old, old_name, pairing.old, self.labels)

    def change(self) -> Change:
        rows, after, before = self.after.rows, self.after.values, self.before.values
        delta, is_label = after - before, self.column.is_label
        scored, moved = ~np.isnan(delta), abs(delta) > _NOISE * np.fmin(1, abs(after) + abs(before))
        steps = np.zeros(moved.sum()) if is_label else delta[moved]  # Labels have no up or down.
        order = np.lexsort((rows[moved], steps, -abs(steps)))
        flipped, steps = rows[moved][order], steps[order]
        more_errors = self.after.error_share - self.before.error_share
        skipped_once = (np.isnan(after) != np.isnan(before)) & (more_errors == 0)
        has_means = scored.any() and not is_label
        return Change(
            self.column.type,
            float(before[scored].mean()) if has_means else None,
            float(after[scored].mean()) if has_means else None,
            *self._difference(delta, steps),
            flipped=self._list(flipped, "Flipped rows"),
            better=self._list(flipped[steps > 0], f"Higher than the baseline in {self.name}"),
            worse=self._list(flipped[steps < 0], f"Lower than the baseline in {self.name}"),
            newly_failed=self._list(
                np.sort(self.after.failed_rows[more_errors > 0]),
                "Errors that the baseline did not have",
            ),
            no_longer_failed=self._list(
                np.sort(rows[more_errors < 0]), "Errors only in the baseline"
            ),
            skipped_on_one_side=self._list(np.sort(rows[skipped_once]), "Skipped on one side only"),
            moves=self._moves(before[moved], after[moved]) if is_label else {},
        )

    def _difference(self, delta: Floats, steps: Floats) -> tuple[Estimate, float | None]:
        """Estimate the mean difference. `steps` are the differences of the pairs that moved."""
        scored = ~np.isnan(delta)
        count, (floor, top) = int(scored.sum()), self.column.bounds
        if self.column.is_label:
            return Estimate(scored=count), None
        tasks = self.new.tally.tasks_of(self.after.rows)
        repeated = tasks is not None and np.bincount(tasks[scored]).max(initial=0) > 1
        sides = (self.after.values[scored], self.before.values[scored])
        if count and (floor, top) == (0, 1) and all(map(is_whole, sides)) and not repeated:
            return paired_shares(int((steps > 0).sum()), int((steps < 0).sum()), count)
        sample = Sample.of([delta], tasks if repeated else None)
        return estimate(sample, (floor - top, top - floor)), None

    def _moves(self, before: Floats, after: Floats) -> dict[tuple[str, str], int]:
        moves = Counter(zip(before.tolist(), after.tolist(), strict=True)).most_common()
        return {(self.labels[int(old)], self.labels[int(new)]): n for (old, new), n in moves}

    def _list(self, numbers: Integers, title: str) -> RowList:
        return RowList(self.new.rows, numbers, title, self._remarks)

    def _remarks(self, number: int) -> tuple[Sequence[Cell], Sequence[Block]]:
        place, old = int(self.pairing.new[number]), self.old.rows
        failed_row = int(self.before.failed_rows[place])
        [partner] = old.take([failed_row if failed_row >= 0 else int(self.before.rows[place])])
        fields = {"printed": partner.printed, "error": partner.error}
        if self.pairing.basis != WHOLE_INPUT:
            fields["output"] = shown(partner.input.get(old.columns.get("output", ""), ""))
        texts = [
            Text(f"baseline {k}", text, "muted", BRIEF[1]) for k, text in fields.items() if text
        ]
        move = f"{self.name} {self.before.spell(place)} → {self.after.spell(place)}"
        return [Cell(move, self._tone(place))], texts

    def _tone(self, place: int) -> str:
        step = self.after.values[place] - self.before.values[place]
        if self.after.error_share[place] > self.before.error_share[place]:
            return "bad"
        if not self.column.has_range or not abs(step) > 0:
            return "accent"
        return "good" if step > 0 else "bad"


class Comparison(Analysis):
    """A comparison, with a `Change` for each of its `scores`. With one, `flipped` has its rows."""

    title = "Change from the baseline"

    def __init__(
        self, new: ComparedReport, old: ComparedReport, names: Mapping[str, str], on: Sequence[str]
    ) -> None:
        self._names, self._new, self._old = names, new, old
        pairing = pair(new, old, on)
        self.paired_by, self.pairs, self._single = pairing.basis, pairing.count, pairing.one_to_one
        self.unpaired = int((pairing.new < 0).sum())
        self.unpaired_in_baseline = int((pairing.old < 0).sum())
        self.scores = {
            name: _ScorePairs(new, old, pairing, name, old_name).change()
            for name, old_name in names.items()
        }

    @property
    def flipped(self) -> RowList:
        if len(self.scores) > 1:
            raise ReportError(f"Use .scores[name].flipped, with one of: {listed(self.scores)}.")
        return next(iter(self.scores.values())).flipped

    @property
    def regressions(self) -> list[str]:
        """The scores that fell by more than noise. Numbers and labels are never among them."""
        return [name for name, change in self.scores.items() if change.is_regression]

    def facts(self) -> dict[str, Any]:
        names = "paired_by", "pairs", "unpaired", "unpaired_in_baseline", "regressions"
        scores = {name: change.facts() for name, change in self.scores.items()}
        return {name: getattr(self, name) for name in names} | {"scores": scores}

    def blocks(self) -> Iterator[Block]:
        yield from self.headline()
        listed_already: list[list[int]] = []
        for change in self.scores.values():
            moved = [change.flipped] if change.type == "label" else [change.worse, change.better]
            for rows in filter(None, [*moved, change.skipped_on_one_side]):
                yield from rows.blocks()
            for rows in filter(None, [change.newly_failed, change.no_longer_failed]):
                if rows.numbers not in listed_already:  # A scorer's scores all fail together.
                    listed_already.append(rows.numbers)
                    yield from rows.blocks()

    def headline(self) -> Iterator[Block]:
        """Yield the figures, without the lists of rows."""
        size = counted(self.pairs, "row" if self._single else "task")
        yield Heading(self.title, f"{size}, paired by {self.paired_by}")
        yield self._table()
        if made_from := provenance(self._old.rows):
            yield Note(f"The baseline. {made_from}")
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
                yield self._left_out(name, left_out)
            if change.moves:
                moves: list[TableRow] = [[*move, f"{n:,}"] for move, n in change.moves.items()]
                yield Table([f"{name} was", "is now", "rows"], moves[:MOVES_SHOWN], words=(0, 1))

    def _table(self) -> Table:
        changes = list(self.scores.values())
        titles = (name if name == old else f"{old} → {name}" for name, old in self._names.items())
        columns = {
            "score": [Cell(title, "strong") for title in titles],
            "baseline": [each.difference.spell(each.before) for each in changes],
            "now": [each.difference.spell(each.after) for each in changes],
            "difference": [mean_cell(each.difference, "+") for each in changes],
            "95% interval": [each.difference.span("+") for each in changes],
            "up": [count_cell(len(each.better), _toned(each, "good")) for each in changes],
            "down": [count_cell(len(each.worse), _toned(each, "bad")) for each in changes],
        }
        if any(each.newly_failed or each.no_longer_failed for each in changes):
            columns["errors gained"] = [count_cell(len(each.newly_failed)) for each in changes]
            columns["errors lost"] = [count_cell(len(c.no_longer_failed), "warn") for c in changes]
        return table_of(columns | {"": list(map(_verdict_cell, changes))}, (0, -1))

    def _left_out(self, name: str, count: int) -> Note:
        change, text = self.scores[name], f"{name}: left out {counted(count, 'pair')}"
        if not (change.newly_failed or change.no_longer_failed or change.skipped_on_one_side):
            return Note(f"{text} that neither side scored.")
        text += " with no score on one side."
        means = [_mean(self._old, self._names[name]), _mean(self._new, name)]
        if change.type != "label" and None not in means:
            before, after = map(change.difference.spell, means)
            text += f" Over its own scored rows, the baseline has {before} and this report {after}."
        return Note(text, "warning")


def _mean(report: ComparedReport, name: str) -> float | None:
    values = report.tally.scores[name].whole()
    return None if np.isnan(values).all() else float(np.nanmean(values))


def _toned(change: Change, tone: str) -> str:
    """Return a tone of good or bad, unless the score is a number, for which neither is known."""
    return "strong" if change.type == "number" else tone


def _verdict_cell(change: Change) -> Cell:
    tones = {"higher": _toned(change, "good"), "lower": _toned(change, "bad")}
    tones |= dict.fromkeys(["errors differ", "skipped rows differ", "changed"], "warn")
    return Cell(change.verdict, tones.get(change.verdict, "muted"))
