"""What an agent is asked to do."""

import os
import uuid
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from kiln_core.store import Verifier, World
from kiln_core.worlds.errors import WorldError

Message = dict[str, Any]


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


class Task(BaseModel):
    """Any other fields that you give are kept."""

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
    """A task given as a world and a verifier. The message is the verifier's task, unless given."""

    message: str | Message = ""
    world: InstanceOf[World]
    verifier: InstanceOf[Verifier]
    task_idx: int = 0

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: dict[str, Any]) -> dict[str, Any]:
        # A name in a notebook stands for its artifact.
        names = ("world", "verifier")
        fields = given | {n: getattr(given[n], "artifact", given[n]) for n in names if n in given}
        if not fields.get("message") and isinstance(verifier := fields.get("verifier"), Verifier):
            if not verifier.task:
                raise WorldError(f"{verifier.key} has no task to set. Give it one with --task.")
            fields["message"] = verifier.task
        return fields

    @property
    def scenario(self) -> str:
        return self.world.key
