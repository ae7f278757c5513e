"""Eight published worlds, and strands-env itself."""

import json
import re
from collections import Counter

import pytest

from benchmarks.world_plans import OURS, THEIRS, episode_of, plan_for, run_plan
from kiln_core.worlds import AwmFolder, export_folder, import_folder
from kiln_core.worlds.world_check import check_all
from tests.core.worlds.samples import BARE, library, verifier
from tests.core.worlds.test_episode import TITLES

pytestmark = pytest.mark.timeout(900)  # The first run installs strands-env.


def test_the_check_finds_the_known_faults(outside_data, warm_runner):
    checks = list(check_all(warm_runner, AwmFolder(outside_data("AWM_DATA"))))
    assert [check.tools for check in checks] == [26, 18, 17, 10, 21, 23, 11, 17]
    findings = [finding for check in checks for finding in check.findings]
    known = {"passes_untouched": 4, "hidden_endpoint": 5, "write_fails": 8, "stale_clock": 4}
    assert Counter(f.kind for f in findings) == known
    assert sum("Done." in finding.message for finding in findings) == 3


def comparable(value):
    """Without what the clock decides."""
    text = re.sub(r"20\d\d-\d\d-\d\d[T ][\d:.]+", "TIME", json.dumps(value, sort_keys=True))
    return json.loads(text)


def without_corrections(value):
    """Without the parts of a schema that strands-env gets wrong: see docs/agentworldmodel.md."""
    if isinstance(value, list):
        return list(map(without_corrections, value))
    if not isinstance(value, dict):
        return value
    if {"type": "null"} in value.get("anyOf", ()):
        value = value["anyOf"][0] | value
    kept = value.keys() - {"anyOf", "examples"}
    return {key: without_corrections(value[key]) for key in kept}


def test_an_agent_sees_what_it_sees_in_strands_env(outside_data):
    plan = plan_for(outside_data("AWM_DATA"))
    ours, theirs = (comparable(run_plan(module, "replay", plan)) for module in (OURS, THEIRS))
    assert sum(r["status"] == "success" for world in ours for r in world["results"]) > 80
    refused = 0
    ours, theirs = without_corrections(ours), without_corrections(theirs)
    for our_world, their_world in zip(ours, theirs, strict=True):
        for position, result in enumerate(their_world["results"]):
            # It refuses a tool whose schema has malformed `examples`, and leaves out a body that
            # has no fields. We make both calls.
            text = result["content"][0]["text"]
            if "in metaschema" in text or '"loc":["body"],"msg":"Field required"' in text:
                their_world["results"][position] = our_world["results"][position]
                refused += 1
        assert our_world == their_world
    assert refused == 7


def test_strands_env_runs_an_export(outside_data, project, tmp_path):
    import_folder(project, outside_data("AWM_DATA"), only=["Rover"])
    project.worlds.save(library())
    project.worlds.save(library(f"{BARE}connect = lambda: sqlite3.connect('x')\n{TITLES}", "plain"))
    for name in ("library", "plain"):
        project.verifiers.save(verifier().changed(world=name))
    export_folder(project, tmp_path / "out")
    folder = AwmFolder(tmp_path / "out")
    calls = {"library": [("add_book", {"title": "Dune"})], "plain": [("add", {"title": "Dune"})]}
    tasks = [next(folder.tasks([name])) for name in ("library", "plain", "rover")]
    episodes = [episode_of(task, calls.get(task.scenario, [])) for task in tasks]
    seen = run_plan(THEIRS, "replay", {"envs_path": str(folder.envs_path), "episodes": episodes})
    assert [(each["reward"], each["status"]) for each in seen] == [
        (1, "success"),
        (1, "success"),
        (0, "success"),
    ]
    assert len(seen[2]["tools"]) == 17
