"""Read the labels that a score is checked against: from a column, a list or a dict."""

from collections.abc import Iterable, Iterator, Mapping
from math import isfinite, nan
from numbers import Integral
from typing import Any

import numpy as np

from kiln_core.report.arrays import Floats
from kiln_core.report.cell_values import ReportError, require_columns, spelled
from kiln_core.rows.arguments import is_empty
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRows
from kiln_core.store import score_key

#: A column's name, a label for each row in order, or labels by row number.
GivenLabels = str | Mapping[int, Any] | Iterable[Any]

_WORDS = {
    **dict.fromkeys(["pass", "passed", "true", "yes", "correct"], 1.0),
    **dict.fromkeys(["fail", "failed", "false", "no", "incorrect"], 0.0),
    **dict.fromkeys(["", "na", "<na>", "n/a", "nan", "null"], nan),
    "critical": -1.0,
}


def label_column(scores: list[str], labels: str | None, columns: list[str]) -> tuple[str, str]:
    """Find the one score and the one column that are meant. Kiln names a rating after its score."""
    if labels is not None:
        (labels,) = require_columns([labels], columns)
    named = [
        (score, column)
        for score in scores
        for column in (columns if labels is None else [labels])
        if _is_named_after(column, score.rpartition(".")[2])
    ]
    if len(named) == 1:
        return named[0]
    score = only_score(scores)
    if labels is None and "rating" not in columns:
        raise ReportError(
            f"Name the column of labels, one of: {listed(columns)}. Or give labels by row number, "
            'as in {3: "pass"}, or label rows in report.review().'
        )
    return score, labels or "rating"


def _is_named_after(column: str, key: str) -> bool:
    return key == score_key(column) or (key, column) == ("overall_rating", "rating")


def only_score(scores: list[str]) -> str:
    if len(scores) != 1:
        raise ReportError(f"Say which score to check with score=, one of: {listed(scores)}.")
    return scores[0]


def written_labels(rows: ScoredRows, given: GivenLabels) -> Iterator[tuple[int, str]]:
    """Yield the number and the label, as text, of each row that may have one."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(given, str):
        pairs = ((row.row, row.input.get(given)) for row in rows)
    elif hasattr(given, "items"):  # A dict, or a pandas Series, which goes by its index.
        pairs = given.items()
    elif not isinstance(given, Iterable):
        raise ReportError(f"Labels are a column's name, a list or a dict, not {given!r}.")
    elif len(labels := list(given)) != len(rows):
        raise ReportError(
            f"There are {len(labels):,} labels for {len(rows):,} rows. Give one for each row, "
            'with None for no label, or give them by row number, as in {3: "pass"}.'
        )
    else:
        pairs = enumerate(labels)
    count = len(rows)
    for number, label in pairs:
        if (
            not (type(number) is int or isinstance(number, Integral))
            or not 0 <= int(number) < count
        ):
            raise ReportError(f"There is no row {number!r}: the {count:,} rows count from 0.")
        yield (
            int(number),
            label if type(label) is str else "" if is_empty(label) else spelled(label),
        )


def as_numbers(
    written: Iterable[tuple[int, str]], count: int, values: Mapping[Any, Any], place: str
) -> tuple[Floats, bool]:
    """Return each row's label as a number, and whether any was a word for passing or failing."""
    given = {_folded(spelled(k)): nan if v is None else v for k, v in values.items()}
    known = _WORDS | given
    labels, worded = np.full(count, nan), False
    for row, label in written:
        if (text := _folded(label)) in known:
            labels[row] = known[text]
            worded = worded or (text not in given and isfinite(known[text]))
            continue
        try:
            labels[row] = number = float(text)
        except ValueError:
            number = nan
        if not isfinite(number):
            raise ReportError(
                f"Row {row} has the label {listed([label])} in {place!r}, which is not a "
                "number, pass or fail. Say what each label is worth, as in "
                'values={"good": 1, "bad": 0, "unsure": None}.'
            )
    return labels, worded


def as_categories(
    written: Iterable[tuple[int, str]], count: int, values: Mapping[Any, Any], known: list[str]
) -> tuple[Floats, list[str]]:
    """Number each row's label by its place in `known`, whatever its case. Add any that are new."""
    renamed = {_folded(spelled(old)): spelled(new) for old, new in values.items()}
    places = dict(zip(map(_folded, known), first_spellings(known), strict=True))
    labels, names = np.full(count, nan), list(known)
    for row, label in written:
        if label := renamed.get(_folded(label), label).strip():
            if _folded(label) not in places:
                places[_folded(label)] = len(names)
                names.append(label)
            labels[row] = places[_folded(label)]
    return labels, names


def first_spellings(names: list[str]) -> list[int]:
    """Return, for each name, the place of the first that differs from it at most in case."""
    places: dict[str, int] = {}
    return [places.setdefault(_folded(name), place) for place, name in enumerate(names)]


def _folded(text: str) -> str:
    return text.strip().casefold()
