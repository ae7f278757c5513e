"""Import an AgentWorldModel folder into a project, and export a project's worlds as one."""

import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted
from kiln_core.store import Project, Verifier, World
from kiln_core.views.blocks import Block, Card, Note
from kiln_core.views.view import View
from kiln_core.worlds.awm_source import for_awm_runners
from kiln_core.worlds.datafile import scenario_key
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.folder import DATABASES, ENVS_FILE, VERIFIER_FILES, AwmFolder
from kiln_core.worlds.seeds import seed_from_sql, seed_of, settled

SHOWN_PROBLEMS = 50


@dataclass(repr=False)
class Transfer(View):
    """What was moved. Each of `problems` is something that was left behind, and why."""

    verb: str
    folder: str
    worlds: list[str] = field(default_factory=list)
    verifiers: int = 0
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        moved = f"{counted(len(self.worlds), 'world')} and {counted(self.verifiers, 'verifier')}"
        return f"{self.verb} {moved} {'from' if self.verb == 'Imported' else 'to'} {self.folder}."

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def blocks(self) -> Iterator[Block]:
        body = [Note(", ".join(self.worlds)), *map(Note, self.notes)]
        body += (Note(f"Left out: {each}", "warning") for each in self.problems[:SHOWN_PROBLEMS])
        if more := len(self.problems[SHOWN_PROBLEMS:]):
            body.append(Note(f"And {more:,} more, in .problems."))
        yield Card(self.summary, body=body)


def import_folder(
    project: Project, folder: str | os.PathLike[str], only: Iterable[str] = ()
) -> Transfer:
    """Save each world and its verifiers. No code is run, and a second import changes nothing."""
    source, done = AwmFolder(folder), Transfer("Imported", os.fspath(folder))
    statuses: Counter[str] = Counter()
    for scenario in [source.require(name) for name in only] or source.scenarios:
        try:
            found = source.world(scenario)
            world = World(
                name=found.name,
                code=found.code,
                seed=_seed_to_save(project, found),
                description=source.description(scenario),
                origin=found.origin,
            )
            statuses[project.worlds.save_version(world).status] += 1
        except KilnError as error:
            done.problems.append(f"{scenario}: {error}")
            continue
        done.worlds.append(world.key)
        for verifier in source.verifiers(scenario):
            try:
                statuses[project.verifiers.save_version(verifier).status] += 1
                done.verifiers += 1
            except KilnError as error:
                done.problems.append(f"{verifier.key}: {error}")
    done.problems[:0] = source.problems
    notes = {
        "unchanged": "were already in the project.",
        "updated": "became new versions of what the project had; the old ones are archived.",
        "superseded": "have been edited in the project since, and the edits stay current.",
    }
    done.notes = [
        f"{statuses[key]:,} of them {note}" for key, note in notes.items() if statuses[key]
    ]
    return done


def _seed_to_save(project: Project, world: World) -> bytes:
    seed = seed_of(world)
    return seed if world.seed_path else settled(seed, project.worlds.versions(world.key))


def export_folder(
    project: Project, folder: str | os.PathLike[str], only: Iterable[str] = ()
) -> Transfer:
    """Write a new folder that strands-env runs. It appears whole or not at all."""
    target, only = Path(folder).expanduser().absolute(), list(only)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise WorldError(f"{target} is not empty. Export to a new folder, or remove that one.")
    worlds = [project.worlds[name] for name in dict.fromkeys(only)] or list(project.worlds)
    if not worlds:
        raise WorldError("The project has no worlds to export.")
    done = Transfer("Exported", os.fspath(folder))
    broken = [*([] if only else project.worlds.problems), *project.verifiers.problems]
    done.problems = list(map(str, broken))
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".export-", dir=target.parent))
    try:
        (staging / "new" / DATABASES).mkdir(parents=True)
        for world in worlds:
            _export_world(staging / "new", world, project.verifiers.of(world), done)
        if target.exists():
            target.rmdir()
        (staging / "new").rename(target)
    finally:
        shutil.rmtree(staging)
    return done


def _export_world(folder: Path, world: World, verifiers: list[Verifier], done: Transfer) -> None:
    def append(name: str, row: dict[str, Any]) -> None:
        with (folder / name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(row) + "\n")

    scenario = scenario_key(world.key)
    if not scenario or (folder / DATABASES / f"{scenario}.db").exists():
        scenario = scenario_key(f"{scenario or 'world'}_{world.id}")
        done.notes.append(f"{world.key} is the scenario {scenario}.")
    if not (seed := seed_of(world)):
        done.notes.append(f"{world.key} has no seed, so its initial database is empty.")
    database = f"{DATABASES}/{scenario}.db"
    (folder / database).write_bytes(seed or seed_from_sql(""))
    for each in filter(lambda each: each.files, [world, *verifiers]):
        done.notes.append(f"{each.key} carries files, which this format has no place for.")
    code = for_awm_runners(world.code)
    append(ENVS_FILE, {"scenario": scenario, "db_path": f"./{database}", "full_code": code})
    if world.description:
        append("gen_scenario.jsonl", {"name": scenario, "description": world.description})
    numbered = _numbered(world, verifiers)
    append("gen_tasks.jsonl", {"scenario": scenario, "tasks": [v.task for _, v in numbered]})
    for index, verifier in numbered:
        row = {"scenario": scenario, "task_idx": index, "task": verifier.task}
        append(VERIFIER_FILES[0], row | {"verification": {"code": verifier.code}})
    done.worlds.append(world.key)
    done.verifiers += len(verifiers)


def _numbered(world: World, verifiers: list[Verifier]) -> list[tuple[int, Verifier]]:
    """Number verifiers so that imported ones keep their order, and the author's own follow them."""

    def place(verifier: Verifier) -> tuple[float, str]:
        imported = re.fullmatch(rf"{re.escape(world.key)}_([0-9]+)", verifier.key)
        return int(imported[1]) if imported else float("inf"), verifier.key

    return list(enumerate(sorted(verifiers, key=place)))
