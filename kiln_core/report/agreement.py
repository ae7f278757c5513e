"""Check a score against labels: agreement, precision and recall, a cross table and the misses."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.arrays import Floats
from kiln_core.report.cell_values import ReportError
from kiln_core.report.intervals import Estimate, estimate
from kiln_core.report.label_values import (
    GivenLabels,
    as_categories,
    as_numbers,
    first_spellings,
    written_labels,
)
from kiln_core.report.repeats import PASS_MARKS
from kiln_core.report.rows import RowList, score_badge
from kiln_core.report.sample import Sample, is_whole
from kiln_core.report.summary import level_name, mean_cell
from kiln_core.report.tally import Flags, Tally
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRows
from kiln_core.store import SCORE_RANGES
from kiln_core.views.blocks import Block, Cell, Heading, Note, Table, TableRow

MAX_LEVELS = 11
#: How far a `number` may be from its label, as a share of the label, and still agree.
CLOSE_ENOUGH = 1e-6


class NothingToCompare(ReportError):
    """No row has both a score and a label."""


class Retrieval(NamedTuple):
    """How well a score finds the rows of one class. Either figure is None if it has no rows."""

    #: The share of the rows scored so that are labelled so.
    precision: float | None
    #: The share of the rows labelled so that are scored so.
    recall: float | None

    @classmethod
    def of(cls, scored: Flags, labelled: Flags) -> "Retrieval":
        both = int((scored & labelled).sum())
        precision, recall = (both / int(x.sum()) if x.any() else None for x in (scored, labelled))
        return cls(precision, recall)


def _scale(labels: Floats, bounds: tuple[float, float], worded: bool) -> tuple[float, float]:
    """Return the score's own range if the labels fit it, else another of Kiln's, else their own."""
    least, most = float(labels.min()), float(labels.max())
    for floor, top in (bounds, *SCORE_RANGES.values()):
        if floor <= least and most <= top and not (worded and top > 1):
            return floor, top
    return min(least, 0), max(most, 1)


def cohens_kappa(confusion: Mapping[tuple[Any, Any], int]) -> float | None:
    """Return the agreement beyond chance, or None if both sides give one and the same answer."""
    labelled, scored = Counter[Any](), Counter[Any]()
    for (label, score), count in confusion.items():
        labelled[label] += count
        scored[score] += count
    total = labelled.total()
    agreed = sum(count for (label, score), count in confusion.items() if label == score)
    chance = sum(count * scored[label] for label, count in labelled.items())
    return (agreed * total - chance) / (total**2 - chance) if chance < total**2 else None


class Agreement(Analysis):
    """A comparison of one score with labels.

    `rate`, `kappa`, `precision`, `recall` and `classes` need labels on the score's own levels.
    `confusion` counts rows by (label, nearest level of the score).
    """

    def __init__(
        self,
        rows: ScoredRows,
        tally: Tally,
        score: str,
        given: GivenLabels,
        values: Mapping[Any, Any],
    ) -> None:
        self.score, self.column = score, given if isinstance(given, str) else "labels"
        self.title = f"{score} against {self.column}"
        self._type, self._scores = rows.scores[score], tally.scores[score].whole()
        written, worded = written_labels(rows, given), False
        self._names = list(tally.labels.get(score, ()))
        if self._type.is_label:
            self._labels, self._names = as_categories(written, len(rows), values, self._names)
        else:
            self._labels, worded = as_numbers(written, len(rows), values, self.column)
        numbers = np.flatnonzero(~np.isnan(self._scores + self._labels))
        self.compared, self.unlabelled = len(numbers), int(np.isnan(self._labels).sum())
        self.unscored = len(rows) - self.compared - self.unlabelled
        if not self.compared:
            raise NothingToCompare(
                f"No row has both a score and a label in {self.column!r}: {self.unlabelled:,} "
                f"have no label, and {self.unscored:,} more were not scored. The columns are: "
                f"{listed(tally.columns)}."
            )
        self.rate: Estimate | None = None
        self.kappa: float | None = None
        self.rank_correlation: float | None = None
        self.confusion: dict[tuple[Any, Any], int] = {}
        #: Precision and recall for "pass" and "fail", or for each of a label's values.
        self.classes: dict[str, Retrieval] = {}
        self._label_bounds, self._rounded = self._type.bounds, False
        scores, labels = self._scores[numbers], self._labels[numbers]
        if self._type.is_label:
            differs, gaps = self._compare_categories(scores, labels)
        elif self._type.has_range:
            differs, gaps = self._compare_marks(scores, labels, worded)
        else:
            differs, gaps = self._compare_numbers(scores, labels, worded)
        if self.classes:
            self.rate = estimate(
                Sample.of([np.where(differs, 0.0, 1.0)], tally.tasks_of(numbers)), (0, 1)
            )
            self.kappa = cohens_kappa(self.confusion)
        #: The precision and the recall of passes. A label has them only by class.
        passes = None if self._type.is_label else self.classes.get("pass")
        self.precision, self.recall = passes or Retrieval(None, None)
        missed = numbers[differs][(-gaps[differs]).argsort(kind="stable")]
        self.disagreements = RowList(rows, missed, "Disagreements", self._remarks)

    # Each of these three returns which rows disagree, and by how much.

    def _compare_marks(self, scores: Floats, labels: Floats, worded: bool) -> tuple[Flags, Floats]:
        floor, top = bounds = self._type.bounds
        least, most = self._label_bounds = _scale(labels, bounds, worded)
        self.rank_correlation = _rank_correlation(scores, labels)
        self._rounded, levels = not is_whole(scores), np.floor(scores + 0.5)
        if is_whole(labels) and len(np.unique(labels)) <= MAX_LEVELS:
            cells = Counter(zip(labels.data, levels.data, strict=True))
            self.confusion = dict(sorted(cells.items()))
        gaps = abs((scores - floor) / (top - floor) - (labels - least) / (most - least))
        if not self.confusion or self._label_bounds != bounds:
            return gaps > 0.5, gaps
        passed, right = (side >= PASS_MARKS[self._type.type] for side in (levels, labels))
        self.classes = {"pass": Retrieval.of(passed, right), "fail": Retrieval.of(~passed, ~right)}
        return levels != labels, gaps

    def _compare_categories(self, scores: Floats, labels: Floats) -> tuple[Flags, Floats]:
        scores = np.array(first_spellings(self._names), float)[scores.astype(int)]
        names, cells = self._names, Counter(zip(labels.data, scores.data, strict=True))
        self.confusion = {(names[int(a)], names[int(b)]): n for (a, b), n in sorted(cells.items())}
        commonest = Counter(labels.data) + Counter(scores.data)
        self.classes = {
            names[int(code)]: Retrieval.of(scores == code, labels == code)
            for code, _ in commonest.most_common(MAX_LEVELS)
        }
        return scores != labels, np.zeros(len(scores))

    def _compare_numbers(
        self, scores: Floats, labels: Floats, worded: bool
    ) -> tuple[Flags, Floats]:
        self.rank_correlation, gaps = _rank_correlation(scores, labels), abs(scores - labels)
        return (gaps > CLOSE_ENOUGH * abs(labels)) & (not worded), gaps

    def _name(self, value: float, bounds: tuple[float, float]) -> str:
        return self._names[int(value)] if self._type.is_label else level_name(value, bounds)

    def _remarks(self, number: int) -> tuple[Sequence[Cell], Sequence[Block]]:
        label = f"{self.column}: {self._name(self._labels[number], self._label_bounds)}"
        value = float(self._scores[number])
        score = self._names[int(value)] if self._type.is_label else value
        return [score_badge(self.score, score, self._type), Cell(label)], []

    def facts(self) -> dict[str, Any]:
        names = "score", "column", "compared", "unlabelled", "unscored", "kappa", "rank_correlation"
        return {
            **{name: getattr(self, name) for name in (*names, "precision", "recall")},
            "rate": vars(self.rate) if self.rate else None,
            "classes": {name: each._asdict() for name, each in self.classes.items()},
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
        yield from self.tables()
        if self.confusion and self._rounded:
            yield Note("Fractional scores count as the nearest level, and halves go up.")
        if self._type.has_range and not self.rate:
            yield Note(
                "The labels do not use the score's levels, so a row disagrees when the two are "
                "more than half their ranges apart."
            )
        if self.disagreements:
            yield from self.disagreements.blocks()

    def tables(self) -> Iterator[Table]:
        """Yield the figures, the precision and recall of each class, and the cross table."""
        figures: list[TableRow] = []
        if self.rate:
            agreed = f"{self.compared - len(self.disagreements):,} of {self.compared:,}"
            about = Cell(f"{agreed}; 95% interval {self.rate.span()}", "muted")
            figures.append(["agreement", mean_cell(self.rate), about])
            figures.append(
                ["Cohen's kappa", _figure(self.kappa), Cell("0 is chance, 1 is perfect", "muted")]
            )
        is_binary = self.rate and not self._rounded and self._type.type == "pass_fail"
        if not (is_binary or self._type.is_label):
            about = Cell("Spearman's; 1 is the same order", "muted")
            figures.append(["rank correlation", _figure(self.rank_correlation), about])
        yield Table([], figures, words=(0, 2))
        if self.classes:
            lines: list[TableRow] = [[n, *map(_figure, each)] for n, each in self.classes.items()]
            yield Table(["finding", "precision", "recall"], lines)
        if self.confusion:
            yield self._matrix()

    def _matrix(self) -> Table:
        bounds = self._type.bounds
        levels: dict[Any, str]
        if self._type.is_label:
            labels = levels = {name: name for name in self.classes}
        else:
            levels = {n: level_name(n, bounds) for n in range(int(bounds[0]), int(bounds[1]) + 1)}
            present = {label for label, _ in self.confusion} | set(levels if self.rate else ())
            labels = {label: level_name(label, self._label_bounds) for label in sorted(present)}
        rows: list[TableRow] = []
        for label, name in labels.items():
            counts = [self.confusion.get((label, level), 0) for level in levels]
            cells = [
                Cell(f"{count:,}", self._tone(label, level), (count / sum(counts)) ** 0.5)
                if count
                else Cell("0", "muted", 0)
                for level, count in zip(levels, counts, strict=True)
            ]
            rows.append([f"labelled {name}", *cells])
        return Table(["", *(f"scored {name}" for name in levels.values())], rows)

    def _tone(self, label: object, level: object) -> str:
        return "accent" if not self.rate else "good" if label == level else "bad"


def _rank_correlation(scores: Floats, labels: Floats) -> float | None:
    """Return Spearman's correlation. It ranks each distinct value once, which spares memory."""
    ranks = []
    for values in (scores, labels):
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < 2:
            return None
        ranks.append((counts.cumsum() - counts / 2)[distinct.searchsorted(values)])
    return float(np.corrcoef(*ranks)[0, 1])


def _figure(value: float | None) -> Cell:
    return Cell("undefined", "muted") if value is None else Cell(f"{value:.3f}", "strong")
