"""The tasks that a trainer is offered, and one session of them. No protocol is known here."""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Protocol

from kiln_core.base.chat_messages import Message, text_of, without_thinking
from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Fault, fault_after_agent, fault_of
from kiln_core.calls.engine import Engine
from kiln_core.serving.service import ServedTool
from kiln_core.store import Project
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.settings import SYSTEM_PROMPT
from kiln_core.worlds.sources import ProjectWorlds
from kiln_core.worlds.tasks import WorldTask, task_names, tasks_of
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

MAX_STEPS = 200
DEFAULT_SPLIT = "train"
ANSWER_TOOL = "answer_user"
ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string", "description": "What to say to the user."}},
    "required": ["text"],
}
ANSWER_DESCRIPTION = "Speak to the user. Unless the user replies, this is your final answer."


class RepliesToAgent(Protocol):
    """The part of a simulated user that a session needs."""

    def open(self, given: Iterable[Message]) -> str | None: ...

    def reply_to(self, said: str) -> str | None: ...


MeetUser = Callable[[WorldTask, Cancel], RepliesToAgent]


class ServedTasks:
    """A project's tasks as they are now, by name. Later saves do not change them.

    A task that has only a private instruction is left out unless there is a `user` to follow it.
    """

    def __init__(
        self,
        runner: Engine,
        project: Project,
        world: str | None = None,
        user: MeetUser | None = None,
        max_steps: int = MAX_STEPS,
    ) -> None:
        self.runner, self.user, self.max_steps = runner, user, max_steps
        self.by_name: dict[str, WorldTask] = {}
        self.splits: dict[str, list[str]] = {}
        self._turns = itertools.count()
        source, need_a_user = ProjectWorlds(project), 0
        self.problems = source.problems
        for key in [source.require(world)] if world else source.scenarios:
            tasks = self._tasks_in(source, key)
            for name, task in zip(task_names(tasks), tasks, strict=True):
                if task.message or user:
                    self.by_name[f"{key}/{name}"] = task
                    split = str(task.data.get("split") or DEFAULT_SPLIT)
                    self.splits.setdefault(split, []).append(f"{key}/{name}")
                else:
                    need_a_user += 1
        if need_a_user:
            self.problems.append(f"{need_a_user:,} of the tasks need a simulated user: --user.")
        if not self.by_name:
            why = " ".join(self.problems[:3]) or "Each needs a saved world and a verifier."
            raise KilnError(f"There are no tasks to serve. {why}")

    def _tasks_in(self, source: ProjectWorlds, key: str) -> list[WorldTask]:
        tasks = []
        for verifier in source.verifiers(key):
            try:
                tasks += tasks_of(source.world(key), verifier)
            except KilnError as error:
                self.problems.append(str(error))
        return tasks

    def names_in(self, split: str) -> list[str]:
        if split not in self.splits:
            raise KilnError(f"There is no split {split!r}. There is {', '.join(self.splits)}.")
        return self.splits[split]

    def public(self, name: str) -> dict[str, Any]:
        """Return all that a client may know of a task, which is no more than its agent is told."""
        task = self.by_name[name]
        return {"task": name, "world": task.scenario, "prompt": mask(_text_of(task))}

    def choose(self, task: object, split: object, index: object, seed: int | None) -> str:
        """Name the task that a reset asks for: by name, by place, by seed, or else the next."""
        if task is not None:
            if not (isinstance(task, str) and task in self.by_name):
                near = get_close_matches(str(task)[:200], self.by_name, 3, 0)
                raise KilnError(f"There is no task {task!r:.200}. Try {', '.join(near)}.")
            return task
        # Unless it is asked for, a held-out split must never be trained on.
        usual = DEFAULT_SPLIT if DEFAULT_SPLIT in self.splits else next(iter(self.splits))
        names = self.names_in(usual if split is None else str(split))
        if index is None:
            return names[(next(self._turns) if seed is None else seed) % len(names)]
        if type(index) is not int or not 0 <= index < len(names):
            raise KilnError(f"index is from 0 to {len(names) - 1}, not {index!r:.60}.")
        return names[index]


@dataclass(frozen=True)
class Observed:
    """What one action brings. There is a reward only when the episode is over."""

    text: str
    is_error: bool = False
    reward: float | None = None


