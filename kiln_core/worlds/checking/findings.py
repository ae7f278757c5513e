"""The findings of the world check, with the calls and rows that prove them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from kiln_core.base.words import counted
from kiln_core.store.world_tasks import Call
from kiln_core.views.blocks import Block, Card, Fold, Note, Text
from kiln_core.views.view import View
from kiln_core.worlds.changes import Changes
from kiln_core.worlds.shown import badge, spelled_call

SHOWN_FINDINGS = 50
NAMED_TASKS = 5


@dataclass(frozen=True, repr=False)
class Proof(View):
    """An episode that shows a finding. Its calls, clock and random seed show it again."""

    world: str
    now: str | None
    random_seed: int | None
    calls: list[Call]
    failed: list[int] = field(default_factory=list)
    """The positions of the calls that gave an error."""
    verifier: str | None = None
    task: str | int | None = None
    """The task's id, if its verifier has several."""
    answer: str = ""
    rows: dict[str, Any] = field(default_factory=dict)
    """The first rows that differ, by table."""
    rows_against: str = "the solution"

    def blocks(self) -> Iterator[Block]:
        lines = [
            spelled_call(*call) + ("  # error" if position in self.failed else "")
            for position, call in enumerate(self.calls)
        ]
        yield Text("Calls", "\n".join(lines) or "None", limit=4000)
        if self.answer:
            yield Text("Answer", self.answer, limit=600)
        if self.rows:
            yield Note(f"Rows, against {self.rows_against}:")
            yield from Changes.from_excerpt(self.rows).blocks()


@dataclass(frozen=True, repr=False)
class WorldFinding(View):
    """One fault. The manual lists each `kind`, and `subject` names what is at fault."""

    kind: str
    subject: str
    message: str
    detail: str = ""
    proof: Proof | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}"

    def blocks(self, is_open: bool = True) -> Iterator[Block]:
        yield Note(str(self), "warning")
        body: list[Block] = [Text("", self.detail, limit=8000)] if self.detail else []
        if self.proof and (self.proof.calls or self.proof.answer) and self.proof.verifier:
            body += self.proof.blocks()
            yield Fold("Proof", (), "", body, len(body), is_open)
        elif body:
            label = "Its task" if self.kind == "passes_untouched" else "Details"
            yield Fold(label, (), self.detail, body)


@dataclass(repr=False)
class WorldCheck(View):
    """The findings for one world, and how much was tried."""

    world: str
    findings: list[WorldFinding] = field(default_factory=list)
    tools: int = 0
    verifiers: int = 0
    reads: int = 0
    not_tried: list[str] = field(default_factory=list)
    """Endpoints for which the seed suggested no arguments that they accept."""
    writes: int = 0
    tasks: int = 0
    proven: list[str] = field(default_factory=list)
    """The tasks whose solution earns the reward, while none of its near misses does."""
    not_proven: list[str] = field(default_factory=list)
    """The tasks that have no solution to try."""
    near_misses: int = 0
    has_real_effects: bool = False
    """Whether the world may reach the network or write files, so that no call was made up."""

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def summary(self) -> str:
        counts = {"tool": self.tools, "read endpoint": self.reads, "write endpoint": self.writes}
        counts["verifier"] = self.verifiers
        parts = [f"Checked {', '.join(counted(number, noun) for noun, number in counts.items())}."]
        if self.tasks:
            tried = f", after {self.near_misses:,} near misses" if self.near_misses else ""
            parts.append(f"{len(self.proven):,} of {counted(self.tasks, 'task')} proven{tried}.")
        if self.not_proven:
            more = ", ..." if len(self.not_proven) > NAMED_TASKS else "."
            names = ", ".join(self.not_proven[:NAMED_TASKS])
            parts.append(f"{len(self.not_proven):,} not proven, with no solution: {names}{more}")
        if self.has_real_effects:
            parts.append("No writes or near misses were tried, since its grants make them real.")
        if self.not_tried:
            names = ", ".join(self.not_tried)
            parts.append(f"Not checked, since no guess at their arguments was accepted: {names}.")
        return " ".join(parts)

    @property
    def label(self) -> str:
        return counted(len(self.findings), "finding") if self.findings else "nothing found"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"ok": self.ok}

    def blocks(self) -> Iterator[Block]:
        shown = self.findings[:SHOWN_FINDINGS]
        body = [block for finding in shown for block in finding.blocks(is_open=False)]
        if more := len(self.findings) - len(shown):
            body.append(Note(f"And {more:,} more, in .findings, or with --json."))
        yield Card(f"Check of {self.world}", [badge(self.label)], self.summary, body)
