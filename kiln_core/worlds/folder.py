"""Read worlds and verifiers from an AgentWorldModel folder where it lies."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from kiln_core.store import Origin, Verifier, World
from kiln_core.store.names import identifier
from kiln_core.store.reading import refuse_escape
from kiln_core.worlds.datafile import ScenarioFile, data_file
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.seeds import seed_from_statements
from kiln_core.worlds.tasks import WorldTask

ENVS_FILE = "gen_envs.jsonl"
VERIFIER_FILES = ("gen_verifier.pure_code.jsonl", "gen_verifier.jsonl")
DATABASES = "databases"
A = TypeVar("A", World, Verifier)


def world_name(scenario_key: str) -> str:
    return identifier(scenario_key[:100].rstrip("_"), "world")


def world_in(envs: ScenarioFile, scenario: str, **fields: Any) -> World:
    """Make a scenario's world without compiling it, which is slow. The sandbox finds any error."""
    key = envs.require(scenario)
    code = _code(envs, key)
    return _unchecked(World, name=world_name(key), code=code, **fields)


def _unchecked(kind: type[A], **fields: Any) -> A:
    # Left to its default, each list takes pydantic longer than all the rest.
    declared = kind.model_fields.items()
    lists: dict[str, Any] = {name: [] for name, each in declared if each.default_factory is list}
    return kind.model_construct(origin=Origin(from_disk=True), **(lists | fields))


@lru_cache(maxsize=32)
def _code(envs: ScenarioFile, key: str) -> str:
    line, row = envs.rows(key)[0]
    code = row["full_code"]
    if not isinstance(code, str) or len(code) > World.max_code_bytes:
        raise WorldError(
            f'{envs.path.name}, line {line}: "full_code" must be text of at most '
            f"{World.max_code_bytes:,} characters."
        )
    return code


def verifier_of(world: World, index: int, code: str, task: str) -> Verifier:
    """Make a task's verifier without compiling it. A syntax error shows when it is run."""
    name = f"{world.key}_{index}"
    return _unchecked(Verifier, name=name, code=code, task=task, world=world.key)


class AwmFolder:
    """A folder with gen_envs.jsonl, verifiers, and databases/ or the files to build them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = Path(path).expanduser().absolute()
        places = [given, given / "outputs", *([given.parent] if given.name == ENVS_FILE else [])]
        found = next((place for place in places if (place / ENVS_FILE).is_file()), None)
        if found is None:
            raise WorldError(f"{given} is not an AgentWorldModel folder: it has no {ENVS_FILE}.")
        self.path = found
        self.envs_path = found / ENVS_FILE
        self._skipped: dict[str, None] = {}

    @property
    def _envs(self) -> ScenarioFile:
        return data_file(self.envs_path, "full_code")

    @property
    def _verifiers(self) -> ScenarioFile | None:
        return self._optional(VERIFIER_FILES, "verification")

    def _optional(self, names: Iterable[str], *fields: str) -> ScenarioFile | None:
        paths = (self.path / name for name in names)
        return next((data_file(path, *fields) for path in paths if path.is_file()), None)

    @property
    def scenarios(self) -> list[str]:
        return list(self._envs.names)

    @property
    def problems(self) -> list[str]:
        """Lines that cannot be read, and the rows that `verifiers` has had to pass over so far."""
        files = filter(None, (self._envs, self._verifiers))
        return [*(problem for file in files for problem in file.problems), *self._skipped]

    def require(self, scenario: str) -> str:
        """Return the key of a scenario, however its name is written, or raise UnknownScenario."""
        return self._envs.require(scenario)

    def world(self, scenario: str, built_at: str | None = None) -> World:
        """Return a world. If its database has to be built, `built_at` is the clock for that."""
        key = self.require(scenario)
        database = self.path / DATABASES / f"{key}.db"
        if database.exists():
            refuse_escape(database)
            return world_in(self._envs, key, seed_path=database)
        return world_in(self._envs, key, given_seed=self._built_seed(key, built_at))

    def description(self, scenario: str) -> str | None:
        if (file := self._optional(["gen_scenario.jsonl"], "description", "name")) is None:
            return None
        for _, row in file.rows(scenario):
            return str(row["description"])
        self._skipped |= dict.fromkeys(file.problems)
        return None

    def _built_seed(self, key: str, now: str | None) -> bytes:
        schemas = self._optional(["gen_db.jsonl"], "db_schema")
        samples = self._optional(["gen_sample.jsonl"], "sample_data")
        if not (schemas and samples and key in schemas.names and key in samples.names):
            unread = [line for file in (schemas, samples) if file for line in file.problems[:2]]
            raise WorldError(
                f"{key} has no database: {DATABASES}/{key}.db is missing, and gen_db.jsonl and "
                f"gen_sample.jsonl do not both describe it. {' '.join(unread)}".strip()
            )
        return _build(schemas, samples, key, now)

    def verifiers(self, scenario: str) -> list[Verifier]:
        """Return a verifier for each task, in order. Of a task's rows, the first counts."""
        return [task.verifier for task in self._tasks_of(world_in(self._envs, scenario), scenario)]

    def tasks(self, only: Iterable[str] = ()) -> Iterator[WorldTask]:
        """Yield every task of these scenarios or of all, a world at a time."""
        for scenario in list(only) or self.scenarios:
            yield from self._tasks_of(self.world(scenario), scenario)

    def _tasks_of(self, world: World, scenario: str) -> list[WorldTask]:
        if (file := self._verifiers) is None:
            return []
        first: dict[int, tuple[int, dict[str, Any]]] = {}
        for line, row in file.rows(scenario):
            if isinstance(row.get("task_idx"), int) and row["task_idx"] >= 0:
                first.setdefault(row["task_idx"], (line, row))
            else:
                self._skip(file, line, 'it has no whole number for "task_idx"')
        tasks = []
        for index, (line, row) in sorted(first.items()):
            verification, text = row["verification"], row.get("task")
            code = verification.get("code") if isinstance(verification, dict) else None
            if not (isinstance(code, str) and isinstance(text, str) and text):
                self._skip(file, line, 'it needs a "task", and "code" in its "verification"')
            elif "verify_task_completion" not in code and "def verify_task" in code:
                self._skip(file, line, "it defines verify_task, which needs a model to judge")
            else:
                verifier = verifier_of(world, index, code, text)
                tasks.append(WorldTask(world=world, verifier=verifier, task_idx=index))
        return tasks

    def _skip(self, file: ScenarioFile, line: int, cause: str) -> None:
        self._skipped[f"{file.path.name}, line {line}: {cause}."] = None


@lru_cache(maxsize=16)
def _build(schemas: ScenarioFile, samples: ScenarioFile, key: str, now: str | None) -> bytes:
    try:
        tables = schemas.rows(key)[0][1]["db_schema"]["tables"]
        filled = samples.rows(key)[0][1]["sample_data"]["tables"]
        statements = [sql for table in tables for sql in (table["ddl"], *table.get("indexes", ()))]
        statements += [sql for table in filled for sql in table.get("insert_statements", ())]
        return seed_from_statements(statements, now)
    except (LookupError, TypeError, AttributeError) as error:
        raise WorldError(
            f"The rows for {key} in gen_db.jsonl and gen_sample.jsonl do not describe a database "
            f"({type(error).__name__}: {error})."
        ) from None
