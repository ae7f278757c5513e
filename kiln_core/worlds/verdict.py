"""Run a verifier, and read its decision on one episode."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kiln_core.base.chat_messages import Message
from kiln_core.base.faults import Fault, fault_after_agent, fault_of
from kiln_core.base.json_schema import as_json
from kiln_core.store import Verifier
from kiln_core.store.world_tasks import TaskData, asked_in
from kiln_core.views.blocks import Block, Card, Note, Text
from kiln_core.views.view import View
from kiln_core.worlds.programs import as_authored, parameters_of, verifier_program
from kiln_core.worlds.shown import OUTPUT_CHARS, TRACEBACK_CHARS, badge, brief, returned_block
from kiln_core.worlds.solutions import Solved
from kiln_sandbox import Cancel, Failure
from kiln_sandbox.messages import WithFiles
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

_MEANT_AS_COMPLETE = {"complete", "completed", "success", "pass", "passed"}
_OWN_FRAME = re.compile(r'File "<verifier [^"]*>", line \d+, in (\S+)')


def reward_label(reward: float) -> str:
    """Put a reward into the words of a badge."""
    if 0 < reward < 1:
        return f"reward {reward:.3g}"
    return "complete" if reward == 1 else "not complete"


@dataclass(repr=False)
class Verdict(View):
    """A verifier's decision. `result` is what it returned, unless it has a `failure`."""

    verifier: Verifier
    final_answer: str
    result: Any = None
    failure: Failure | None = None
    stdout: str = ""
    after_steps: int = 0
    """How many calls the episode had made."""
    refusals: tuple[str, ...] = ()
    """What the sandbox refused the verifier, even if it carried on."""
    editable_imports: tuple[str, ...] = ()
    task: TaskData = field(default_factory=dict)
    lines: list[tuple[int, str]] = field(default_factory=list)
    """The last lines that the verifier's function ran, if an explanation was asked for."""
    values: dict[str, str] = field(default_factory=dict)
    """The values of the variables that those lines name."""
    remedies: tuple[Remedy, ...] = ()
    """The grants that would allow what the sandbox refused the verifier."""

    @property
    def _number(self) -> float | None:
        """The reward that it gave as a number, if that is from 0 to 1."""
        given = self.result
        if isinstance(given, dict) and "result" not in given:
            given = given.get("reward")
        is_number = isinstance(given, int | float) and not isinstance(given, bool)
        return float(given) if is_number and 0 <= given <= 1 else None

    @property
    def reward(self) -> float:
        said = self.result.get("result") if isinstance(self.result, dict) else None
        return self._number or float(said == "complete")

    @property
    def complete(self) -> bool:
        return self.reward == 1

    def __bool__(self) -> bool:
        return self.complete

    @property
    def status(self) -> str:
        """It is "success" if the verifier returned, whatever it decided, and else "error"."""
        return "error" if self.failure else "success"

    @property
    def failed_to_start(self) -> bool:
        """Whether the verifier raised before its function began, and so would on any database."""
        if self.failure is None or self.failure.kind != "exception":
            return False
        return _OWN_FRAME.findall(self.failure.traceback)[:1] in ([], ["<module>"])

    @property
    def counts(self) -> bool:
        """Whether the reward stands. A failure on what the agent left gives a true 0."""
        if self.failure:
            is_agents = fault_after_agent(fault_of(self.failure)) is Fault.AGENT
            return is_agents and not self.failed_to_start
        # One that says nothing has not found the task done.
        return self.result is None or not self.warning

    @property
    def label(self) -> str:
        return "verifier failed" if self.failure else reward_label(self.reward)

    def blocks(self) -> Iterator[Block]:
        body: list[Block] = [Text("", self.stdout, "muted", OUTPUT_CHARS)] if self.stdout else []
        if self.failure:
            body.append(Text("", self.failure.traceback, "bad", TRACEBACK_CHARS))
        elif warning := self.warning:
            body.append(Note(warning, "warning"))
        else:
            body.append(returned_block(self.result))
        if not self.failure:
            body += [Note(refusal, "warning") for refusal in self.refusals]
        asked = brief(asked_in(self.task), 300)
        yield Card(self.verifier.name_of(self.task), [badge(self.label)], asked, body)

    @property
    def warning(self) -> str | None:
        said = self.result.get("result") if isinstance(self.result, dict) else None
        is_refusal = isinstance(said, str) and said.strip().lower() not in _MEANT_AS_COMPLETE
        if self.failure or self.complete or is_refusal or self._number is not None:
            return None
        return (
            f"{self.verifier.key} returned {brief(self.result, 60)}, which never counts as done. "
            'Return {"result": "complete"} or {"result": "others"}, or a number from 0 to 1.'
        )

    def info(self) -> dict[str, Any]:
        """Return the verdict as a reward's `info`."""
        if self.failure is None:
            return {"status": "success", "verification_result": self.result}
        return {
            "status": "error",
            "error": self.failure.message,
            "error_type": self.failure.type,
            "error_kind": self.failure.kind,
            "traceback": self.failure.traceback,
        }

    def __repr__(self) -> str:
        detail = self.failure.traceback if self.failure else self.warning or brief(self.result)
        return mask(f"{self.verifier.key}: {self.label}\n{detail}")


