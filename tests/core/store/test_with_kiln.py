"""Both ways with the real kiln-ai, and a real project made by the Kiln app."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from kiln_core.check import check
from kiln_core.store import Project, ToolServer
from tests.core.store.samples import scorer, snapshot, tool, verifier, world, write_run


@pytest.fixture(scope="module")
def shared(tmp_path_factory, kiln_python):
    """A project that we saved in, after Kiln has added to it and run all of it."""
    home = tmp_path_factory.mktemp("both")
    project = Project.open(home / "café v1.2", create=True)
    project.tools.save(tool("plus"))
    plus = project.tools.save(tool("plus", n=1, name="café 한국", reuse=True))
    code = "from kiln import tools\rasync def run(a):\r\n    return 'é' + tools.plus(a=a)"
    project.tools.save(tool("outer", code=code, tool_allowlist=[plus.tool_id]))
    old = project.scorers.save(scorer(description="Notes"))
    new = project.scorers.save(scorer(n=10))
    write_run(new.folder.parents[3], "1", "hi")
    write_run(new.folder.parents[3], "2", "hello there")
    project.scorers.save_runs(old, {"1": {"short": 0.5}})
    project.worlds.save(world())
    project.verifiers.save(verifier())
    properties = {"server_url": "https://example.invalid/mcp", "secret_header_keys": ["X-Key"]}
    project.servers.save(ToolServer(name="ours", type="remote_mcp", properties=properties))
    command = [kiln_python, Path(__file__).with_name("kiln_side.py"), project.path]
    environment = os.environ | {"HOME": str(home)}
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    found = json.loads(printed.splitlines()[-1])
    return SimpleNamespace(project=project, old=old, new=new, found=found)


def test_kiln_loads_and_runs_our_tools_and_would_write_the_same_bytes(shared):
    assert shared.found["tools"] == {"plus": "3", "outer": "é3", "twice": "4"}
    assert shared.found["rewritten"] == []
    assert shared.found["servers"] == ["ours", "theirs"]


def test_kilns_eval_runner_uses_our_scorers_and_our_eval_runs(shared):
    scores = shared.found["scores"]
    assert scores[shared.new.id] == [["1", {"short": 1.0}], ["2", {"short": 1.0}]]
    assert scores[shared.old.id] == [["1", {"short": 0.5}], ["2", {"short": 0.0}]]
    assert shared.project.scorers.save_runs(shared.new, {"1": {"short": 1.0}}) == 0


def test_we_load_and_save_again_what_kiln_wrote_changing_nothing(shared):
    project = shared.project
    before = snapshot(project.folder)
    for collection, name in (project.tools, "Twice over"), (project.scorers, "their_judge"):
        theirs = collection[name]
        assert theirs.folder_contents() == {
            f.name: f.read_bytes() for f in (theirs.path, theirs.code_path)
        }
        theirs.save_to_file()
        assert collection.save_version(theirs.clone()).status == "unchanged"
    project.servers.save(project.servers["theirs"])
    assert [(run.output, run.rating) for run in project.tasks["Theirs"].runs()] == [("hello", 4)]
    assert {finding.category for finding in check(project).findings} == {"untested"}
    assert snapshot(project.folder) == before


def test_we_run_what_kiln_wrote(shared):
    from kiln_core import Runner

    with Runner(shared.project) as runner:
        assert runner.call("twice", {"a": 2}).output == shared.found["tools"]["twice"]
        judge = shared.project.scorers["Their Judge"]
        assert runner.score(judge, output="hello").scores == {"is_long": 5}


def test_a_project_from_2025_opens_unchanged(outside_data):
    folder = outside_data("KILN_DEMO_PROJECT")
    before = snapshot(folder)
    project = Project.open(folder)
    runs = [run for task in project.tasks for run in task.runs()]
    labels = [run.ratings["Correctness"] for run in runs if "Correctness" in run.ratings]
    assert (len(runs), sum(".mp4" in run.output for run in runs)) == (1352, 857)
    assert (len(labels), sum(labels)) == (34, 26)
    assert sum(len(task.evals) for task in project.tasks) == 6
    assert (list(project.scorers), check(project).findings) == ([], [])
    assert snapshot(folder) == before
