"""Work out means with 95% intervals that suit the score, and that count a repeated task once.

`scipy.stats` takes a second to import, so only `scipy.special` is used. Tests compare the two.
"""

from dataclasses import dataclass
from math import isinf, sqrt
from statistics import NormalDist

import numpy as np

from kiln_core.report.sample import Sample

QUANTILE = 0.975
Z = NormalDist().inv_cdf(QUANTILE)


@dataclass(frozen=True)
class Estimate:
    """A mean and its interval. All are None when nothing was scored. One number has no interval."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    scored: int = 0

    def spell(self, value: float | None, sign: str = "") -> str:
        """Write a value with three decimals, or more where a narrow interval needs them."""
        if value is None:
            return "–"
        width = (self.high or 0) - (self.low or 0) or abs(value)
        places = 3 + sum(0 < width < 0.005 / 10**more for more in range(9))
        return f"{value:{sign}.{places}f}" if abs(value) < 1e12 else f"{value:{sign}.4g}"

    def span(self, sign: str = "") -> str:
        ends = (self.spell(end, sign) for end in (self.low, self.high))
        return "" if self.low is None else " to ".join(ends)


def wilson(share: float, size: float, quantile: float = Z) -> tuple[float, float]:
    """Return Wilson's interval. SciPy's takes whole counts only, unlike an effective size."""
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
    """Estimate each group's mean. Where a group has several tasks, the error is clustered."""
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
) -> tuple[float | None, float | None]:
    floor, top = bounds
    if isinf(top):  # A number has no range to lean on, so it gets Student's interval alone.
        if tasks < 2:
            return None, None
        half = t_quantile(tasks) * sqrt(variance)
        return mean - half, mean + half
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
    """Return a pass rate's change with Bonett and Price's interval, and McNemar's exact p."""
    from scipy.special import bdtr

    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    half = Z * sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    low, high = max(-1.0, up - down - half), min(1.0, up - down + half)
    p_value = min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))
    return Estimate((gained - lost) / pairs, low, high, pairs), p_value
