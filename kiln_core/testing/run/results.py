"""The results of running an artifact's tests."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from kiln_core.base.errors import KilnError
from kiln_core.base.masking import masked
from kiln_core.base.words import and_more
from kiln_sandbox.secrets import mask, mask_pieces

if TYPE_CHECKING:
    from kiln_core.store import Artifact
    from kiln_sandbox.remedies import Remedy

Outcome = Literal["failed", "error", "passed", "skipped", "xfailed"]
_ORDER = ("failed", "error", "passed", "skipped", "xfailed")


class Case(msgspec.Struct):
    """One test, or a file that did not load. An "error" happened outside the test's own body."""

    file: str
    name: str
    outcome: Outcome
    seconds: float = 0.0
    detail: str = ""
    printed: str = ""

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("failed", "error")

    def __str__(self) -> str:
        parts = [self.detail, self.printed and f"Printed:\n{self.printed}"]
        body = textwrap.indent("\n".join(filter(None, parts)), "  ")
        return f"{self.outcome.upper()} {self.name}\n{body}".rstrip()


class _SessionEnd(msgspec.Struct):
    problem: str
    log: str
    warnings: list[str]
    statements: int
    missed: list[int]
    args_refused: bool


@dataclass(repr=False)
class TestRun:
    """The results of one artifact's tests.

    `missed` are the lines that no test reached, numbered as the author's editor shows them.
    """

    __test__ = False

    artifact: Artifact
    confined: bool
    cases: list[Case] = field(default_factory=list)
    problem: str = ""
    """Why pytest could not start or finish."""
    log: str = ""
    """All that pytest printed."""
    warnings: list[str] = field(default_factory=list)
    statements: int = 0
    missed: list[int] = field(default_factory=list)
    ran_elsewhere: bool = False
    """Whether a test used kiln_run or kiln_episode, whose processes coverage does not see."""
    seconds: float = 0.0
    running: Case | None = None
    args_refused: bool = False
    remedies: tuple[Remedy, ...] = ()
    """What would allow the things that its tests, or their kiln_run calls, were refused."""

    def hear(self, event: str, case: dict[str, Any]) -> None:
        """Check and record an event from the harness, which the tests may have tampered with."""
        heard = msgspec.convert(case, Case)
        heard.file, heard.name = mask(heard.file), mask_pieces(heard.name)
        heard.detail, heard.printed = mask_pieces(heard.detail), mask_pieces(heard.printed)
        self.running = heard if event == "start" else None
        if event == "case":
            self.cases.append(heard)

    def end(self, ending: dict[str, Any]) -> None:
        fields = msgspec.structs.asdict(msgspec.convert(ending, _SessionEnd))
        vars(self).update({name: masked(value, mask_pieces) for name, value in fields.items()})

    @property
    def failures(self) -> list[Case]:
        return [case for case in self.cases if case.is_bad]

    @property
    def ok(self) -> bool:
        """Whether the tests passed. A run that collected no test did not."""
        return bool(self.cases) and not self.failures and not self.problem

    @property
    def summary(self) -> str:
        return summary_of([self])

    @property
    def coverage(self) -> str:
        """A sentence on the lines reached, or "" if the tests only called into other processes."""
        if len(self.missed) == self.statements or all(c.outcome == "error" for c in self.cases):
            return ""
        if not self.missed:
            return "Every line was reached."
        lines = f"line{'s' if len(self.missed) > 1 else ''} {_spans(self.missed)}"
        reached = self.statements - len(self.missed)
        caveat = ", not counting kiln_run and kiln_episode" if self.ran_elsewhere else ""
        return f"No test reached {lines} ({reached} of {self.statements} statements ran{caveat})."

    def to_dict(self) -> dict[str, Any]:
        artifact = self.artifact
        return {"kind": artifact.kind, "name": artifact.key, "id": artifact.id} | {
            name: msgspec.to_builtins(getattr(self, name))
            for name in ("ok", "cases", "problem", "warnings", "statements", "missed", "seconds")
        }

    def __str__(self) -> str:
        head = f"{self.artifact.key}: {self.summary}. {self.coverage}".strip()
        warnings = (f"Warning: {warning}" for warning in self.warnings)
        return "\n".join(filter(None, [head, *map(str, self.failures), self.problem, *warnings]))

    def __repr__(self) -> str:
        return f"<TestRun {self.artifact.key}: {self.summary}>"


class TestsFailed(KilnError):
    __test__ = False

    def __init__(self, runs: Sequence[TestRun], otherwise: str = "") -> None:
        self.runs = runs
        super().__init__("; ".join(_verdict(run) for run in runs if not run.ok) or otherwise)


def _verdict(run: TestRun) -> str:
    names = [case.name for case in run.failures]
    listed = and_more(names, 10)
    if not names and not run.problem:
        listed = "a test is a function whose name starts with test_"
    return f"{run.artifact.key}: {run.summary}" + (f" ({listed})" if listed else "")


def summary_of(runs: Sequence[TestRun]) -> str:
    """Count the runs' outcomes, as in "1 failed, 2 passed"."""
    counts = Counter[str](case.outcome for run in runs for case in run.cases)
    parts = [
        f"{count} {outcome}{'s' if outcome == 'error' and count > 1 else ''}"
        for outcome in _ORDER
        if (count := counts[outcome])
    ]
    if any(run.problem for run in runs):
        parts.append("pytest did not finish")
    return ", ".join(parts) or "no tests ran"


def _spans(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return and_more(spans, 30)
