"""The files of a local server: those that it is started from, and those that it writes."""

import json
import shutil
from pathlib import Path

import pytest

from kiln_core import Project, Runner
from kiln_core.mcp.definitions import define
from tests.core.mcp.helpers import PLAIN, relay

WHERE = """
TOOLS["where"] = lambda: __file__
TOOLS["visits"] = lambda: print(file=open("visits", "a")) or str(os.path.getsize("visits"))
if __name__"""
SERVER = Path(PLAIN["args"][0]).read_text().replace("\nif __name__", WHERE)
ENTRY = {"command": "python", "args": ["server.py"]}


def saved_files(folder):
    return {file.name: file.read_text() for file in folder.glob("*/external_tool_servers/*/*")}


@pytest.mark.parametrize(
    ("notebook", "file"),
    [(".", "server.py"), (".", "demo/server.py"), ("demo", "demo/server.py")],
)
def test_a_clone_runs_its_own_copy_of_a_server(tmp_path, monkeypatch, notebook, file):
    first, clone = tmp_path / "first", tmp_path / "clone"
    project = Project.open(first / "demo", create=True)
    (first / file).write_text(SERVER)
    monkeypatch.chdir(first / notebook)
    with Runner(project) as runner:
        runner.catalog.servers.add("s", ENTRY)
    saved = saved_files(first)
    for_kiln = json.loads(saved["external_tool_server.kiln"])["properties"]
    assert for_kiln["args"] == [str(first / file)]

    shutil.copytree(first, clone)
    monkeypatch.chdir(clone / notebook)
    with Runner(Project.open(clone / "demo")) as runner:
        assert str(clone / file) in runner.catalog.servers.statuses()[0].problem
        runner.catalog.servers.add("s", ENTRY)
    assert saved_files(clone) == saved
    with Runner(Project.open(clone / "demo", trust=True)) as runner:
        assert relay(runner, "where") == str(clone / file)


def test_a_project_that_moves_alone_keeps_the_server_that_was_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").write_text(SERVER)
    with Runner(Project.open(tmp_path / "demo", create=True)) as runner:
        runner.catalog.servers.add("s", ENTRY)
    moved = shutil.copytree(tmp_path / "demo", tmp_path / "elsewhere" / "demo")
    assert Project.open(moved).servers["s"].properties["args"] == [str(tmp_path / "server.py")]


def test_flags_variables_and_new_files_get_their_whole_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").touch()
    entry = {"command": "x", "args": ["--config=a.toml", "./new.db", "org/repo", "1.5"]}
    properties = define(entry | {"env": {"CONFIG": "a.toml"}}).properties
    config, new = str(tmp_path / "a.toml"), str(tmp_path / "new.db")
    assert properties["args"] == [f"--config={config}", new, "org/repo", "1.5"]
    assert properties["env_vars"] == {"CONFIG": config}


def test_what_a_server_writes_outlasts_a_restart(runner, project):
    (project.folder / "server.py").write_text(SERVER)
    for expected in ("1", "2"):
        runner.catalog.servers.add("s", ENTRY)
        assert relay(runner, "visits") == expected
