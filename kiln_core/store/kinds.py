"""The four kinds of artifact: each adds its own fields, and where its files keep them."""

import hashlib
import json
import keyword
import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from kiln_core.store.artifact import Artifact, Origin
from kiln_core.store.databases import HEADER, MAX_SEED_BYTES, read_database
from kiln_core.store.errors import InvalidArtifact, LoadError, NotFound
from kiln_core.store.names import NOTES_FILE, checked_name, score_key, to_kiln_name
from kiln_core.store.reading import Document, read_bytes, read_record, refuse_escape
from kiln_core.store.record import Text
from kiln_core.store.score_types import ScoreType, scores_in
from kiln_core.store.tool_ids import code_tool_id
from kiln_core.store.world_tasks import (
    EFFECTS,
    SOLVING,
    Call,
    Effect,
    TaskData,
    as_lines,
    checked_effects,
    checked_now,
    checked_solution,
    checked_tasks,
    with_episode_read,
)

SEED_FILE = "initial.db"
_SEED_LOGS = ("-wal", "-journal")


class CodeTool(Artifact):
    """A function that a model can call."""

    kind = "tool"
    stem = "code_tool"
    code_file = "tool.py"
    entry_point = "run"
    in_record = (
        *("name", "description", "is_archived", "tool_function_name", "tool_description"),
        *("parameters_schema", "timeout_seconds", "tool_allowlist"),
    )
    frozen_fields = (
        *("tool_function_name", "tool_description", "parameters_schema"),
        *Artifact.frozen_fields,
    )

    tool_function_name: str
    tool_description: Text = Field(min_length=1)
    """The description that the model reads. `description` is for people."""
    parameters_schema: dict[str, Any] = Field(repr=False)

    @field_validator("tool_function_name")
    @classmethod
    def _check_function_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
            raise ValueError(
                f"{name!r} must start with a letter from a to z, and have at most 64 lower-case "
                "letters, digits and underscores"
            )
        return name

    @field_validator("parameters_schema")
    @classmethod
    def _check_schema(cls, schema: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        from kiln_core.base.json_schema import schema_problem

        if schema.get("type") != "object" or not isinstance(schema.get("properties"), dict):
            raise ValueError('it needs "type": "object" and "properties" (which may be {})')
        if problem := schema_problem(schema):
            raise ValueError(problem)
        if info.data.get("stored") is None:  # Kiln loads and runs older tools that break this.
            for name in filter(keyword.iskeyword, schema["properties"]):
                raise ValueError(f"the parameter {name!r} is a Python keyword. Try '{name}_'")
        return schema

    @property
    def key(self) -> str:
        return self.tool_function_name

    @property
    def tool_id(self) -> str:
        """The id by which an allowlist names this version."""
        return code_tool_id(self.id)

    @classmethod
    def key_in(cls, document: Document) -> str:
        return str(document.get("tool_function_name", ""))

    @field_validator("tool_allowlist")
    @classmethod
    def _check_not_itself(cls, ids: list[str], info: ValidationInfo) -> list[str]:
        if code_tool_id(str(info.data.get("id"))) in ids:
            raise ValueError("a tool cannot list its own id")
        return ids

    def ready_to_save(self) -> Self:
        try:
            json.dumps(self.parameters_schema, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError) as error:
            message = f"parameters_schema: it must be plain JSON ({error})."
            raise InvalidArtifact(message, "parameters_schema") from None
        return super().ready_to_save()


def _own_score(fields: dict[str, Any]) -> dict[str, ScoreType]:
    name = to_kiln_name(fields.get("name", ""), 32)
    return {name if score_key(name) else "score": "pass_fail"}


class CodeScorer(Artifact):
    """A function that scores an output: a code judge, in Kiln's words."""

    kind = "scorer"
    stem = "eval_config"
    code_file = "scorer.py"
    entry_point = "score"
    in_record = ("name",)
    in_properties: ClassVar = ("reference_keys", "timeout_seconds", "tool_allowlist")
    in_notes = ("description", "is_archived", "reuse")
    frozen_fields = ("score_keys", "reference_keys", *Artifact.frozen_fields)
    also_merged = ("scores", "task", "eval")
    own_files = ("runs",)

    scores: dict[str, ScoreType] = Field(default_factory=_own_score, min_length=1)
    """The scores by name. The default is its eval's, or one pass/fail score of its own name."""
    reference_keys: list[Text] = Field(default_factory=list)
    timeout_seconds: int = Field(default=180, ge=1, le=300)
    task: str | None = None
    eval: str | None = None

    @field_validator("scores")
    @classmethod
    def _check_scores(cls, scores: dict[str, ScoreType]) -> dict[str, ScoreType]:
        names: dict[str, str] = {}
        for name in scores:
            if not (key := score_key(checked_name(name, 32))):
                raise ValueError(f"{name!r} needs a letter from a to z or a digit, to make its key")
            if names.setdefault(key, name) != name:
                raise ValueError(f"{names[key]!r} and {name!r} would share the key {key!r}")
        return {checked_name(name, 32): type for name, type in scores.items()}

    @property
    def score_keys(self) -> dict[str, ScoreType]:
        """The keys that `score` must return, with their types."""
        return {score_key(name): type for name, type in self.scores.items()}

    @property
    def scope(self) -> tuple[str, ...]:
        return tuple(name for name in (self.task, self.eval) if name)

    @property
    def scores_were_given(self) -> bool:
        return "scores" in self.model_fields_set or self.scores != _own_score(vars(self))

    def changed(self, /, **changes: Any) -> Self:
        kept = dict(vars(self))
        if not self.scores_were_given:
            del kept["scores"]
        return type(self)(**kept | changes)

    @classmethod
    def key_in(cls, document: Document) -> str | None:
        properties = document.get("properties")
        is_code = isinstance(properties, dict) and properties.get("type") == "code_eval"
        return super().key_in(document) if is_code else None

    @classmethod
    def inputs(cls, folder: str) -> list[str]:
        eval = os.path.dirname(os.path.dirname(folder))
        task = os.path.dirname(os.path.dirname(eval))
        return [
            *super().inputs(folder),
            f"{eval}/{NOTES_FILE}",
            f"{eval}/eval.kiln",
            f"{task}/task.kiln",
        ]

    @classmethod
    def fields_in(cls, path: Path, document: Document) -> Document:
        if cls.key_in(document) is None:
            raise LoadError(path, "it is another kind of judge. Only a code judge is a scorer.")
        if document.get("config_type") != "v2":
            raise LoadError(path, 'the "config_type" of a code judge must be "v2".')
        fields = super().fields_in(path, document)
        properties = document["properties"]
        fields.update((k, properties[k]) for k in (*cls.in_properties, "code") if k in properties)
        *_, eval_file, task_file = map(Path, cls.inputs(str(path.parent)))
        if eval_file.exists():
            eval = read_record(eval_file, "eval")
            fields.update(scores=scores_in(eval_file, eval), eval=eval.get("name"))
        if task_file.exists():
            fields["task"] = read_record(task_file, "task").get("name")
        return fields

    def record(self) -> Document:
        record = super().record()
        stored = {k: v for k, v in record.pop("properties", {}).items() if k != "code"}
        own = {"type": "code_eval"} | {name: getattr(self, name) for name in self.in_properties}
        del record["model_type"]
        return record | {
            "model_name": None,
            "model_provider": None,
            "config_type": "v2",
            "properties": stored | own,
            "model_type": self.stem,
        }


class World(Artifact):
    """A FastAPI app over SQLite, whose endpoints are an agent's tools."""

    kind = "world"
    stem = "world"
    code_file = "world.py"
    entry_point = "app"
    entry_is_function = False
    max_code_bytes = 4 * 2**20
    in_record = ("name", "description", "is_archived", "timeout_seconds", "tool_allowlist")
    in_notes = ("now", "system_prompt", "ends", *Artifact.in_notes)
    frozen_fields = ("now", "system_prompt", "ends", *Artifact.frozen_fields)
    also_merged = ("seed",)
    own_files = ("verifiers", *(SEED_FILE + suffix for suffix in ("", "-shm", *_SEED_LOGS)))

    given_seed: bytes | None = Field(default=None, exclude=True, repr=False)
    seed_path: Path | None = Field(default=None, exclude=True, repr=False)
    """The SQLite file that `seed` is read from, unless bytes were given."""
    now: Annotated[str | None, BeforeValidator(checked_now)] = None
    """The moment, in UTC, at which each episode starts. Without one, it has the real clock."""
    system_prompt: Text | None = Field(default=None, repr=False)
    """The policy that its agents are given."""
    ends: list[Text] = Field(default_factory=list)
    """The tools whose call ends a conversation."""

    def __init__(self, /, **fields: Any) -> None:
        if "seed" in fields:
            fields.update(given_seed=fields.pop("seed"), seed_path=None)
        super().__init__(**fields)

    @field_validator("uses", "tool_allowlist")
    @classmethod
    def _refuse_tools(cls, tools: Any, info: ValidationInfo) -> Any:
        if tools and not info.data.get("origin", Origin()).from_disk:
            raise InvalidArtifact(
                f"A world cannot call tools or models, so leave out {info.field_name}. A tool can "
                "call a world instead: see Episode.provide().",
                info.field_name,
            )
        return tools

    @field_validator("given_seed")
    @classmethod
    def _check_seed(cls, seed: bytes | None) -> bytes | None:
        if seed and not seed.startswith(HEADER):
            raise InvalidArtifact("The seed must be the bytes of a SQLite database.", "seed")
        if seed and len(seed) > MAX_SEED_BYTES:
            raise InvalidArtifact(f"The seed may have at most {MAX_SEED_BYTES:,} bytes.", "seed")
        return seed

    @property
    def seed(self) -> bytes | None:
        """The database that each episode starts from."""
        if self.given_seed is not None or self.seed_path is None:
            return self.given_seed
        if any(os.path.exists(f"{self.seed_path}{log}") for log in _SEED_LOGS):
            if self.path:
                refuse_escape(self.seed_path)
            return read_database(self.seed_path)  # Some committed rows are only in the log.
        return read_bytes(self.seed_path, MAX_SEED_BYTES)

    def behaviour(self) -> dict[str, str]:
        seed = self.seed
        summary = f"{len(seed):,} bytes, SHA-256 {hashlib.sha256(seed).hexdigest()}" if seed else ""
        return super().behaviour() | {SEED_FILE: summary}

    def clone(self, /, **changes: Any) -> Self:
        # The clone may outlive the folder that holds the seed.
        return super().clone(**changes if "seed" in changes else changes | {"seed": self.seed})

    @classmethod
    def inputs(cls, folder: str) -> list[str]:
        return [*super().inputs(folder), f"{folder}/{SEED_FILE}"]

    @classmethod
    def fields_in(cls, path: Path, document: Document) -> Document:
        seed = path.with_name(SEED_FILE)
        refuse_escape(seed)
        return super().fields_in(path, document) | {"seed_path": seed if seed.exists() else None}

    def folder_contents(self, notes: Document | None = None) -> dict[str, bytes]:
        seed = self._check_seed(self.seed)
        return ({SEED_FILE: seed} if seed else {}) | super().folder_contents(notes)


class Verifier(Artifact):
    """A function that decides, from a world's database and an answer, whether a task was done."""

    kind = "verifier"
    stem = "verifier"
    code_file = "verifier.py"
    entry_point = "verify_task_completion"
    max_code_bytes = 2**20
    in_record = ("name", "description", "is_archived", "task", "timeout_seconds", "tool_allowlist")
    in_notes = (*SOLVING, "tasks", *Artifact.in_notes)
    frozen_fields = ("task", "answer", *Artifact.frozen_fields)
    also_merged = ("solution", EFFECTS, "tasks")

    task: Text = ""
    """What the agent is asked to do."""
    world: str | None = None
    """The key of its world. It serves every version of that world."""
    solution: Annotated[list[Call] | None, BeforeValidator(checked_solution)] = Field(
        default=None, repr=False
    )
    """Calls that do the task. It is empty if the task needs none, and None if they are unknown."""
    answer: Text | None = Field(default=None, repr=False)
    """The final answer that goes with the solution."""
    solution_effects: Annotated[list[Effect] | None, BeforeValidator(checked_effects)] = Field(
        default=None, repr=False
    )
    """What each of the solution's calls did when it was kept or confirmed."""
    tasks: Annotated[list[TaskData], BeforeValidator(checked_tasks)] = Field(
        default_factory=list, repr=False
    )
    """Many tasks, in place of `task`, `solution` and `answer`."""

    @model_validator(mode="before")
    @classmethod
    def _read_episode(cls, given: Any) -> Any:
        return with_episode_read(given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.tasks and (self.task or self.solution is not None or self.answer is not None):
            raise InvalidArtifact(
                "With tasks, the text, the solution and the answer go in each task's own dict.",
                "tasks",
            )
        return self

    @property
    def all_tasks(self) -> list[TaskData]:
        """Its `tasks`, or else its one task as such a dict, whose id is the verifier's key."""
        known = {name: getattr(self, name) for name in SOLVING}
        own = {name: value for name, value in known.items() if value is not None}
        return self.tasks or [{"id": self.key, "task": self.task, **own}]

    def find_task(self, id: str | int | None = None) -> TaskData:
        """Return the task with this id. A verifier that has only one needs no id."""
        tasks = self.all_tasks
        if id is None and len(tasks) == 1:
            return tasks[0]
        if found := next((task for task in tasks if str(task["id"]) == str(id)), None):
            return found
        some = ", ".join(repr(task["id"]) for task in tasks[:5])
        problem = f"has {len(tasks):,} tasks, so name one" if id is None else f"has no task {id!r}"
        raise NotFound(f"{self.key} {problem}. Its ids begin with {some}.")

    def name_of(self, task: TaskData) -> str:
        """Return the name that reports and checks give to one of its tasks."""
        return f"{self.key}#{task['id']}" if self.tasks and task else self.key

    def behaviour(self) -> dict[str, str]:
        solution = "none" if self.solution is None else as_lines(self.solution)
        lists = {EFFECTS: as_lines(self.solution_effects or ()), "tasks": as_lines(self.tasks)}
        return super().behaviour() | {"solution": solution} | lists

    def folder_contents(self, notes: Document | None = None) -> dict[str, bytes]:
        empty = {"solution": self.solution == [], "answer": self.answer == ""}  # But not absent.
        noted = {name: getattr(self, name) for name, is_empty in empty.items() if is_empty}
        return super().folder_contents(noted | (notes or {}))

    @property
    def scope(self) -> tuple[str, ...]:
        return (self.world,) if self.world else ()

    @classmethod
    def inputs(cls, folder: str) -> list[str]:
        return [*super().inputs(folder), f"{os.path.dirname(os.path.dirname(folder))}/world.kiln"]

    @classmethod
    def fields_in(cls, path: Path, document: Document) -> Document:
        fields = super().fields_in(path, document)
        if os.path.exists(world_file := cls.inputs(str(path.parent))[-1]):
            fields["world"] = World.key_in(read_record(world_file, "world"))
        return fields
