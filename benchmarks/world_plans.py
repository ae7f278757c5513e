"""Scripted episodes in real worlds, run by one program on kiln-nb and on strands-env."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from dev import peer_python
from kiln_core import Runner
from kiln_core.worlds import AwmFolder, Episode, WorldTask

PROGRAM = Path(__file__).parent / "peers" / "worlds_program.py"
OURS, THEIRS = "kiln_core.worlds", "strands_env.environments.agent_world_model"
_BY_FORMAT = {"date": "2025-03-04", "date-time": "2025-03-04T05:06:07", "time": "05:06:07"}


def example(schema: dict[str, Any], name: str = "") -> Any:
    """A plausible value. Every id is 1, which most tables of most seeds have."""
    schema = schema | schema.get("anyOf", [{}])[0]
    match schema.get("type"):
        case "object":
            return {
                key: example(schema["properties"][key], key) for key in schema.get("required", ())
            }
        case "array":
            return [example(schema.get("items", {}), name)]
        case "integer" | "number":
            return 1
        case "boolean":
            return True
    guess = "date" if "date" in name else "date-time" if name.endswith(("_at", "_time")) else None
    return schema.get("enum", [_BY_FORMAT.get(schema.get("format", guess), "active")])[0]


def episode_of(task: WorldTask, calls: list[Any], answer: str = "Done.") -> dict[str, Any]:
    fields = {
        "message": task.message,
        "scenario": task.scenario,
        "task_idx": task.task_idx,
        "verify_code": task.verifier.code,
        "initial_db_path": str(task.world.seed_path),
    }
    return {"task": fields, "calls": calls, "answer": answer}


def plan_for(folder: Path, working_calls: int | None = None) -> dict[str, Any]:
    """Each world's first task, calling every tool; or only so many calls that succeed."""
    source, episodes = AwmFolder(folder), []
    with Runner() as runner:
        for scenario in source.scenarios:
            task = next(source.tasks([scenario]))
            with Episode(runner, task.world) as episode:
                calls = [(tool.name, example(tool.parameters_schema)) for tool in episode.tools]
                if working_calls:
                    good = [call for call in calls if not episode.try_call(*call).is_error]
                    # The first is timed again and again, so it must be one that can be repeated.
                    good.sort(key=lambda call: episode.try_call(*call).is_error)
                    calls = (good * working_calls)[:working_calls]
            episodes.append(episode_of(task, calls))
    return {"envs_path": str(source.envs_path), "episodes": episodes}


def run_plan(module: str, command: str, plan: dict[str, Any]) -> Any:
    python = sys.executable if module == OURS else peer_python("strands")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "plan.json")).write_text(json.dumps(plan))
        words = [python, "-P", PROGRAM, module, command, file]
        printed = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, cwd=folder)
    return json.loads(printed.stdout.splitlines()[-1])
