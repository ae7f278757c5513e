"""Keep an episode, or a model's conversation, as the solution of a task."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kiln_core.base.chat_messages import Message, arguments_of
from kiln_core.base.words import counted
from kiln_core.store import Verifier, World
from kiln_core.store.world_tasks import EFFECTS, TaskData
from kiln_core.views.blocks import Block, Card, Note
from kiln_core.views.view import View
from kiln_core.worlds import solutions
from kiln_core.worlds.effects import broken_call, failing
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.steps import Step

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SHOWN = 20


@dataclass(repr=False)
class KeptSolutions(View):
    """The tasks that got a solution, as "world/task", and the reason for each that did not."""

    kept: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def blocks(self) -> Iterator[Block]:
        body = [Note(", ".join(self.kept[:SHOWN]) + (", ..." if self.kept[SHOWN:] else ""))]
        body += [Note(f"{name}: {why}", "warning") for name, why in self.skipped.items()][:SHOWN]
        if (more := len(self.skipped) - SHOWN) > 0:
            body.append(Note(f"And {more:,} more, in .skipped."))
        yield Card(f"Kept {counted(len(self.kept), 'solution')}.", body=body)


def with_solutions(verifier: Verifier, found: Mapping[str, TaskData]) -> Verifier:
    """Return a copy of a verifier whose tasks, given by id, have these keys for their solutions."""
    copy = verifier.clone if verifier.path else verifier.changed
    if not verifier.tasks:
        return copy(**found.get(verifier.key, {}))
    return copy(tasks=[task | found.get(str(task["id"]), {}) for task in verifier.tasks])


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
    return with_solutions(verifier, {id: episode.as_solution(answer)})


def confirm_solutions(
    runner: "Engine", world: World, verifier: Verifier, *ids: str | int
) -> Verifier:
    """Return a copy of a verifier that expects its solutions to do what they do in this world.

    With no `ids`, the solutions of all its tasks are played. One that has a failing call and
    changes nothing pays an idle agent, so it is confirmed only by its id.
    """
    found = {}
    for task in map(verifier.find_task, ids) if ids else verifier.all_tasks:
        if task.get("solution"):
            with Episode(runner, world, task=task) as start:
                solved = start.solved(task["solution"])
            if step := broken_call(solved.steps):
                raise WorldError(f"{verifier.name_of(task)} cannot be confirmed. {failing(step)}")
            failed = next((step for step in solved.steps if step.is_error), None)
            is_idle = not any(effect["changes"] for effect in solved.effects)
            if failed and is_idle and not ids and task.get(EFFECTS) != solved.effects:
                raise WorldError(
                    f"Nothing was confirmed: {verifier.name_of(task)} would pay an agent that does "
                    f"nothing. {failing(failed)}. Mend the world or the solution. If the call is "
                    f"meant to fail, name the task: confirm_solutions({task['id']!r})."
                )
            found[str(task["id"])] = {EFFECTS: solved.effects}
    return with_solutions(verifier, found)


def from_trace(
    runner: "Engine",
    world: World,
    verifier: Verifier,
    task: TaskData,
    trace: Iterable[Message],
    answer: str,
) -> TaskData:
    """Make a solution from a conversation. Raise unless its replay earns the full reward."""
    with Episode(runner, world, task=task, random_seed=solutions.SOLUTION_SEED) as replay:
        kept = solutions.from_steps(replay, list(_steps_in(trace)), answer)
    verdict = replay.judge(verifier, kept["answer"], task=task | kept)
    if not verdict.complete:
        raise WorldError(f"Played again, it is {verdict.label}.")
    return kept


def _steps_in(trace: Iterable[Message]) -> Iterator[Step]:
    waiting: list[dict[str, Any]] = []
    for message in trace:
        if message.get("tool_calls"):
            waiting = list(message["tool_calls"])
        elif message["role"] == "tool" and waiting:
            call = waiting.pop(0)  # Calls are answered in order.
            if (arguments := arguments_of(call)) is not None:  # Else it never reached the world.
                is_error = bool(message.get("is_error"))
                yield Step(call["function"]["name"], arguments, str(message["content"]), is_error)
