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

from kiln_core.authoring import signature_of
from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted
from kiln_core.guest.worlds import ALSO_OFFERED, ALWAYS_OFFERED
from kiln_core.store import Project, Verifier, World
from kiln_core.store.world_tasks import TaskData
from kiln_core.views.blocks import Block, Card, Note
from kiln_core.views.view import View
from kiln_core.worlds.awm_source import for_awm_runners, for_one_task, may_give_a_number
from kiln_core.worlds.datafile import scenario_key
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.folder import DATABASES, ENVS_FILE, VERIFIER_FILES, AwmFolder
from kiln_core.worlds.programs import parameters_of
from kiln_core.worlds.seed_dates import moment_of
from kiln_core.worlds.seeds import seed_from_sql, seed_of

SHOWN_PROBLEMS, SHOWN_CLOCKS = 50, 8
LONG_AGO, RECENT = "1971-01-01T00:00:00", "1990"
"""A seed is built at LONG_AGO, so any date after RECENT was written out in its SQL."""
UNDATED = "2026-01-01T12:00:00"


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
    clocks: list[str] = []
    for scenario in [source.require(name) for name in only] or source.scenarios:
        try:
            found, now = _dated(source, scenario)
            world = World(
                name=found.name,
                code=found.code,
                seed=seed_of(found),
                now=now,
                description=source.description(scenario),
                origin=found.origin,
            )
            statuses[project.worlds.save_version(world).status] += 1
        except KilnError as error:
            done.problems.append(f"{scenario}: {error}")
            continue
        done.worlds.append(world.key)
        clocks += [f"{world.key} {now}"] if now else []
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
    if clocks:
        listed = ", ".join(clocks[:SHOWN_CLOCKS]) + (", ..." if clocks[SHOWN_CLOCKS:] else "")
        done.notes.append(f"Each clock is set from its seed, and --now changes it: {listed}.")
    return done


def _dated(source: AwmFolder, scenario: str) -> tuple[World, str | None]:
    """Return a world and the moment that its seed suggests, at which a missing seed is built."""
    found = source.world(scenario, LONG_AGO)
    now = moment_of(seed_of(found))
    if found.seed_path:
        return found, now
    if now is None or now < RECENT:  # Any dates that it has come from the clock.
        now = UNDATED
    return source.world(scenario, now), now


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
    code = for_awm_runners(world.code)
    append(ENVS_FILE, {"scenario": scenario, "db_path": f"./{database}", "full_code": code})
    if world.description:
        append("gen_scenario.jsonl", {"name": scenario, "description": world.description})
    rows = [row for each in _in_order(world, verifiers) for row in _task_rows(each, done)]
    append("gen_tasks.jsonl", {"scenario": scenario, "tasks": [row["task"] for row in rows]})
    for index, row in enumerate(rows):
        append(VERIFIER_FILES[0], {"scenario": scenario, "task_idx": index} | row)
    done.notes += _left_behind(world, verifiers)
    done.worlds.append(world.key)


def _task_rows(verifier: Verifier, done: Transfer) -> list[dict[str, Any]]:
    """Return a row for each task that the format can hold, and note why others are left out."""
    parameters, rows = parameters_of(verifier), []
    if unknown := [name for name in parameters if name in ALSO_OFFERED and name != "task"]:
        done.problems.append(f"{verifier.key}: the format has no {unknown[0]} to give a verifier.")
        return []
    takes_the_usual = "task" not in parameters and (
        set(parameters) >= set(ALWAYS_OFFERED)
        or signature_of(verifier.code, verifier.entry_point).parameters.keys() > set(parameters)
    )
    needs_wrapping = not takes_the_usual or may_give_a_number(verifier.code)
    for task in verifier.all_tasks:
        if lacking := _lacking(task):
            done.problems.append(f"{verifier.name_of(task)}: the format has no {lacking}.")
            continue
        code = for_one_task(verifier.code, parameters, task) if needs_wrapping else verifier.code
        rows.append({"task": task["task"], "verification": {"code": code}})
    done.verifiers += bool(rows)
    return rows


def _lacking(task: TaskData) -> str | None:
    if task.get("setup"):
        return "set-up SQL for one task"
    return "simulated user" if task.get("user") and not task.get("task") else None


def _left_behind(world: World, verifiers: list[Verifier]) -> list[str]:
    """Say what the exported world and tasks will be without."""
    tasks = [task for verifier in verifiers for task in verifier.all_tasks]
    lost = {
        "the pinned clock": world.now,
        "system prompts": world.system_prompt or any(each.get("system_prompt") for each in tasks),
        "the tools that end a conversation": world.ends,
        "solutions": any(each.get("solution") is not None for each in tasks),
        "simulated users": any(each.get("user") for each in tasks),
        "partial rewards (less than 1 becomes 0)": any(
            may_give_a_number(v.code) for v in verifiers
        ),
    }
    named = ", ".join(name for name, is_lost in lost.items() if is_lost)
    notes = [f"{world.key} loses what this format has no place for: {named}."] if named else []
    carriers = [each.key for each in (world, *verifiers) if each.files]
    return notes + [f"{key} carries files, which this format has no place for." for key in carriers]


def _in_order(world: World, verifiers: list[Verifier]) -> list[Verifier]:
    """Sort verifiers so that imported ones keep their order, and the author's own follow them."""

    def place(verifier: Verifier) -> tuple[float, str]:
        imported = re.fullmatch(rf"{re.escape(world.key)}_([0-9]+)", verifier.key)
        return int(imported[1]) if imported else float("inf"), verifier.key

    return sorted(verifiers, key=place)
