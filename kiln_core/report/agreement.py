"""A score against labels: agreement, a confusion matrix or rank correlation, and the misses."""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import isfinite, nan
from typing import Any

import numpy as np

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.columns import Floats
from kiln_core.report.intervals import Estimate, estimate
from kiln_core.report.rows import RowList, score_badge
from kiln_core.report.sample import Sample, is_whole
from kiln_core.report.summary import level_name, mean_cell
from kiln_core.report.tally import Tally
from kiln_core.report.values import ReportError, require_columns, spelled
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRows
from kiln_core.store import SCORE_RANGES, score_key
from kiln_core.views.blocks import Block, Cell, Heading, Note, Table, TableRow

_WORDS = {
    **dict.fromkeys(["pass", "passed", "true", "yes", "correct"], 1.0),
    **dict.fromkeys(["fail", "failed", "false", "no", "incorrect"], 0.0),
    **dict.fromkeys(["", "na", "<na>", "n/a", "nan", "null"], nan),
    "critical": -1.0,
}
MAX_LEVELS = 11


def label_column(scores: list[str], labels: str | None, columns: list[str]) -> tuple[str, str]:
    """The one score and the one column that are meant. Kiln names a rating after its score."""
    if labels is not None:
        (labels,) = require_columns([labels], columns)
    named = [
        (score, column)
        for score in scores
        for column in (columns if labels is None else [labels])
        if score.rpartition(".")[2] in (score_key(column), "overall_rating" * (column == "rating"))
    ]
    if len(named) == 1:
        return named[0]
    if len(scores) > 1:
        raise ReportError(f"Say which score to check with score=, one of: {listed(scores)}.")
    if labels is None and "rating" not in columns:
        raise ReportError(f"Name the column of labels, one of: {listed(columns)}.")
    return scores[0], labels or "rating"


def _read(rows: ScoredRows, column: str, values: Mapping[Any, float | None]) -> tuple[Floats, bool]:
    """Each row's label as a number, and whether any was a word for passing or failing."""
    given = {spelled(k).strip().lower(): nan if v is None else v for k, v in values.items()}
    known = _WORDS | given
    labels, worded = array("d"), False
    for row in rows:
        written = spelled(row.input.get(column))
        text = written.strip().lower()
        if text in known:
            labels.append(known[text])
            worded = worded or (text not in given and isfinite(known[text]))
            continue
        try:
            labels.append(number := float(text))
        except ValueError:
            number = nan
        if not isfinite(number):
            raise ReportError(
                f"Row {row.row} has the label {listed([written])} in {column!r}, which is not a "
                "number, pass or fail. Say what each label is worth, as in "
                'values={"good": 1, "bad": 0, "unsure": None}.'
            )
    return np.asarray(labels), worded


def _scale(labels: Floats, bounds: tuple[float, float], worded: bool) -> tuple[float, float]:
    """The score's own range if the labels fit it, else another of Kiln's, else their own."""
    least, most = float(labels.min()), float(labels.max())
    for floor, top in (bounds, *SCORE_RANGES.values()):
        if floor <= least and most <= top and not (worded and top > 1):
            return floor, top
    return min(least, 0), max(most, 1)


def cohens_kappa(confusion: Mapping[tuple[float, float], int]) -> float | None:
    """Agreement beyond chance. It is undefined when both sides give one and the same answer."""
    total = sum(confusion.values())
    agreed = sum(count for (label, score), count in confusion.items() if label == score)
    chance = sum(
        first * second
        for (label, _), first in confusion.items()
        for (_, score), second in confusion.items()
        if label == score
    )
    return (agreed * total - chance) / (total**2 - chance) if chance < total**2 else None


