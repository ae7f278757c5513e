"""Scores by the values of one or more columns."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from kiln_core.base.words import counted, percent
from kiln_core.report.analysis import Analysis
from kiln_core.report.columns import batches, cells, texts
from kiln_core.report.intervals import Estimate, estimates
from kiln_core.report.repeats import PASS_MARKS, Passes, attempts, passes, usual_attempts
from kiln_core.report.rows import RowList
from kiln_core.report.sample import Sample
from kiln_core.report.summary import Figures, count_cell, mean_cell
from kiln_core.report.tally import Tally
from kiln_core.report.values import ReportError, plain, spelled
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRow, ScoredRows
from kiln_core.views.blocks import Block, Gauge, Heading, Note, Table, TableRow

if TYPE_CHECKING:
    import pandas as pd

MAX_GROUPS = 100_000
GROUPS_SHOWN = 30
_SCALARS = {str, int, float, bool, type(None)}


@dataclass
class Group:
    """`passes` holds the scores whose tasks were repeated within groups, at `Groups.k`."""

    values: tuple[str, ...]
    rows: RowList = field(repr=False)
    scores: dict[str, Figures] = field(default_factory=dict)
    passes: dict[str, Passes] = field(default_factory=dict)


def gauge(figure: Estimate, bounds: tuple[float, float]) -> Gauge | str:
    floor, top = bounds
    points = [figure.mean, figure.low, figure.high]
    shares = [(point - floor) / (top - floor) for point in points if point is not None]
    return Gauge(shares[0], shares[1], shares[2]) if shares else ""


def _choices(value: Any) -> list[str]:
    """A list, such as a run's tags, puts its row in the group of each item."""
    items = stored if isinstance(stored := plain(value), list) else [value]
    return list(dict.fromkeys(map(spelled, items))) or [""]


def _memberships(
    rows: list[ScoredRow], columns: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], ScoredRow]]:
    if all(_SCALARS.issuperset(map(type, cells(rows, column))) for column in columns):
        return zip(texts(rows, columns), rows, strict=True)
    return (
        (key, row)
        for row in rows
        for key in product(*(_choices(row.input.get(column)) for column in columns))
    )


def _gather(rows: ScoredRows, columns: Sequence[str]) -> dict[tuple[str, ...], array[int]]:
    members: defaultdict[tuple[str, ...], array[int]] = defaultdict(lambda: array("I"))
    for batch in batches(rows):
        for key, row in _memberships(batch, columns):
            members[key].append(row.row)
        if len(members) > MAX_GROUPS:
            raise ReportError(
                f"{listed(columns)} makes more than {MAX_GROUPS:,} groups. Choose a "
                "column with fewer values, or group report.to_pandas()."
            )
    return members


class Groups(Analysis):
    """`groups["small"].scores["exact"].mean`. With several columns the key is a tuple."""

    def __init__(self, rows: ScoredRows, tally: Tally, columns: Sequence[str]) -> None:
        self.title, self.columns, self._rows = f"By {', '.join(columns)}", tuple(columns), rows
        members = _gather(rows, columns)
        groups = [Group(key, RowList(rows, own, ", ".join(key))) for key, own in members.items()]
        self._groups = {group.values: group for group in groups}
        self.k: dict[str, int] = {}
        numbers = np.concatenate(list(members.values()))
        owners = np.arange(len(groups), dtype=np.uint32).repeat([len(g.rows) for g in groups])
        for name, column in rows.scores.items():
            values = tally.scores[name].whole()[numbers]
            sample = Sample.of([values], tally.tasks_of(numbers), owners)
            found = estimates(sample, column.bounds)
            errors, machinery = (
                np.bincount(owners, tally.failed(column.source, ours=ours)[numbers])
                for ours in (False, True)
            )
            for index, group in enumerate(groups):
                group.scores[name] = Figures(
                    **vars(found.get(index, Estimate())),
                    errors=int(errors[index]),
                    machinery_errors=int(machinery[index]),
                )
            if not tally.repeated:
                continue
            counts = attempts(sample, PASS_MARKS[column.type])
            if (k := usual_attempts(counts)) > 1:
                self.k[name], passed = k, passes(counts, k)
                for index, group in enumerate(groups):
                    group.passes[name] = passed.get(index, Passes())

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def __getitem__(self, key: object) -> Group:
        values = tuple(map(spelled, key if isinstance(key, tuple) else (key,)))
        if values not in self._groups:
            found = listed(", ".join(values) for values in self._groups)
            raise ReportError(f"There is no group {key!r}. The groups are: {found}.")
        return self._groups[values]

    def _records(self) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
        for group in self:
            for name, figure in group.scores.items():
                record = {"rows": len(group.rows), **vars(figure)}
                if name in group.passes:
                    record |= {"k": self.k[name], **vars(group.passes[name])}
                yield (*group.values, name), record

    def to_pandas(self) -> pd.DataFrame:
        """A line for each group and score, indexed by them."""
        import pandas as pd

        records = dict(self._records())
        index = pd.MultiIndex.from_tuples(list(records), names=[*self.columns, "score"])
        return pd.DataFrame(list(records.values()), index=index)

    def facts(self) -> dict[str, Any]:
        groups = [
            {"group": key[:-1], "score": key[-1], **record} for key, record in self._records()
        ]
        return {"by": self.columns, "groups": groups}

    def blocks(self, most: int = GROUPS_SHOWN) -> Iterator[Block]:
        yield Heading(self.title, f"{counted(len(self), 'group')}, lowest mean first")
        for name in self._rows.scores:
            ours = any(group.scores[name].machinery_errors for group in self)
            header = [*self.columns, "rows", "share", "errors", *["machinery errors"] * ours]
            header += [name, "95% interval", ""]
            words = [*range(len(self.columns)), len(header) - 1]
            if name in self.k:
                header += [f"pass@{self.k[name]}", f"pass^{self.k[name]}"]
            means = {group.values: group.scores[name].mean for group in self}
            ranked = sorted(means, key=lambda key: (means[key] is None, means[key] or 0))
            rows = [self._line(key, name, ours) for key in ranked[:most]]
            yield Table(header, rows, words)
        if len(self) > most:
            yield Note(f"These are the lowest {most}; to_pandas() has every group.")

    def _line(self, key: tuple[str, ...], name: str, ours: bool) -> TableRow:
        group = self._groups[key]
        figure = group.scores[name]
        return [
            *(value or "(blank)" for value in key),
            f"{len(group.rows):,}",
            percent(len(group.rows) / len(self._rows)),
            count_cell(figure.errors),
            *[count_cell(figure.machinery_errors, "warn")] * ours,
            mean_cell(figure),
            figure.span(),
            gauge(figure, self._rows.scores[name].bounds),
            *(group.passes[name].cells() if name in self.k else ()),
        ]
