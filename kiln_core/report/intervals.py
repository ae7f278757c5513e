"""Means with 95% intervals that suit the score, and that count a repeated task once.

`scipy.stats` takes a second to import, so only `scipy.special` is used. Tests compare the two.
"""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np

from kiln_core.report.sample import Sample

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


def t_quantile(size: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(size - 1, QUANTILE))


def estimates(sample: Sample, bounds: tuple[float, float]) -> dict[int, Estimate]:
    """Each group's mean over its rows. Where it has several tasks, the error is clustered."""
    binary = bounds == (0, 1) and sample.is_whole
    rows, tasks = (np.bincount(sample.owners, each) for each in (sample.sizes, sample.sizes > 0))
    means = sample.by_group(lambda values, groups: values) / rows.clip(1)
    if not binary:
        # Take out the sum's rounding, or ten scores of 0.9 would average just below it.
        means += sample.by_group(lambda values, groups: values - means[groups]) / rows.clip(1)
    independent = sample.by_group(lambda values, groups: (values - means[groups]) ** 2)
    residuals = sample.by_unit(lambda values, groups: values - means[groups])
    clustered = np.bincount(sample.owners, residuals**2)
    # Attempts at a single task are independent draws for that task.
    sizes, squares = np.where(tasks > 1, [tasks, clustered], [rows, independent])
    variances = squares * sizes / (sizes - 1).clip(1) / rows.clip(1) ** 2
    moments = np.transpose([means, rows, sizes, variances]).tolist()
    return {
        group: Estimate(mean, *_interval(mean, count, size, variance, bounds, binary), int(count))
        for group, (mean, count, size, variance) in enumerate(moments)
        if count
    }


def estimate(sample: Sample, bounds: tuple[float, float]) -> Estimate:
    return estimates(sample, bounds).get(0, Estimate())


def _interval(
    mean: float,
    rows: float,
    tasks: float,
    variance: float,
    bounds: tuple[float, float],
    binary: bool,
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