@dataclass
class Evidence:
    """All that a verifier is given to decide on."""

    initial: bytes
    final: bytes
    answer: str
    task: TaskData
    trace: list[Message] | None = None
    solved: Solved | None = None
    clock_gap: float = 0
    pins: dict[str, Any] = field(default_factory=dict)

    def pin(self, clock: float | None, is_utc: bool, random_seed: int | None) -> None:
        """Give the verifier its episode's clock and random seed, if there is either."""
        if clock is not None or random_seed is not None:
            self.pins = {"clock": clock, "is_utc": is_utc, "random_seed": random_seed}


def names(verifier: Verifier, parameter: str) -> bool:
    """Return whether a verifier's function has a parameter of this name."""
    return parameter in parameters_of(verifier)


def verify(
    runner: "Engine",
    verifier: Verifier,
    evidence: Evidence,
    cancel: Cancel | None = None,
    reuse: bool = False,
    explain: bool = False,
) -> Verdict:
    """Run a verifier in the sandbox, on its own copies of the databases."""
    offered: dict[str, Any] = {"final_answer": evidence.answer, "trace": evidence.trace}
    if names(verifier, "task"):
        offered["task"] = as_json(evidence.task)
    files, unsteady = {"initial.db": evidence.initial, "final.db": evidence.final}, {}
    if evidence.solved:
        files["solution.db"], unsteady = evidence.solved.database, evidence.solved.unsteady
    given = {"offered": offered, "pins": evidence.pins, "unsteady": unsteady, "explain": explain}
    given["clock_gap"] = evidence.clock_gap
    program = verifier_program(verifier, bool(evidence.pins))
    ran = runner.run(
        verifier,
        WithFiles(given, files),
        entry="verify",
        program=program,
        reuse=reuse or verifier.reuse,
        cancel=cancel,
    )
    said = ran.value if isinstance(ran.value, dict) else {}
    failure, printed = ran.failure and as_authored(ran.failure), ran.stdout + ran.stderr
    verdict = Verdict(verifier, evidence.answer, said.get("result"), failure, printed)
    verdict.refusals, verdict.editable_imports = ran.refusals, ran.editable_imports
    verdict.task, verdict.remedies = evidence.task, tuple(ran.needed)
    with suppress(LookupError, TypeError, ValueError):  # The verifier could have sent anything.
        verdict.lines = [(int(number), str(text)) for number, text in said["lines"]]
        verdict.values = {name: str(text) for name, text in dict(said["values"]).items()}
    return verdict
