"""Means with 95% intervals that suit the score, and that count a repeated task once.

Frames here have the columns `group`, `task` and `value`, with no nulls in `value`.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

QUANTILE = 0.975
Z = NormalDist().inv_cdf(QUANTILE)


@dataclass(frozen=True)
class Estimate:
    """A mean and its interval. All three are None when nothing was scored."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    scored: int = 0

    def __str__(self) -> str:
        if self.mean is None:
            return "nothing scored"
        return f"{self.mean:.3f} (95% interval {self.span()})"

    def span(self, form: str = ".3f") -> str:
        return "" if self.mean is None else f"{self.low:{form}} to {self.high:{form}}"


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


def estimates(
    frame: pl.DataFrame, bounds: tuple[float, float], *, repeated: bool
) -> dict[int, Estimate]:
    """Each group's mean over its rows. With `repeated`, the error is clustered by task."""
    import polars as pl

    value = pl.col("value")
    binary = bounds == (0, 1) and frame.select(value.is_in([0.0, 1.0]).all()).item()
    moments = frame.group_by("group").agg(
        mean=value.mean(), rows=pl.len(), units=pl.len(), variance=value.var() / pl.len()
    )
    if repeated:
        total, size = pl.col("total"), pl.col("size")
        residual = total - size * (total.sum() / size.sum())
        clustered = (
            frame.group_by("group", "task")
            .agg(total=value.sum(), size=pl.len().cast(pl.Float64))
            .group_by("group")
            .agg(units=pl.len(), variance=residual.var() * pl.len() / size.sum() ** 2)
        )
        # Attempts at a single task are independent draws for that task.
        moments = moments.update(clustered.filter(pl.col("units") > 1), on="group")
    return {
        group: Estimate(mean, *_interval(mean, rows, units, variance or 0, bounds, binary), rows)
        for group, mean, rows, units, variance in moments.iter_rows()
    }


def estimate(frame: pl.DataFrame, bounds: tuple[float, float], *, repeated: bool) -> Estimate:
    import polars as pl

    whole = frame.with_columns(group=pl.lit(0, pl.UInt8))
    return estimates(whole, bounds, repeated=repeated).get(0, Estimate())


def _interval(
    mean: float, rows: int, units: int, variance: float, bounds: tuple[float, float], binary: bool
) -> tuple[float, float]:
    floor, top = bounds
    if binary and units == rows:
        return wilson(mean, rows)
    if variance < 1e-24:
        # Equal values would give no width. Allow for the share that the sample could have missed.
        missed = wilson(0, units)[1]
        return mean - missed * (mean - floor), mean + missed * (top - mean)
    if binary:
        return wilson(mean, min(rows, mean * (1 - mean) / variance), t_quantile(units))
    half = t_quantile(units) * sqrt(variance)
    return max(floor, mean - half), min(top, mean + half)


def paired_shares(gained: int, lost: int, pairs: int) -> tuple[Estimate, float]:
    """The change in a pass rate, with Bonett and Price's interval, and McNemar's exact p."""
    from scipy.special import bdtr

    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    half = Z * sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    low, high = max(-1.0, up - down - half), min(1.0, up - down + half)
    p_value = min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))
    return Estimate((gained - lost) / pairs, low, high, pairs), p_value
