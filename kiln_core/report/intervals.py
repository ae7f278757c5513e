"""Means with 95% intervals that suit the score, and that count a repeated task once.

Frames here have the columns `group`, `task` and `value`, with no nulls. Groups and tasks are
small whole numbers.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    Integers = np.typing.NDArray[np.intp]

QUANTILE = 0.975
Z = NormalDist().inv_cdf(QUANTILE)


@dataclass(frozen=True)
class Estimate:
    """A mean and its interval. All three are None when nothing was scored."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    scored: int = 0

    def spell(self, value: float | None, sign: str = "") -> str:
        """Three decimals, or more where the interval is narrow enough to need them."""
        width = (self.high or 0) - (self.low or 0)
        places = 3 + (0 < width < 0.005) + (0 < width < 0.0005)
        return "–" if value is None else f"{value:{sign}.{places}f}"

    def span(self, sign: str = "") -> str:
        ends = (self.spell(end, sign) for end in (self.low, self.high))
        return "" if self.mean is None else " to ".join(ends)


def wilson(share: float, size: float, quantile: float = Z) -> tuple[float, float]:
    """Wilson's interval. SciPy's takes whole counts only, and an effective size is seldom whole."""
    pull = quantile**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return (centre - half if share > 0 else 0.0), (centre + half if share < 1 else 1.0)


def proportion(count: int, size: int) -> Estimate:
    return Estimate(count / size, *wilson(count / size, size), size) if size else Estimate()


def t_quantile(size: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(size - 1, QUANTILE))


def units(frame: pl.DataFrame) -> tuple[Integers, Integers]:
    """Number the tasks of each group from 0. Gives each row's number, and each number's group."""
    import numpy as np

    # Polars' group_by needs three times the memory for a million rows.
    group, task = frame["group"].to_numpy(), frame["task"].to_numpy()
    if not group.any():
        present = np.bincount(task) > 0
        return (present.cumsum() - 1)[task], np.zeros(present.sum(), np.intp)
    stride = int(task.max()) + 1
    codes = group.astype(np.int64) * stride + task
    distinct = np.sort(codes)
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
    return distinct.searchsorted(codes), distinct // stride


def estimates(
    frame: pl.DataFrame, bounds: tuple[float, float], *, repeated: bool
) -> dict[int, Estimate]:
    """Each group's mean over its rows. With `repeated`, the error is clustered by task."""
    import numpy as np

    group, value = frame["group"].to_numpy(), frame["value"].to_numpy()
    binary = bounds == (0, 1) and bool(((value == 0) | (value == 1)).all())
    rows = np.bincount(group)
    means = np.bincount(group, value) / rows.clip(1)
    if not binary:
        # Take out the sum's rounding, or ten scores of 0.9 would average just below it.
        means += np.bincount(group, value - means[group]) / rows.clip(1)
    residuals = value - means[group]
    sizes, squares = rows, np.bincount(group, residuals**2)
    if repeated:
        unit, owner = units(frame)
        tasks = np.bincount(owner)
        # Attempts at a single task are independent draws for that task.
        sizes = np.where(tasks > 1, tasks, rows)
        squares = np.where(
            tasks > 1, np.bincount(owner, np.bincount(unit, residuals) ** 2), squares
        )
    variances = squares * sizes / (sizes - 1).clip(1) / rows.clip(1) ** 2
    moments = zip(means.tolist(), rows.tolist(), sizes.tolist(), variances.tolist(), strict=True)
    return {
        index: Estimate(mean, *_interval(mean, count, size, variance, bounds, binary), count)
        for index, (mean, count, size, variance) in enumerate(moments)
        if count
    }


def as_one_group(frame: pl.DataFrame) -> pl.DataFrame:
    import polars as pl

    return frame.with_columns(group=pl.lit(0, pl.UInt8))


def estimate(frame: pl.DataFrame, bounds: tuple[float, float], *, repeated: bool) -> Estimate:
    return estimates(as_one_group(frame), bounds, repeated=repeated).get(0, Estimate())


def _interval(
    mean: float, rows: int, tasks: int, variance: float, bounds: tuple[float, float], binary: bool
) -> tuple[float, float]:
    floor, top = bounds
    if binary and tasks == rows:
        return wilson(mean, rows)
    if variance < 1e-24 or mean in bounds:
        # Equal values would give no width. Allow for the share that the sample could have missed.
        missed = wilson(0, tasks)[1]
        return mean - missed * (mean - floor), mean + missed * (top - mean)
    if binary:
        return wilson(mean, min(rows, mean * (1 - mean) / variance), t_quantile(tasks))
    # Student's interval alone covers only 80% of the time for 20 ratings that are mostly top marks.
    # Wilson's, given the same variance, reaches further on the side where the range has room.
    quantile, span = t_quantile(tasks), top - floor
    half, share = quantile * sqrt(variance), (mean - floor) / span
    low, high = wilson(share, share * (1 - share) * span**2 / variance, quantile)
    low, high = min(mean - half, floor + low * span), max(mean + half, floor + high * span)
    return max(floor, low), min(top, high)


def paired_shares(gained: int, lost: int, pairs: int) -> tuple[Estimate, float]:
    """The change in a pass rate, with Bonett and Price's interval, and McNemar's exact p."""
    from scipy.special import bdtr

    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    half = Z * sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    low, high = max(-1.0, up - down - half), min(1.0, up - down + half)
    p_value = min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))
    return Estimate((gained - lost) / pairs, low, high, pairs), p_value
