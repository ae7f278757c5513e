"""List the episodes to run, a world at a time so that each world is loaded once."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.calls.engine import Engine
from kiln_core.rows.sinks import RedoneInput, encode
from kiln_core.store import Artifact, Project, Verifier, World
from kiln_core.store.world_tasks import TaskData
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.folder import AwmFolder
from kiln_core.worlds.seeds import seed_of
from kiln_core.worlds.sources import WorldSource, open_worlds
from kiln_core.worlds.tasks import WorldTask, task_names

SQL_CHECKSUM = slice(68, 72)


class EpisodeInput(RedoneInput):
    """One row of input: the columns that name an episode, and its task or why there is none."""

    def __init__(self, columns: dict[str, Any], task: WorldTask | str) -> None:
        super().__init__(columns)
        self.task = task

    def seed_bytes(self) -> int:
        return len(seed_of(self.task.world)) if isinstance(self.task, WorldTask) else 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it with its world's seed, of which the attempts in one chunk share one copy."""
        if isinstance(task := self.task, WorldTask):
            carried = {"given_seed": seed_of(task.world), "seed_path": None}
            own = {
                "tasks": [task.data] if task.verifier.tasks else []
            }  # And not its thousand others.
            parts = {"world": task.world.model_copy(update=carried)}
            task = task.model_copy(
                update=parts | {"verifier": task.verifier.model_copy(update=own)}
            )
        return EpisodeInput, (dict(self), task), {"earlier": self.earlier}


Load = Callable[[], Iterator[EpisodeInput]]


class EpisodePlan:
    """The tasks to run, by name. A world's code and seed are loaded only when its turn comes."""

    def __init__(self, runner: Engine, tasks: Any, only: Iterable[str] | str) -> None:
        self._runner = runner
        self._wanted = dict.fromkeys([only] if isinstance(only, str) else only, False)
        self._worlds: list[Load] = []
        self.count = 0
        #: Those that a Ray worker needs tools or variables for.
        self.artifacts: list[Artifact] = []
        #: What could not be read, and so is not among the tasks.
        self.problems: list[str] = []
        if tasks is None and (tasks := runner.project) is None:
            raise WorldError("Say where the tasks are: a project, a folder, or WorldTasks.")
        if isinstance(tasks, Project | str | os.PathLike):
            self._from_source(open_worlds(tasks))
        elif isinstance(tasks, WorldSource):
            self._from_source(tasks)
        else:
            self._from_tasks([tasks] if isinstance(tasks, WorldTask) else tasks)
        if missing := [name for name, found in self._wanted.items() if not found]:
            raise WorldError(
                f"There is no task for {missing[0]!r}. Name a world, or a task as world/verifier."
            )
        if not self.count:
            raise WorldError(
                "There are no tasks to run: each needs a world and a verifier. "
                + " ".join(self.problems[:3])
            )

    def attempts(self, k: int) -> Iterator[EpisodeInput]:
        for load in self._worlds:
            for each in load():
                yield from (EpisodeInput(each | {"attempt": n}, each.task) for n in range(k))

    def _from_source(self, source: WorldSource) -> None:
        named = [name.partition("/") for name in self._wanted]
        self._wanted = {source.require(world) + slash + task: False for world, slash, task in named}
        chosen = dict.fromkeys(name.partition("/")[0] for name in self._wanted)
        for scenario in chosen or source.scenarios:
            try:
                verifiers = source.verifiers(scenario)
            except KilnError as error:
                self.problems.append(str(error))
                continue
            tasks = [(verifier, task) for verifier in verifiers for task in verifier.all_tasks]
            if names := {v.name_of(task) for v, task in tasks if self._admit(scenario, v, task)}:
                self._worlds.append(partial(_load, source, scenario, names))
        self.problems += source.problems

    def _from_tasks(self, tasks: Any) -> None:
        by_world: dict[str, list[WorldTask]] = {}
        for task in tasks if isinstance(tasks, Iterable) else [tasks]:
            if not isinstance(task, WorldTask):
                raise WorldError(
                    "The tasks are a project, a folder's path, or a list of "
                    f"WorldTask(world=, verifier=), not {type(task).__name__}."
                )
            if self._admit(task.scenario, task.verifier, task.data):
                by_world.setdefault(task.scenario, []).append(task)
                self._note(task.world)
        self._worlds = [partial(map, _attempt, own, task_names(own)) for own in by_world.values()]

    def _admit(self, world: str, verifier: Verifier, task: TaskData) -> bool:
        # A folder's verifiers are named WORLD_NUMBER, and may be asked for by number.
        short = verifier.key.removeprefix(f"{verifier.world}_")
        own = {f"{world}/{name}" for name in (verifier.key, short, verifier.name_of(task))}
        names = {world, *own} & self._wanted.keys()
        if self._wanted and not names:
            return False
        self._wanted |= dict.fromkeys(names, True)
        self.count += 1
        self._note(verifier)
        return True

    def _note(self, artifact: Artifact) -> None:
        own = self._runner.permissions.granted(artifact)
        if (artifact.uses or artifact.tool_allowlist or own) and artifact not in self.artifacts:
            self.artifacts.append(artifact)


def _load(source: WorldSource, scenario: str, names: set[str]) -> Iterator[EpisodeInput]:
    world: World | None = None
    is_folder = isinstance(source, AwmFolder)
    for verifier in source.verifiers(scenario):
        for position, data in enumerate(verifier.all_tasks):
            if (name := verifier.name_of(data)) not in names:
                continue
            try:
                world = world or source.world(scenario)
                number = int(verifier.key.rpartition("_")[2]) if is_folder else position
                task = WorldTask(world=world, verifier=verifier, data=data, task_idx=number)
                yield _attempt(task, name, is_built=is_folder and world.seed_path is None)
            except KilnError as error:
                columns = _columns(verifier.world or scenario, name, data.get("task"), "")
                yield EpisodeInput(columns, str(error))


def _attempt(task: WorldTask, name: str, is_built: bool = False) -> EpisodeInput:
    world, verifier = task.world, task.verifier
    try:
        seed = seed_of(world)
    except KilnError as error:
        return EpisodeInput(_columns(task.scenario, name, task.message, ""), str(error))
    if is_built:
        seed = seed[SQL_CHECKSUM]  # Built just now from SQL, which may have read the clock.
    limits = world.timeout_seconds, verifier.timeout_seconds
    version = hashlib.sha256(encode([world.code, verifier.code, limits, task.conversation_history]))
    version.update(seed)
    data = {key: value for key, value in task.data.items() if key not in ("id", "task")}
    more = [data, world.now, world.system_prompt, world.ends]
    more += [each.carried.digest for each in (world, verifier) if each.files]
    if any(more):  # A task that has none of these keeps the version that its files know it by.
        version.update(encode(more))
    return EpisodeInput(_columns(task.scenario, name, task.message, version.hexdigest()[:12]), task)


def _columns(world: str, task: str, message: object, version: str) -> dict[str, Any]:
    named = {"world": world, "task": task, "attempt": 0}
    return named | {"task_input": message, "version": version}
