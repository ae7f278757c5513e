"""Keep an episode, or a model's conversation, as the solution of a task."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kiln_core.base.chat_messages import Message
from kiln_core.base.words import counted
from kiln_core.store import Verifier, World
from kiln_core.store.world_tasks import Call, TaskData
from kiln_core.views.blocks import Block, Card, Note
from kiln_core.views.view import View
from kiln_core.worlds import solutions
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.steps import Step

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SHOWN = 20
Solution = tuple[list[Call], str]
"""The calls, and the final answer."""


@dataclass(repr=False)
class KeptSolutions(View):
    """The tasks that got a solution, as "world/task", and the reason for each that did not."""

    kept: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def blocks(self) -> Iterator[Block]:
        body = [Note(", ".join(self.kept[:SHOWN]) + (", ..." if self.kept[SHOWN:] else ""))]
        body += [Note(f"{name}: {why}", "warning") for name, why in self.skipped.items()][:SHOWN]
        if more := len(self.skipped) - SHOWN if len(self.skipped) > SHOWN else 0:
            body.append(Note(f"And {more:,} more, in .skipped."))
        yield Card(f"Kept {counted(len(self.kept), 'solution')}.", body=body)


def with_solutions(verifier: Verifier, found: Mapping[str, Solution]) -> Verifier:
    """Return a copy of a verifier with these solutions, which are given by task id."""
    copy = verifier.clone if verifier.path else verifier.changed
    own = {id: {"solution": calls, "answer": answer} for id, (calls, answer) in found.items()}
    if not verifier.tasks:
        return copy(**own.get(verifier.key, {}))
    return copy(tasks=[task | own.get(str(task["id"]), {}) for task in verifier.tasks])


def solved_by(
    verifier: Verifier, episode: Episode, answer: str | None = None, task: str | int | None = None
) -> Verifier:
    """Return a copy of a verifier with an episode as a task's solution. No verdict is asked for.

    The answer is by default the last that the episode was verified with.
    """
    if not isinstance(episode, Episode):
        raise WorldError(f"A solution comes from an episode, not from a {type(episode).__name__}.")
    if verifier.world not in (None, episode.world.key):
        raise WorldError(f"That is an episode of {episode.world.key}, not of {verifier.world}.")
    if answer is None:
        answer = episode.verdicts[-1].final_answer if episode.verdicts else ""
    id = str(episode.task_of(verifier, task)["id"])
    return with_solutions(verifier, {id: episode.as_solution_with(answer)})


def from_trace(
    runner: "Engine",
    world: World,
    verifier: Verifier,
    task: TaskData,
    trace: Iterable[Message],
    answer: str,
) -> Solution:
    """Make a solution from a conversation. Raise unless its replay earns the full reward."""
    with Episode(runner, world, task=task, random_seed=solutions.SOLUTION_SEED) as replay:
        calls, answer = solutions.from_steps(replay, list(_steps_in(trace)), answer)
    verdict = replay.judge(verifier, answer, task=task | {"solution": calls, "answer": answer})
    if not verdict.complete:
        raise WorldError(f"Played again, it is {verdict.label}.")
    return calls, answer


def _steps_in(trace: Iterable[Message]) -> Iterator[Step]:
    waiting: list[dict[str, Any]] = []
    for message in trace:
        if message.get("tool_calls"):
            waiting = list(message["tool_calls"])
        elif message["role"] == "tool" and waiting:
            function = waiting.pop(0)["function"]  # Calls are answered in order.
            with suppress(ValueError):  # Arguments that are not JSON never reached the world.
                arguments = json.loads(function["arguments"] or "{}")
                is_error = bool(message.get("is_error"))
                yield Step(function["name"], arguments, str(message["content"]), is_error)
