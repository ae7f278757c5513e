"""Estimate pass@k (one of k attempts passes) and pass^k (all do) for repeated tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import comb
from statistics import median_high
from typing import Any

from kiln_core.report.analysis import Analysis
from kiln_core.report.sample import Sample
from kiln_core.views.blocks import Block, Cell, Heading, Note, Table, TableRow

#: The least that counts as a pass. Four stars is what Kiln calls a high rating.
PASS_MARKS = {"pass_fail": 1.0, "pass_fail_critical": 1.0, "five_star": 4.0}
#: How many tasks there are of each (group, attempts, passes).
Attempts = Counter[tuple[int, int, int]]


@dataclass(frozen=True)
class Passes:
    """Means over the `tasks` that have at least k scored attempts; None if there are none."""

    pass_at_k: float | None = None
    pass_hat_k: float | None = None
    tasks: int = 0

    def cells(self) -> list[str]:
        return ["–" if v is None else f"{v:.3f}" for v in (self.pass_at_k, self.pass_hat_k)]


def attempts(sample: Sample, pass_mark: float) -> Attempts:
    tried = sample.sizes.astype(int)
    passed = sample.by_unit(lambda values, groups: values >= pass_mark).astype(int)
    units = zip(sample.owners.data, tried.data, passed.data, strict=True)
    return Counter(unit for unit in units if unit[1])


def usual_attempts(counts: Attempts) -> int:
    """Return the most attempts that half the tasks reach, so that one duplicate cannot set k."""
    return median_high(tried for _, tried, _ in counts.elements()) if counts else 0


@lru_cache(maxsize=4096)
def _all_among(some: int, tried: int, k: int) -> float:
    """Return the chance that k attempts, drawn without replacement, all fall among `some`."""
    return comb(some, k) / comb(tried, k)


def passes(counts: Attempts, k: int) -> dict[int, Passes]:
    """Return the unbiased estimates for each group."""
    sums: dict[int, tuple[float, float, int]] = {}
    for (group, tried, passed), tasks in counts.items():
        if tried < k:
            continue
        once, always, seen = sums.get(group, (0.0, 0.0, 0))
        once += tasks * (1 - _all_among(tried - passed, tried, k))
        sums[group] = (once, always + tasks * _all_among(passed, tried, k), seen + tasks)
    return {group: Passes(once / n, always / n, n) for group, (once, always, n) in sums.items()}


class Repeats(Analysis):
    """The `Passes` of repeated tasks by score and k, as in `repeats["exact"][4].pass_at_k`."""

    title = "Repeated tasks"

    def __init__(
        self, samples: Mapping[str, Sample], marks: Mapping[str, float], ks: Sequence[int]
    ) -> None:
        self.pass_marks = dict(marks)
        counts = {name: attempts(sample, marks[name]) for name, sample in samples.items()}
        if not ks:
            usual = max([1, *map(usual_attempts, counts.values())])
            ks = sorted({1, usual, *[2**power for power in range(usual.bit_length())][-3:]})
        self.ks = list(ks)
        self.scores = {
            name: {k: passes(counted, k).get(0, Passes()) for k in ks}
            for name, counted in counts.items()
        }

    def __getitem__(self, score: str) -> dict[int, Passes]:
        return self.scores[score]

    def facts(self) -> dict[str, Any]:
        return {
            name: [{"k": k, **vars(figures)} for k, figures in by_k.items()]
            for name, by_k in self.scores.items()
        }

    def blocks(self) -> Iterator[Block]:
        yield Heading(self.title, "pass@k is one pass in k attempts, and pass^k is k in k")
        beyond_one = [k for k in self.ks if k > 1]
        rows: list[TableRow] = []
        for name, by_k in self.scores.items():
            tasks = sorted({figures.tasks for figures in by_k.values()})
            rows.append(
                [
                    Cell(name, "strong"),
                    f"≥ {self.pass_marks[name]:g}",
                    *(by_k[k].cells()[0] for k in self.ks),
                    *(by_k[k].cells()[1] for k in beyond_one),
                    f"{tasks[0]:,} to {tasks[-1]:,}" if len(tasks) > 1 else f"{tasks[0]:,}",
                ]
            )
        figures = [f"pass@{k}" for k in self.ks] + [f"pass^{k}" for k in beyond_one]
        yield Table(["score", "a pass", *figures, "tasks"], rows)
        if any(len({f.tasks for f in by_k.values()}) > 1 for by_k in self.scores.values()):
            yield Note("A task counts where it has at least k scored attempts.")
