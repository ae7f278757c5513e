"""Which rows of two reports belong together. Position is never evidence of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kiln_core.report.values import ReportError, key_of, listed

if TYPE_CHECKING:
    import polars as pl

    from kiln_core.report.report import Report


@dataclass
class Pairing:
    """A key for each row of each side, null where it has none. Equal keys belong together."""

    new: pl.Series
    old: pl.Series
    basis: str
    same_input: bool = False

    def shared(self) -> int:
        return len(
            self.new.drop_nulls()
            .unique()
            .to_frame("key")
            .join(self.old.unique().to_frame("key"), on="key")
        )

    def nested(self) -> bool:
        """Whether one side has every key of the other, as after an interrupt or a sample."""
        smaller = min(self.new.drop_nulls().n_unique(), self.old.drop_nulls().n_unique())
        return 0 < smaller == self.shared()

    def one_to_one(self) -> bool:
        return all(side.drop_nulls().is_unique().all() for side in (self.new, self.old))


def _keys(report: Report, columns: Sequence[str]) -> pl.Series:
    import numpy as np
    import polars as pl

    keys = np.fromiter((key_of(row.input, columns) or 0 for row in report.rows), np.int64)
    return pl.Series(keys).replace(0, None)


def _numbered(keys: pl.Series) -> pl.Series:
    """Give the first, second and later copies of a row keys of their own."""
    import polars as pl

    if keys.n_unique() == len(keys):
        return keys
    copy = pl.int_range(pl.len()).over("key")
    return keys.to_frame("key").select(pl.col("key") ^ copy).to_series()


def _on(new: Report, old: Report, columns: Sequence[str], basis: str = "") -> Pairing:
    keys = _keys(new, columns)
    others = keys if old.rows is new.rows else _keys(old, columns)
    return Pairing(keys, others, basis or " and ".join(columns))


def _same_rows(new: Report, old: Report, columns: Sequence[str]) -> Iterator[Pairing]:
    """Match whole inputs, unless that would pick out the rows that two models answered alike."""
    whole = _on(new, old, columns)
    copies = Pairing(_numbered(whole.new), _numbered(whole.old), "their whole input", True)
    size = min(len(new), len(old))
    if copies.nested() and (
        len(new) == len(old)
        or whole.new.head(size).equals(whole.old.head(size))
        or (whole.one_to_one() and not (new.tally.repeated or old.tally.repeated))
    ):
        yield copies


def _guesses(new: Report, old: Report) -> Iterator[Pairing]:
    fed = {*new.rows.columns.values(), *old.rows.columns.values()}
    shared = [name for name in new.tally.columns if name in old.tally.columns]
    same_columns = len(shared) == min(len(new.tally.columns), len(old.tally.columns))
    if same_columns and fed <= set(shared):
        yield from _same_rows(new, old, shared)
    if new.task and len(new.task) == len(old.task):
        tasks = Pairing(_keys(new, new.task), _keys(old, old.task), " and ".join(new.task))
        # One instruction on every row tells no two rows apart.
        if tasks.shared() > 1:
            yield tasks


def _check_questions(new: Report, old: Report, pairing: Pairing) -> None:
    """Ids are often row numbers, made afresh for each file. The questions give that away."""
    import polars as pl

    if not all("task_input" in report.rows.columns for report in (new, old)):
        return
    ours, theirs = (
        pl.DataFrame({"key": keys, "asked": _keys(report, [report.rows.columns["task_input"]])})
        .with_row_index("row")
        .drop_nulls()
        for report, keys in ((new, pairing.new), (old, pairing.old))
    )
    strays = ours.join(theirs, on="key", how="semi").join(theirs, on=["key", "asked"], how="anti")
    if len(strays):
        raise ReportError(
            f"Row {strays['row'].min()!r} and its partner by {pairing.basis} hold different "
            f"questions, as do {len(strays) - 1:,} more. Leave out on= to pair by question. If "
            "they are the same tasks reworded, call with_task() on both reports with that column."
        )


def pair(new: Report, old: Report, on: Sequence[str]) -> Pairing:
    if not on:
        for pairing in _guesses(new, old):
            return pairing
        shared = [name for name in new.tally.columns if name in old.tally.columns]
        raise ReportError(
            "These reports do not hold the same rows or tasks, so they cannot be paired safely. "
            f"If a column names the task in both, pass it as on=. They share: {listed(shared)}."
        )
    on = new.require_columns(on)
    if (others := old.require_columns(on)) != on:
        raise ReportError(
            f"One report has {listed(on)} and the other {listed(others)}. Rename one."
        )
    pairing = _on(new, old, on)
    if not pairing.shared():
        raise ReportError(f"No value of {listed(on)} is in both reports. Choose another column.")
    if not new.task == old.task == tuple(on):
        _check_questions(new, old, pairing)
    return pairing