class Agreement(Analysis):
    """`rate` and `kappa` need labels on the score's own levels; otherwise they are None.

    `confusion` counts rows by (label, nearest level of the score).
    """

    def __init__(
        self,
        rows: ScoredRows,
        tally: Tally,
        score: str,
        column: str,
        values: Mapping[Any, float | None],
    ) -> None:
        self.score, self.column = score, column
        self.title = f"{score} against {column}"
        self._score_column = rows.scores[score]
        self._scores = tally.scores[score].whole()
        self._labels, worded = _read(rows, column, values)
        numbers = np.flatnonzero(~np.isnan(self._scores + self._labels))
        self.compared, self.unlabelled = len(numbers), int(np.isnan(self._labels).sum())
        self.unscored = len(rows) - self.compared - self.unlabelled
        if not self.compared:
            raise ReportError(
                f"No row has both a score and a label in {column!r}: {self.unlabelled:,} have no "
                f"label, and {self.unscored:,} more were not scored. The columns are: "
                f"{listed(tally.columns)}."
            )
        scores, labels = self._scores[numbers], self._labels[numbers]
        floor, top = bounds = self._score_column.bounds
        least, most = self._label_bounds = _scale(labels, bounds, worded)
        self.rank_correlation = _rank_correlation(scores, labels)
        self._rounded = not is_whole(scores)
        levels = np.floor(scores + 0.5)
        self.confusion: dict[tuple[float, float], int] = {}
        if is_whole(labels) and len(np.unique(labels)) <= MAX_LEVELS:
            cells = Counter(zip(labels.data, levels.data, strict=True))
            self.confusion = dict(sorted(cells.items()))
        self.rate: Estimate | None = None
        self.kappa: float | None = None
        gaps = abs((scores - floor) / (top - floor) - (labels - least) / (most - least))
        differs = gaps > 0.5
        if self.confusion and self._label_bounds == bounds:
            differs = levels != labels
            self.rate = estimate(Sample.of([1.0 - differs], tally.tasks_of(numbers)), (0, 1))
            self.kappa = cohens_kappa(self.confusion)
        missed = numbers[differs][(-gaps[differs]).argsort(kind="stable")]
        self.disagreements = RowList(rows, missed, "Disagreements", self._remarks)

    def _remarks(self, number: int) -> tuple[Sequence[Cell], Sequence[Block]]:
        label = f"{self.column}: {level_name(self._labels[number], self._label_bounds)}"
        return [score_badge(self.score, self._scores[number], self._score_column), Cell(label)], []

    def facts(self) -> dict[str, Any]:
        names = "score", "column", "compared", "unlabelled", "unscored", "kappa", "rank_correlation"
        return {
            **{name: getattr(self, name) for name in names},
            "rate": vars(self.rate) if self.rate else None,
            "confusion": [
                {"label": label, "score": level, "rows": count}
                for (label, level), count in self.confusion.items()
            ],
            "disagreements": self.disagreements.facts(),
        }

    def blocks(self) -> Iterator[Block]:
        left_out = [(self.unlabelled, "without a label"), (self.unscored, "without a score")]
        asides = [f"{count:,} {why} left out" for count, why in left_out if count]
        yield Heading(self.title, "; ".join([counted(self.compared, "row"), *asides]))
        figures: list[TableRow] = []
        if self.rate:
            agreed = f"{self.compared - len(self.disagreements):,} of {self.compared:,}"
            about = Cell(f"{agreed}; 95% interval {self.rate.span()}", "muted")
            figures.append(["agreement", mean_cell(self.rate), about])
            figures.append(
                ["Cohen's kappa", _figure(self.kappa), Cell("0 is chance, 1 is perfect", "muted")]
            )
        if not self.rate or self._rounded or self._score_column.type != "pass_fail":
            about = Cell("Spearman's; 1 is the same order", "muted")
            figures.append(["rank correlation", _figure(self.rank_correlation), about])
        yield Table([], figures, words=(0, 2))
        if self.confusion:
            yield self._matrix()
            if self._rounded:
                yield Note("Fractional scores count as the nearest level, and halves go up.")
        if not self.rate:
            yield Note(
                "The labels do not use the score's levels, so a row disagrees when the two are "
                "more than half their ranges apart."
            )
        if self.disagreements:
            yield from self.disagreements.blocks()

    def _matrix(self) -> Table:
        bounds = self._score_column.bounds
        levels = range(int(bounds[0]), int(bounds[1]) + 1)
        labels = sorted({label for label, _ in self.confusion} | set(levels if self.rate else ()))
        rows: list[TableRow] = []
        for label in labels:
            counts = [self.confusion.get((label, level), 0) for level in levels]
            cells = [
                Cell(f"{count:,}", self._tone(label, level), (count / sum(counts)) ** 0.5)
                if count
                else Cell("0", "muted", 0)
                for level, count in zip(levels, counts, strict=True)
            ]
            rows.append([f"labelled {level_name(label, self._label_bounds)}", *cells])
        return Table(["", *(f"scored {level_name(level, bounds)}" for level in levels)], rows)

    def _tone(self, label: float, level: float) -> str:
        return "accent" if not self.rate else "good" if label == level else "bad"


def _rank_correlation(scores: Floats, labels: Floats) -> float | None:
    """Spearman's. Ranking each distinct value once takes far less memory than ranking each row."""
    ranks = []
    for values in (scores, labels):
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < 2:
            return None
        ranks.append((counts.cumsum() - counts / 2)[distinct.searchsorted(values)])
    return float(np.corrcoef(*ranks)[0, 1])


def _figure(value: float | None) -> Cell:
    return Cell("undefined", "muted") if value is None else Cell(f"{value:.3f}", "strong")
