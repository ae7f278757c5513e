"""Break scores down by the values of one or more columns."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from kiln_core.base.words import counted, percent
from kiln_core.report.analysis import Analysis
from kiln_core.report.arrays import Integers, batches, cells, texts
from kiln_core.report.cell_values import ReportError, plain, spelled
from kiln_core.report.intervals import Estimate, estimates
from kiln_core.report.repeats import PASS_MARKS, Passes, attempts, passes, usual_attempts
from kiln_core.report.rows import RowList
from kiln_core.report.sample import Sample
from kiln_core.report.summary import (
    Figures,
    bounds_column,
    count_columns,
    figures_of,
    gauge,
    label_counts,
    mean_cell,
    missing_rows,
    table_of,
)
from kiln_core.report.tally import Tally
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRow, ScoredRows
from kiln_core.views.blocks import Block, Heading, Note, Table

if TYPE_CHECKING:
    import pandas as pd

MAX_GROUPS = 100_000
GROUPS_SHOWN = 30
LABELS_SHOWN = 6
_SCALARS = {str, int, float, bool, type(None)}


@dataclass
class Group:
    """The rows that share some values.

    `passes` holds the scores whose tasks were repeated within groups, at `Groups.k`.
    """

    values: tuple[str, ...]
    rows: RowList = field(repr=False)
    scores: dict[str, Figures] = field(default_factory=dict)
    passes: dict[str, Passes] = field(default_factory=dict)


def _choices(value: Any) -> list[str]:
    """List the groups of a cell. A list, such as a run's tags, is in the group of each item."""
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


def gather(rows: ScoredRows, columns: Sequence[str]) -> dict[tuple[str, ...], array[int]]:
    """Return the rows of each group. A score's name stands for it where no column has that name."""
    has_scores = not rows.scores.keys().isdisjoint(columns)
    members: defaultdict[tuple[str, ...], array[int]] = defaultdict(lambda: array("I"))
    for batch in batches(rows):
        if has_scores:
            batch = [replace(row, input=row.scores | row.input) for row in batch]
        for key, row in _memberships(batch, columns):
            members[key].append(row.row)
        if len(members) > MAX_GROUPS:
            raise ReportError(
                f"{listed(columns)} makes more than {MAX_GROUPS:,} groups. Choose a "
                "column with fewer values, or group report.to_pandas()."
            )
    return members


class Groups(Analysis):
    """Figures by group, as in `groups["small"].scores["exact"].mean`.

    With several columns the key is a tuple.
    """

    def __init__(self, rows: ScoredRows, tally: Tally, columns: Sequence[str]) -> None:
        self.title, self.columns, self._rows = f"By {', '.join(columns)}", tuple(columns), rows
        members = gather(rows, columns)
        groups = [Group(key, RowList(rows, own, ", ".join(key))) for key, own in members.items()]
        self._groups = {group.values: group for group in groups}
        self.k: dict[str, int] = {}
        numbers = np.concatenate([array("I"), *members.values()])
        owners = np.arange(len(groups), dtype=np.uint32).repeat([len(g.rows) for g in groups])
        for name in rows.scores:
            self._add_score(name, tally, numbers, owners)

    def _add_score(self, name: str, tally: Tally, numbers: Integers, owners: Integers) -> None:
        """Work out one score's figures. `owners` has the group of each row in `numbers`."""
        column, values = self._rows.scores[name], tally.scores[name].whole()[numbers]
        sample = Sample.of([values], tally.tasks_of(numbers), owners)
        found = {} if column.is_label else estimates(sample, column.bounds)
        missing = {
            kind: np.bincount(owners, flags[numbers])
            for kind, flags in missing_rows(tally, name).items()
        }
        end, known = 0, list(tally.labels.get(name, ()))
        for index, group in enumerate(self):
            counts = {kind: int(each[index]) for kind, each in missing.items()}
            fields = figures_of(found.get(index, Estimate()), counts, column)
            start, end = end, end + len(group.rows)
            if column.is_label:
                labels = label_counts(values[start:end], known)
                fields |= {"distribution": labels, "scored": sum(labels.values())}
            group.scores[name] = Figures(**fields)
        if tally.repeated and column.has_range:
            tried = attempts(sample, PASS_MARKS[column.type])
            if (k := usual_attempts(tried)) > 1:
                self.k[name], passed = k, passes(tried, k)
                for index, group in enumerate(self):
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
        """Return a frame with a line for each group and score, indexed by them."""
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
        for name, column in self._rows.scores.items():
            if not column.is_label:
                yield self._means(name, most)
            elif name not in self.columns:
                yield self._shares(name, most)
        if len(self) > most:
            yield Note(f"These are the lowest {most}; to_pandas() has every group.")

    def _first_columns(self, groups: list[Group], name: str) -> dict[str, Any]:
        """Make each table's first columns. A leading space keeps a user's title apart from ours."""
        return {
            **{
                f" {title}": [group.values[place] or "(blank)" for group in groups]
                for place, title in enumerate(self.columns)
            },
            "rows": [f"{len(group.rows):,}" for group in groups],
            "share": [percent(len(group.rows) / len(self._rows)) for group in groups],
            **count_columns([group.scores[name] for group in groups]),
        }

    def _means(self, name: str, most: int) -> Table:
        def rank(group: Group) -> tuple[bool, float]:
            return (mean := group.scores[name].mean) is None, mean or 0

        groups, column = sorted(self, key=rank)[:most], self._rows.scores[name]
        figures = [group.scores[name] for group in groups]
        ends = [end for each in figures for end in (each.low, each.high) if end is not None]
        track = column.bounds if column.has_range or not ends else (min(ends), max(ends))
        columns = self._first_columns(groups, name) | {
            f"{name} ": list(map(mean_cell, figures)),
            "95% interval": [each.span() for each in figures],
            **bounds_column(figures),
            "": [gauge(each, track) for each in figures],
        }
        words = (*range(len(self.columns)), len(columns) - 1)
        if k := self.k.get(name):
            for place, title in enumerate([f"pass@{k}", f"pass^{k}"]):
                columns[title] = [group.passes[name].cells()[place] for group in groups]
        return table_of(columns, words)

    def _shares(self, name: str, most: int) -> Table:
        groups, totals = list(islice(self, most)), Counter[str]()
        figures = [group.scores[name] for group in groups]
        for each in figures:
            totals.update(each.distribution)
        columns = self._first_columns(groups, name)
        for label, _ in totals.most_common(LABELS_SHOWN):
            columns[f"{name}: {label}"] = [
                percent(each.distribution.get(label, 0) / each.scored) if each.scored else "–"
                for each in figures
            ]
        return table_of(columns, tuple(range(len(self.columns))))
