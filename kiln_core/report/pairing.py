"""Pair the rows of two reports by their content, and never by their position."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from kiln_core.report.arrays import Integers, batches, distinct, keys, places
from kiln_core.report.cell_values import ReportError
from kiln_core.report.tally import Tally
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRows

WHOLE_INPUT = "their whole input"


class ComparedReport(Protocol):
    """The part of a report that a comparison reads."""

    rows: ScoredRows
    title: str

    @property
    def task(self) -> tuple[str, ...]: ...

    @property
    def tally(self) -> Tally: ...

    def __len__(self) -> int: ...

    def score_names(self, score: str | None) -> list[str]: ...

    def require_columns(self, columns: Sequence[str]) -> list[str]: ...


class Pairing:
    """The pairing of two reports' rows, by a key for each row. The key 0 pairs with nothing."""

    def __init__(self, new_keys: Integers, old_keys: Integers, basis: str) -> None:
        self.basis = basis
        ours, theirs = (distinct(side[side != 0]) for side in (new_keys, old_keys))
        shared = ours[places(ours, theirs) >= 0]
        self.count = len(shared)
        #: Each row's pair, numbered from 0, or -1 for a row that has no partner.
        self.new, self.old = places(new_keys, shared), places(old_keys, shared)
        keyed = np.count_nonzero(new_keys) + np.count_nonzero(old_keys)
        self.one_to_one = bool(len(ours) + len(theirs) == keyed)
        #: Whether one side has every key of the other, as after an interrupt or a sample.
        self.nested = 0 < self.count == min(len(ours), len(theirs))


def _keys(report: ComparedReport, columns: Sequence[str]) -> Integers:
    found = array("q")
    for batch in batches(report.rows):
        found.extend(keys(batch, columns))
    return np.asarray(found)


def _numbered(keys: Integers) -> Integers:
    """Give the first, second and later copies of a row keys of their own."""
    order = keys.argsort(kind="stable")
    ordered, copy = keys[order], np.empty_like(keys)
    copy[order] = np.arange(len(keys)) - ordered.searchsorted(ordered)
    return np.where(keys, keys ^ copy, 0)


def _by_whole_input(
    new: ComparedReport, old: ComparedReport, columns: Sequence[str]
) -> Pairing | None:
    """Pair equal rows, unless that would pick out those that two models answered alike."""
    fed = {*new.rows.columns.values(), *old.rows.columns.values()}
    fewest = min(len(new.tally.columns), len(old.tally.columns))
    if not columns or len(columns) < fewest or not fed <= set(columns):
        return None
    ours, theirs = _keys(new, columns), _keys(old, columns)
    pairing = Pairing(ours, theirs, WHOLE_INPUT)
    size = min(len(new), len(old))
    is_safe = (
        len(new) == len(old)
        or np.array_equal(ours[:size], theirs[:size])
        or (pairing.one_to_one and not (new.tally.repeated or old.tally.repeated))
    )
    if is_safe and not pairing.one_to_one:
        pairing = Pairing(_numbered(ours), _numbered(theirs), WHOLE_INPUT)
    return pairing if is_safe and pairing.nested else None


def _by_task(new: ComparedReport, old: ComparedReport) -> Pairing | None:
    if not new.task or len(new.task) != len(old.task):
        return None
    pairing = Pairing(_keys(new, new.task), _keys(old, old.task), " and ".join(new.task))
    return pairing if pairing.count > 1 else None  # One instruction tells no two rows apart.


def _by_columns(new: ComparedReport, old: ComparedReport, on: Sequence[str]) -> Pairing:
    on = new.require_columns(on)
    pairing = Pairing(_keys(new, on), _keys(old, old.require_columns(on)), " and ".join(on))
    if not pairing.count:
        raise ReportError(f"No value of {listed(on)} is in both reports. Choose another column.")
    if not new.task == old.task == tuple(on):
        _check_questions(new, old, pairing)
    return pairing


def _check_questions(new: ComparedReport, old: ComparedReport, pairing: Pairing) -> None:
    """Refuse ids that pair different questions, as row numbers made for each file do."""
    if not all("task_input" in report.rows.columns for report in (new, old)):
        return
    ours, theirs = (_keys(report, [report.rows.columns["task_input"]]) for report in (new, old))
    is_asked = (pairing.new >= 0) & np.isin(pairing.new, pairing.old[theirs != 0]) & (ours != 0)
    is_matched = places(ours ^ pairing.new, distinct(theirs ^ pairing.old)) >= 0
    if len(strays := np.flatnonzero(is_asked & ~is_matched)):
        raise ReportError(
            f"Row {strays[0]} and its partner by {pairing.basis} hold different "
            f"questions, as do {len(strays) - 1:,} more. Leave out on= to pair by question. If "
            "they are the same tasks reworded, call with_task() on both reports with that column."
        )


def pair(new: ComparedReport, old: ComparedReport, on: Sequence[str]) -> Pairing:
    if on:
        return _by_columns(new, old, on)
    shared = [name for name in new.tally.columns if name in old.tally.columns]
    if pairing := _by_whole_input(new, old, shared) or _by_task(new, old):
        return pairing
    raise ReportError(
        "These reports do not hold the same rows or tasks, so they cannot be paired safely. "
        f"If a column names the task in both, pass it as on=. They share: {listed(shared)}."
    )
