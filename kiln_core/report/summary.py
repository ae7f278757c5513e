"""Summarise each score: its mean or its labels' shares, with intervals, counts and a plot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kiln_core.base.words import counted, percent
from kiln_core.report.arrays import Floats
from kiln_core.report.cell_values import short
from kiln_core.report.intervals import Estimate, estimate
from kiln_core.report.sample import Sample
from kiln_core.report.tally import Flags, Tally
from kiln_core.rows.results import ScoreColumn
from kiln_core.store import SCORE_RANGES
from kiln_core.views.blocks import Block, Cell, Gauge, Histogram, Note, Table, TableRow

BINS = 20
MOST_LEVELS = 5
LABELS_SHOWN = 12
_LEVEL_NAMES = {-1.0: "critical", 0.0: "fail", 1.0: "pass"}


@dataclass(frozen=True)
class Figures(Estimate):
    """One score over some rows, with the counts of the rows that the mean leaves out."""

    #: Rows that the author's code or the data failed, and rows that we or a service failed.
    errors: int = 0
    machinery_errors: int = 0
    #: Rows for which the scorer gave None, and rows that the user stopped.
    skipped: int = 0
    unfinished: int = 0
    #: The lowest and highest that the mean could be, had the rows with errors been scored.
    #: None for a label, and for a number that has such rows.
    bounds: tuple[float, float] | None = None
    #: Rows for each label, or at each level, or in each twentieth of the range by its lower edge.
    distribution: dict[Any, int] = field(default_factory=dict)

    @property
    def left_out(self) -> int:
        return self.errors + self.machinery_errors + self.unfinished


@dataclass(frozen=True)
class ScoreSummary(Figures):
    """One score over all of a report's rows."""

    type: str = ""
    #: For a number.
    minimum: float | None = None
    median: float | None = None
    maximum: float | None = None
    #: For a label: the commonest ones' shares of the scored rows.
    shares: dict[str, Estimate] = field(default_factory=dict)

    def facts(self) -> dict[str, Any]:
        return vars(self) | {"shares": {label: vars(each) for label, each in self.shares.items()}}


def level_name(level: float, bounds: tuple[float, float]) -> str:
    if bounds == SCORE_RANGES["five_star"]:
        return f"{level:g}★"
    names = _LEVEL_NAMES if bounds in SCORE_RANGES.values() else {}
    return names.get(level, f"{level:g}")


def missing_rows(tally: Tally, name: str) -> dict[str, Flags]:
    """Flag the rows that lack a score, under the field of `Figures` that counts them."""
    errors = tally.failed(name, "code", "input")
    machinery = tally.failed(name, "machinery") & ~errors
    return {
        "errors": errors,
        "machinery_errors": machinery,
        "skipped": tally.skipped(name),
        "unfinished": tally.failed(name, "stopped") & ~errors & ~machinery,
    }


def figures_of(found: Estimate, missing: Mapping[str, int], column: ScoreColumn) -> dict[str, Any]:
    """Return the fields of `Figures` for a mean and the counts of the rows that it leaves out."""
    fields: dict[str, Any] = {**vars(found), **missing}
    if unknown := sum(missing.values()) - missing["skipped"]:
        if column.has_range:
            total, rows = (found.mean or 0) * found.scored, found.scored + unknown
            fields["bounds"] = tuple((total + end * unknown) / rows for end in column.bounds)
    elif found.mean is not None:
        fields["bounds"] = found.mean, found.mean
    return fields


def label_counts(codes: Floats, labels: Sequence[str]) -> dict[str, int]:
    """Count the rows that have each label, commonest first."""
    present, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    found = zip((labels[int(code)] for code in present), counts.tolist(), strict=True)
    return dict(sorted(found, key=lambda each: (-each[1], each[0])))


def summarise(tally: Tally, name: str, column: ScoreColumn) -> ScoreSummary:
    missing = {kind: int(flags.sum()) for kind, flags in missing_rows(tally, name).items()}
    if column.is_label:
        return _summarise_labels(tally, name, missing)
    sample = tally.sample(name)
    fields = figures_of(estimate(sample, column.bounds), missing, column)
    if column.has_range:
        fields["distribution"] = _distribution(sample, *column.bounds, sample.is_whole)
    elif fields["scored"]:
        values = np.concatenate([values for values, _ in sample])
        least, median, most = np.quantile(values, [0, 0.5, 1]).tolist()
        has_levels = least == most or (sample.is_whole and most - least < BINS)
        fields |= {"minimum": least, "median": median, "maximum": most}
        fields["distribution"] = _distribution(sample, least, most, has_levels)
    return ScoreSummary(**fields, type=column.type)


def _summarise_labels(tally: Tally, name: str, missing: dict[str, Any]) -> ScoreSummary:
    codes, labels = tally.scores[name].whole(), tally.labels[name]
    counts, shares = label_counts(codes, list(labels)), {}
    for label in list(counts)[:LABELS_SHOWN]:
        has_it = np.where(np.isnan(codes), np.nan, codes == labels[label])
        shares[label] = estimate(Sample.of([has_it], tally.tasks), (0, 1))
    scored = sum(counts.values())
    return ScoreSummary(scored=scored, **missing, distribution=counts, type="label", shares=shares)


