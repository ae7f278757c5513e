"""Each score's mean, interval, counts and distribution."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from kiln_core.report.intervals import Estimate, estimate
from kiln_core.report.sample import Sample
from kiln_core.report.tally import Tally
from kiln_core.rows.results import ScoreColumn
from kiln_core.store import SCORE_RANGES
from kiln_core.views.blocks import Block, Cell, Histogram, Table, TableRow

BINS = 20
_LEVEL_NAMES = {-1.0: "critical", 0.0: "fail", 1.0: "pass"}


@dataclass(frozen=True)
class Figures(Estimate):
    """`errors` are the rows that the author's code or data failed, `machinery_errors` ours."""

    errors: int = 0
    machinery_errors: int = 0


@dataclass(frozen=True)
class ScoreSummary(Figures):
    type: str = ""
    #: Rows at each level, or in each twentieth of the range (by its lower edge) for fractions.
    distribution: dict[float, int] = field(default_factory=dict)


def level_name(level: float, bounds: tuple[float, float]) -> str:
    if bounds == SCORE_RANGES["five_star"]:
        return f"{level:g}★"
    names = _LEVEL_NAMES if bounds in SCORE_RANGES.values() else {}
    return names.get(level, f"{level:g}")


def _distribution(sample: Sample, bounds: tuple[float, float]) -> dict[float, int]:
    floor, top = bounds
    step, bins = (1, int(top - floor) + 1) if sample.is_whole else ((top - floor) / BINS, BINS)
    edges = (floor + step * np.arange(bins)).round(6).tolist()
    counts = np.sum([np.histogram(values, [*edges, np.inf])[0] for values, _ in sample], axis=0)
    return dict(zip(edges, counts.tolist(), strict=True))


def summarise(tally: Tally, name: str, column: ScoreColumn) -> ScoreSummary:
    sample = tally.sample(name)
    return ScoreSummary(
        **vars(estimate(sample, column.bounds)),
        type=column.type,
        errors=int(tally.failed(column.source, ours=False).sum()),
        machinery_errors=int(tally.failed(column.source, ours=True).sum()),
        distribution=_distribution(sample, column.bounds),
    )


def _histogram(summary: ScoreSummary) -> Histogram:
    counts, bounds = tuple(summary.distribution.values()), SCORE_RANGES[summary.type]
    if not summary.scored:
        return Histogram((), (), "")
    if len(counts) < BINS:
        labels = tuple(level_name(level, bounds) for level in summary.distribution)
        words = (f"{label} {count:,}" for label, count in zip(labels, counts, strict=True))
        return Histogram(counts, labels, ", ".join(words))
    floor, top = (f"{bound:g}" for bound in bounds)
    bars = "".join("·▁▂▃▄▅▆▇█"[-(-8 * count // max(counts))] for count in counts)
    return Histogram(counts, (floor, *[""] * (BINS - 2), top), f"{floor} {bars} {top}")


def mean_cell(figure: Estimate, sign: str = "") -> Cell:
    return Cell(figure.spell(figure.mean, sign), "muted" if figure.mean is None else "strong")


def count_cell(count: int, tone: str = "bad") -> Cell:
    return Cell(f"{count:,}", tone if count else "muted")


def summary_blocks(scores: Mapping[str, ScoreSummary]) -> Iterator[Block]:
    ours = any(summary.machinery_errors for summary in scores.values())
    header = ["score", "mean", "95% interval", "scored", "errors"]
    header += ["machinery errors"] * ours + ["distribution"]
    rows: list[TableRow] = [
        [
            Cell(name, "strong"),
            mean_cell(summary),
            summary.span(),
            f"{summary.scored:,}",
            count_cell(summary.errors),
            *[count_cell(summary.machinery_errors, "warn")] * ours,
            _histogram(summary),
        ]
        for name, summary in scores.items()
    ]
    if rows:
        yield Table(header, rows, words=(0, len(header) - 1))
