"""One report against another: the paired difference, and the rows that flipped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from kiln_core.report.blocks import Block, Cell, Heading, Note, Table, TableRow, Text, View
from kiln_core.report.intervals import Estimate, estimate, paired_shares
from kiln_core.report.pairing import pair
from kiln_core.report.rows import BRIEF, ROWS_SHOWN, RowList
from kiln_core.report.summary import count_cell, mean_cell
from kiln_core.report.values import ReportError, counted, listed, shown
from kiln_core.scoring.results import RANGES, ScoredRow

if TYPE_CHECKING:
    import polars as pl

    from kiln_core.report.report import Report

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
    new: Report, old: Report, score: str | None, old_score: str | None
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


def _side(report: Report, score: str, keys: pl.Series, single: bool) -> pl.DataFrame:
    """A line for each key. Attempts at a task have no order, so their mean stands for them."""
    import polars as pl

    columns = {"key": keys, "task": report.tally.tasks, "value": report.tally.scores[score]}
    frame = pl.DataFrame(columns).with_row_index("row").drop_nulls("key")
    if single:
        return frame
    worst_attempt = pl.col("row").sort_by("value", "row", nulls_last=True).first()
    return frame.group_by("key").agg(worst_attempt, pl.col("task").first(), pl.col("value").mean())


def _rows(new: Report, old: Report, name: str, pairs: pl.DataFrame, title: str) -> RowList:
    @cache
    def first_partners() -> dict[int, ScoredRow]:
        return {row.row: row for row in old.rows.take(pairs["row_old"].head(ROWS_SHOWN))}

    def remarks(number: int) -> tuple[Sequence[Cell], Sequence[Block]]:
        line = pairs.filter(pairs["row"] == number).row(0, named=True)
        before, after = line["value_old"], line["value"]
        move = " → ".join("error" if value is None else f"{value:.3g}" for value in (before, after))
        rose = before is None or (after is not None and after > before)
        partner = first_partners().get(line["row_old"]) or old.rows.take([line["row_old"]])[0]
        fields = {"printed": partner.printed, "error": partner.error}
        if not line["same_input"]:
            fields["output"] = shown(partner.input.get(old.rows.columns.get("output", ""), ""))
        texts = [
            Text(f"baseline {k}", text, "muted", BRIEF[1]) for k, text in fields.items() if text
        ]
        return [Cell(f"{name} {move}", "good" if rose else "bad")], texts

    return RowList(new.rows, pairs["row"], title, remarks)


def _change(new: Report, old: Report, name: str, pairs: pl.DataFrame) -> Change:
    import polars as pl

    after, before, delta = pl.col("value"), pl.col("value_old"), pl.col("delta")
    pairs = pairs.with_columns(delta=after - before)
    scored = pairs.drop_nulls("delta")
    flipped = scored.filter(delta.abs() > _NOISE).sort(-delta.abs(), delta, "row")
    better, worse = flipped.filter(delta > 0), flipped.filter(delta < 0)
    floor, top = RANGES[new.rows.scores[name].type]
    repeated = new.tally.repeated and scored["task"].n_unique() < len(scored)
    binary = scored.select((after.is_in([0.0, 1.0]) & before.is_in([0.0, 1.0])).all()).item()
    p_value = None
    if len(scored) and binary and (floor, top) == (0, 1) and not repeated:
        difference, p_value = paired_shares(len(better), len(worse), len(scored))
    else:
        differences = scored.select("task", value=delta)
        difference = estimate(differences, (floor - top, top - floor), repeated=repeated)
    lists = {
        "Flipped rows": flipped,
        "Higher than the baseline": better,
        "Lower than the baseline": worse,
        "Errors that the baseline did not have": pairs.filter(
            after.is_null() & before.is_not_null()
        ).sort("row"),
        "Errors only in the baseline": pairs.filter(after.is_not_null() & before.is_null()).sort(
            "row"
        ),
    }
    means = scored.select(before.mean(), after.mean()).row(0)
    rows = [_rows(new, old, name, chosen, title) for title, chosen in lists.items()]
    return Change(means[0], means[1], difference, p_value, *rows)


class Comparison(View):
    """`scores` has a `Change` for each score; `flipped` is short for the only one's rows."""

    title = "Change from the baseline"

    def __init__(
        self, new: Report, old: Report, names: Mapping[str, str], on: Sequence[str]
    ) -> None:
        import polars as pl

        self._names = names
        pairing = pair(new, old, on)
        self.paired_by, self._single = pairing.basis, pairing.one_to_one()
        self.pairs = pairing.shared()
        self.unpaired, self.unpaired_in_baseline = (
            len(ours) - int(ours.is_in(theirs.implode()).sum())
            for ours, theirs in ((pairing.new, pairing.old), (pairing.old, pairing.new))
        )
        self.scores: dict[str, Change] = {}
        for name, old_name in names.items():
            ours = _side(new, name, pairing.new, self._single)
            theirs = _side(old, old_name, pairing.old, self._single)
            pairs = ours.join(theirs, on="key", suffix="_old").sort("row")
            pairs = pairs.with_columns(same_input=pl.lit(pairing.same_input))
            self.scores[name] = _change(new, old, name, pairs)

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
