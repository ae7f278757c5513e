"""Save the passing episodes of a rollout as the solutions of their tasks."""

from collections.abc import Iterable
from typing import Any

from kiln_core.authoring import save
from kiln_core.base.errors import KilnError
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.added_columns import REWARD
from kiln_core.rollouts.changed_rows import BEYOND, CHANGES
from kiln_core.rows.results import ScoredRow
from kiln_core.store import Project, Verifier
from kiln_core.store.world_tasks import TaskData
from kiln_core.worlds.keeping import KeptSolutions, from_trace, with_solutions

MOST_TRIED = 3
"""How many of a task's passing episodes are played again, until one repeats."""


def keep_solutions(runner: Engine, rows: Iterable[ScoredRow], replace: bool) -> KeptSolutions:
    """Save, for each task, the passing episode that did least."""
    if (project := runner.project) is None:
        raise KilnError(
            "Solutions are saved in a project. Give the runner one, and import the worlds."
        )
    by_verifier: dict[tuple[str, str], dict[str, list[dict[str, Any]]]] = {}
    for row in rows:
        tasks = by_verifier.setdefault(
            (row.input["world"], row.input["task"].partition("#")[0]), {}
        )
        passing = tasks.setdefault(row.input["task"], [])
        if row.scores.get(REWARD) == 1:
            passing[:] = sorted([*passing, dict(row.input)], key=_effort)[:MOST_TRIED]
    done = KeptSolutions()
    for (world, key), tasks in by_verifier.items():
        found: dict[str, TaskData] = {}
        for name, passing in tasks.items():
            try:
                verifier = project.verifiers[f"{world}/{key}"]
                if solved := _solution(runner, project, verifier, name, passing, replace):
                    found |= solved
                    done.kept.append(f"{world}/{name}")
            except KilnError as error:
                done.skipped[f"{world}/{name}"] = str(error)
        if found:
            save(runner, with_solutions(verifier, found), replace=True)
    return done


def _effort(cells: dict[str, Any]) -> tuple[bool, int, int]:
    changed = sum(sum(table["counts"].values()) for table in (cells.get(CHANGES) or {}).values())
    return bool(cells.get(BEYOND)), changed, cells["tool_calls"]


def _solution(
    runner: Engine,
    project: Project,
    verifier: Verifier,
    name: str,
    passing: list[dict[str, Any]],
    replace: bool,
) -> dict[str, TaskData]:
    task = verifier.find_task(name.partition("#")[2] or None)
    if task.get("solution") is not None and not replace:
        return {}
    problem = KilnError("No episode earned the full reward.")
    for cells in passing:
        if cells["task_input"] != (task.get("task") or ""):
            raise KilnError("The saved task's text is not the one that was run.")
        try:
            world, answer = project.worlds[cells["world"]], cells["output"] or ""
            return {
                str(task["id"]): from_trace(runner, world, verifier, task, cells["trace"], answer)
            }
        except KilnError as error:
            problem = error
    raise problem
