"""Describe what an agent is asked to do."""

import hashlib
import json
import os
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from kiln_core.store import Verifier, World
from kiln_core.store.world_tasks import TaskData
from kiln_core.worlds.errors import WorldError

Message = dict[str, Any]


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


class Task(BaseModel):
    """A message for an agent. As in strands-env, any other fields that you give are kept."""

    model_config = ConfigDict(extra="allow")

    id: str = Field(default_factory=lambda: str(uuid.uuid4()))
    message: str | Message
    ground_truth: Any = None
    conversation_history: list[Message] = Field(default_factory=list)
    trace_attributes: dict[str, str] | None = None


class AgentWorldModelTask(Task):
    """A task in one of the worlds of the environment's `envs_path`."""

    scenario: str
    task_idx: int
    verify_code: str = Field(repr=False)
    initial_db_path: Annotated[str, BeforeValidator(_as_text)]


class WorldTask(Task):
    """A task given as a world and a verifier. Of a verifier with `tasks`, `id` picks one.

    The message is the task's text, unless given. It is empty if the task has only a `user`.
    """

    message: str | Message = ""
    world: InstanceOf[World]
    verifier: InstanceOf[Verifier]
    task_idx: int = 0
    data: TaskData = Field(default_factory=dict, repr=False)
    """The task's dict, as its verifier gets it."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: dict[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in given if name not in cls.model_fields]:
            raise WorldError(
                f"A WorldTask has no field {unknown[0]!r}. It takes {', '.join(cls.model_fields)}. "
                "A seed belongs to the World, and data of your own can go in ground_truth."
            )
        # A name in a notebook stands for its artifact.
        names = ("world", "verifier")
        fields = given | {n: getattr(given[n], "artifact", given[n]) for n in names if n in given}
        if not isinstance(verifier := fields.get("verifier"), Verifier):
            return fields
        data = fields.get("data") or verifier.find_task(
            fields.get("id") if verifier.tasks else None
        )
        if verifier.tasks:
            fields["id"] = str(data["id"])
        elif "id" in fields:
            data = data | {"id": fields["id"]}
        if not (message := fields.get("message") or data.get("task") or "") and "user" not in data:
            raise WorldError(f"{verifier.key} has no task to set. Give it one with --task.")
        if message and isinstance(message, str):
            data = data | {"task": message}
        return fields | {"message": message, "data": data}

    @property
    def scenario(self) -> str:
        return self.world.key

    @property
    def system_prompt(self) -> str | None:
        """The task's own system prompt, or else its world's."""
        prompt: str | None = self.data.get("system_prompt") or self.world.system_prompt
        return prompt


def tasks_of(world: World, verifier: Verifier, task_idx: int = 0) -> list[WorldTask]:
    """Return each task that a verifier sets in a world."""
    verifier = getattr(verifier, "artifact", verifier)  # A name in a notebook.
    return [
        WorldTask(world=world, verifier=verifier, data=data, task_idx=task_idx + position)
        for position, data in enumerate(verifier.all_tasks)
    ]


AnyTask = AgentWorldModelTask | WorldTask


def task_names(tasks: Sequence[WorldTask]) -> list[str]:
    """Return a name for each of one world's tasks. Two get one name only if they are the same task.

    A task is named after its verifier. Where several share one, the name goes on with the task's
    `id`, if it was given, or else a digest of its text, so that it does not depend on their order.
    """
    uses = Counter(task.verifier.key for task in tasks)
    variants: dict[str, list[object]] = {}
    names = []
    for task in tasks:
        name, text = task.verifier.key, [task.message, task.conversation_history]
        if (uses[name] > 1 or task.verifier.tasks) and "id" in task.model_fields_set:
            name += f"#{task.id}"
        elif uses[name] > 1 and text != [task.verifier.task, []]:
            name += f"#{hashlib.sha256(json.dumps(text, default=repr).encode()).hexdigest()[:8]}"
        world = task.world
        content = (
            text,
            task.data,
            task.verifier.code,
            world.now,
            world.code,
            world.given_seed,
            world.seed_path,
        )
        if content not in (seen := variants.setdefault(name, [])):
            seen.append(content)
        names.append(f"{name}#{number + 1}" if (number := seen.index(content)) else name)
    return names