def _distribution(sample: Sample, floor: float, top: float, has_levels: bool) -> dict[float, int]:
    step, bins = (1, int(top - floor) + 1) if has_levels else ((top - floor) / BINS, BINS)
    # Rounded, so that the bin that starts at 0.15 takes in the score 0.15.
    digits = 6 - min(0, int(np.log10(step)))
    edges = sorted({floor, *(round(floor + step * place, digits) for place in range(1, bins))})
    counts = np.sum([np.histogram(values, [*edges, np.inf])[0] for values, _ in sample], axis=0)
    return dict(zip(edges, counts.tolist(), strict=True))


def _histogram(summary: ScoreSummary) -> Histogram:
    counts = tuple(summary.distribution.values())
    if not summary.scored:
        return Histogram((), (), "")
    bounds = SCORE_RANGES.get(summary.type)
    if len(counts) <= MOST_LEVELS:
        labels = tuple(
            level_name(level, bounds) if bounds else short(level) for level in summary.distribution
        )
        joint = " " if bounds else ": "
        words = (f"{label}{joint}{n:,}" for label, n in zip(labels, counts, strict=True))
        return Histogram(counts, labels, ", ".join(words))
    floor, top = map(short, bounds or (summary.minimum or 0, summary.maximum or 0))
    bars = "".join("·▁▂▃▄▅▆▇█"[-(-8 * count // max(counts))] for count in counts)
    return Histogram(counts, (floor, *[""] * (len(counts) - 2), top), f"{floor} {bars} {top}")


def mean_cell(figure: Estimate, sign: str = "") -> Cell:
    return Cell(figure.spell(figure.mean, sign), "muted" if figure.mean is None else "strong")


def count_cell(count: int, tone: str = "bad") -> Cell:
    return Cell(f"{count:,}", tone if count else "muted")


def gauge(figure: Estimate, bounds: tuple[float, float]) -> Gauge | str:
    floor, top = bounds
    if figure.mean is None or figure.low is None or figure.high is None or top == floor:
        return ""
    mean, low, high = ((x - floor) / (top - floor) for x in (figure.mean, figure.low, figure.high))
    return Gauge(mean, low, high)


def count_columns(figures: list[Figures]) -> dict[str, list[Cell]]:
    """Make a table's column of errors, and one for each other count that is not all zeros."""
    columns = {"errors": [count_cell(each.errors) for each in figures]}
    for name, tone in (("machinery_errors", "warn"), ("unfinished", "warn"), ("skipped", "")):
        if any(counts := [getattr(each, name) for each in figures]):
            columns[name.replace("_", " ")] = [count_cell(count, tone) for count in counts]
    return columns


def bounds_column(figures: list[Figures]) -> dict[str, list[Cell]]:
    """Make the column that says what each mean could be with the rows that it leaves out."""

    def cell(each: Figures) -> Cell:
        if not each.left_out:
            return Cell("")
        return Cell(" to ".join(map(each.spell, each.bounds)) if each.bounds else "unknown", "warn")

    is_needed = any(each.left_out for each in figures)
    return {"over all rows": list(map(cell, figures))} if is_needed else {}


def table_of(columns: Mapping[str, Any], words: tuple[int, ...]) -> Table:
    """Make a table from its columns. `words` may count from the end."""
    header = [title.strip() for title in columns]
    rows = list(zip(*columns.values(), strict=True))
    return Table(header, rows, [place % len(header) for place in words])


def summary_blocks(scores: Mapping[str, ScoreSummary]) -> Iterator[Block]:
    if numeric := {name: each for name, each in scores.items() if each.type != "label"}:
        figures: list[Figures] = list(numeric.values())
        columns = {
            "score": [Cell(name, "strong") for name in numeric],
            "mean": list(map(mean_cell, figures)),
            "95% interval": [each.span() for each in figures],
            **bounds_column(figures),
            "scored": [f"{each.scored:,}" for each in figures],
            **count_columns(figures),
            "distribution": list(map(_histogram, numeric.values())),
        }
        yield table_of(columns, (0, -1))
        if "over all rows" in columns:
            yield Note(
                "A mean leaves out the rows with errors. “Over all rows” is the lowest and the "
                "highest that it could be with them."
            )
    for name, summary in scores.items():
        if summary.median is not None:
            ends = " to ".join(short(end or 0) for end in (summary.minimum, summary.maximum))
            yield Note(f"{name} runs from {ends}, with a median of {short(summary.median)}.")
        elif summary.type == "label":
            yield from _label_blocks(name, summary)


def _label_blocks(name: str, summary: ScoreSummary) -> Iterator[Block]:
    rows: list[TableRow] = [
        [
            label,
            f"{summary.distribution[label]:,}",
            Cell(percent(share.mean or 0), "strong"),
            f"{percent(share.low or 0)} to {percent(share.high or 0)}",
            gauge(share, (0, 1)),
        ]
        for label, share in summary.shares.items()
    ]
    if rows:
        yield Table([name, "rows", "share", "95% interval", ""], rows, words=(0, 4))
    counts = [f"{summary.scored:,} scored"]
    if more := len(summary.distribution) - len(rows):
        counts[0] += f", with {counted(more, 'rarer label')} not shown"
    if summary.skipped:
        counts.append(f"{summary.skipped:,} skipped")
    if summary.left_out:
        counts.append(f"{summary.left_out:,} left out for errors, which could have any label")
    yield Note(f"{name}: {'; '.join(counts)}.", "warning" if summary.left_out else "muted")
