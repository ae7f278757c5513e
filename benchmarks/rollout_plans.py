"""A scripted model for the real worlds, and a folder that repeats them under new names."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.world_plans import plan_for
from kiln_core.worlds import AwmFolder, ScriptedModel, WorldTask


def real_folder() -> Path | None:
    if "AWM_DATA" not in os.environ:
        print("Set AWM_DATA to run the episodes (docs/development.md).")
        return None
    return Path(os.environ["AWM_DATA"])


def scripts_for(folder: Path) -> dict[str, list[Any]]:
    """Five calls that succeed, for each world."""
    episodes = plan_for(folder, working_calls=5)["episodes"]
    return {episode["task"]["scenario"]: episode["calls"] for episode in episodes}


def scripted(scripts: dict[str, list[Any]]) -> Callable[[WorldTask], ScriptedModel]:
    return lambda task: ScriptedModel([*scripts[task.scenario.partition("_copy")[0]], "Done."])


def repeat_worlds(real: Path, folder: Path, count: int) -> None:
    """Each copy's code differs by a comment, and none is loaded in another's place."""
    source = AwmFolder(real)
    tasks = [list(source.tasks([scenario])) for scenario in source.scenarios]
    (folder / "databases").mkdir()
    with (
        (folder / "gen_envs.jsonl").open("w") as envs,
        (folder / "gen_verifier.pure_code.jsonl").open("w") as verifiers,
    ):
        for number in range(count):
            own = tasks[number % len(tasks)]
            world, name = own[0].world, f"{own[0].scenario}_copy{number}"
            shutil.copy(world.seed_path, folder / "databases" / f"{name}.db")
            print(json.dumps({"scenario": name, "full_code": f"{world.code}\n# {name}"}), file=envs)
            for task in own:
                row = {"scenario": name, "task_idx": task.task_idx, "task": task.message}
                row["verification"] = {"code": task.verifier.code}
                print(json.dumps(row), file=verifiers)