class TrainingSession:
    """One client's episodes, one after another. Its methods block, and must not overlap."""

    def __init__(self, tasks: ServedTasks) -> None:
        self._tasks = tasks
        self._episode: Episode | None = None
        self._user: RepliesToAgent | None = None
        self._trace: list[Message] = []
        self._answer, self._is_over = "", True
        self.name: str | None = None
        self.step_count = 0

    def reset(
        self, seed: int | None = None, task: object = None, split: object = None, index: Any = None
    ) -> dict[str, Any]:
        """Start an episode, and return what its agent is told."""
        if not (seed is None or type(seed) is int):
            raise KilnError(f"seed is a whole number, not {seed!r:.60}.")
        name = self._tasks.choose(task, split, index, seed)
        chosen = self._tasks.by_name[name]
        self.close()
        prompt, meet = _text_of(chosen), self._tasks.user
        self._episode = Episode(self._tasks.runner, chosen.world, random_seed=seed, task=chosen)
        self.name, self.step_count, self._answer = name, 0, ""
        self._user = meet(chosen, Cancel()) if meet else None
        if self._user:
            given = [{"role": "user", "content": prompt}] if prompt else []
            prompt = self._user.open(given) or prompt
        system = chosen.system_prompt or SYSTEM_PROMPT
        self._trace = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        self._is_over = False
        return self._tasks.public(name) | {"prompt": mask(prompt), "system_prompt": mask(system)}

    def tools(self) -> Sequence[ServedTool]:
        """List the episode's tools. Before a reset, those are known only if there is one world."""
        if self._episode:
            own = self._episode.tools
        elif len(worlds := {t.scenario: t.world for t in self._tasks.by_name.values()}) == 1:
            with Episode(self._tasks.runner, *worlds.values()) as episode:
                own = episode.tools
        else:
            own = ()
        answering = ServedTool(_answer_tool(own), ANSWER_DESCRIPTION, ANSWER_SCHEMA)
        return [*(ServedTool(t.name, t.description, t.parameters_schema) for t in own), answering]

    def call(self, name: str, arguments: dict[str, Any]) -> Observed:
        """Take an action. What the agent gets wrong is observed, and any other failure raised."""
        if self._is_over or not (episode := self._episode):
            raise KilnError("No episode is running: it is over, or was idle. Call reset first.")
        self.step_count += 1
        self._is_over = True  # An episode that meets a failure from outside cannot go on.
        text = arguments.get("text")
        if name != _answer_tool(episode.tools):
            seen, is_last = self._call_world(episode, name, arguments)
        elif isinstance(text, str):
            seen, is_last = self._speak(text)
        else:
            seen, is_last = Observed('Give "text": what to say to the user.', True), False
        if is_last or self.step_count >= self._tasks.max_steps:
            return Observed(seen.text, seen.is_error, self._reward(episode))
        self._is_over = False
        return seen

    def _call_world(
        self, episode: Episode, name: str, arguments: dict[str, Any]
    ) -> tuple[Observed, bool]:
        step = episode.try_call(name, arguments)
        if step.failure and fault_after_agent(fault_of(step.failure)) is not Fault.AGENT:
            raise self._no_reward("the sandbox failed", step.failure.traceback)
        self._trace += step.as_messages(self.step_count)
        is_last = episode.is_ended_by(step) or not episode.alive
        return Observed(mask(step.output), step.is_error), is_last

    def _speak(self, text: str) -> tuple[Observed, bool]:
        self._answer = without_thinking(text)
        self._trace.append({"role": "assistant", "content": text})
        if not self._user or (reply := self._user.reply_to(self._answer)) is None:
            return Observed(""), True
        self._trace.append({"role": "user", "content": reply})
        return Observed(mask(reply)), False

    def _reward(self, episode: Episode) -> float:
        task = self._tasks.by_name[self.name or ""]
        try:
            verdict = episode.judge(task.verifier, self._answer, task=task.data, trace=self._trace)
        except KilnError as error:
            raise self._no_reward("its verifier could not run", str(error)) from None
        finally:
            episode.close()
        if not verdict.counts:
            why = verdict.failure.traceback if verdict.failure else verdict.warning
            raise self._no_reward("its verifier is broken", why or "")
        return verdict.reward

    def _no_reward(self, cause: str, details: str) -> KilnError:
        """Keep the details on the server, since they may quote the solution."""
        print(mask(f"{self.name}: {details}"), file=sys.stderr)
        return KilnError(f"{self.name} gives no reward: {cause}. The server has printed why.")

    def close(self) -> None:
        episode, self._episode, self._is_over = self._episode, None, True
        if episode:
            episode.close()


def _text_of(task: WorldTask) -> str:
    return task.message if isinstance(task.message, str) else text_of(task.message)


def _answer_tool(tools: Iterable[Any]) -> str:
    """Name the tool for answering, so that it hides none of the world's."""
    name, taken = ANSWER_TOOL, {tool.name for tool in tools}
    while name in taken:
        name += "_"
    return name
