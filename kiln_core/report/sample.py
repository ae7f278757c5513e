"""Scores with the task and the group of each, in the form that the statistics take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kiln_core.report.arrays import Floats, Integers, distinct, places

Term = Callable[[Floats, Integers], ArrayLike]


@dataclass(frozen=True)
class Sample:
    """Scores in units. A unit is one task's attempts in one group, or a group with no repeats."""

    #: The rows' values, in slices. NaN is a row that was not scored, and counts nowhere.
    slices: Iterable[Floats]
    #: Each row's unit, or None if there is only one.
    units: Integers | None
    #: Each unit's group.
    owners: Integers

    @classmethod
    def of(
        cls, slices: Iterable[Floats], tasks: Integers | None, groups: Integers | None = None
    ) -> Sample:
        """Make a sample. `tasks` and `groups` give each row's own, numbered from 0."""
        task_count = 1 if tasks is None else int(tasks.max(initial=0)) + 1
        if groups is None:
            return cls(slices, tasks, np.zeros(task_count, np.intp))
        codes = groups.astype(np.int64) * task_count + (0 if tasks is None else tasks)
        present = distinct(codes)
        return cls(slices, places(codes, present), present // task_count)

    def __iter__(self) -> Iterator[tuple[Floats, Integers]]:
        """Yield the values of the scored rows and their units, a slice at a time."""
        end = 0
        for values in self.slices:
            start, end, scored = end, end + len(values), ~np.isnan(values)
            units = np.zeros(len(values), np.intp) if self.units is None else self.units[start:end]
            yield values[scored], units[scored]

    def by_unit(self, term: Term) -> Floats:
        """Return each unit's sum of `term(values, groups)`."""
        sums = np.zeros(len(self.owners))
        for values, units in self:
            np.add.at(sums, units, np.asarray(term(values, self.owners[units]), float))
        return sums

    def by_group(self, term: Term) -> Floats:
        """Return each group's sum. It adds in row order, since tasks are renumbered each run."""
        sums = np.zeros(self.owners.max(initial=0) + 1)
        for values, units in self:
            groups = self.owners[units]
            np.add.at(sums, groups, np.asarray(term(values, groups), float))
        return sums

    @cached_property
    def sizes(self) -> Floats:
        """How many scored rows each unit has."""
        return self.by_unit(lambda values, groups: 1)

    @cached_property
    def is_whole(self) -> bool:
        return all(is_whole(values) for values, _ in self)


def is_whole(values: Floats) -> bool:
    return bool((values == values.round()).all())
