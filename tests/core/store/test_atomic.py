"""Saves that are killed, run out of space, or race."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kiln_core.store import Project
from tests.core.store.samples import prepared, read, snapshot, tool
from tests.core.store.writer import ACTIONS


def in_another_process(*arguments):
    command = [sys.executable, "-B", "-m", "tests.core.store.writer", *map(str, arguments)]
    root = Path(__file__).parents[3]
    return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout


def state(collection):
    assert collection.problems == []
    return sorted(
        (a.key, a.code, a.is_archived, len(a.test_files()), getattr(a, "seed", None))
        for a in collection.all()
    )


@pytest.mark.parametrize(
    ("kind", "action", "how"),
    [
        *(("tool", action, "kill") for action in ACTIONS),
        *(("scorer", action, "kill") for action in ("create", "update", "restore")),
        ("world", "update", "kill"),
        ("verifier", "update", "kill"),
        ("tool", "update", "full"),
        ("scorer", "create", "full"),
    ],
)
def test_stopped_at_any_step_a_save_leaves_the_old_state_or_the_new(project, kind, action, how):
    collection, make = prepared(project, kind)
    collection.save_file(collection.save(make("it")), "test_it.py", "")
    collection.save(make("it", n=1))
    in_another_process("interrupt_each_step", project.folder, kind, action, how)
    copies = [Project.open(folder) for folder in sorted(project.folder.parent.glob("demo-*"))]
    states = [state(copy.collection(kind)) for copy in copies]
    old, new = state(collection), states[-1]
    assert old != new
    assert states == [old] * states.count(old) + [new] * states.count(new)
    assert states.count(old) > 2

    for copy, stopped_in in zip(copies, states, strict=True):
        staging = copy.folder / ".kiln_nb_tmp"
        if any(path.is_file() for path in staging.glob("work/**/*")):
            assert how == "kill"
            assert (staging / ".gitignore").read_text() == "*\n"
        if action != "delete" or stopped_in == old:
            ACTIONS[action](copy.collection(kind), make)
            assert not staging.exists()
        # Kiln knows nothing of a change that is half made, so the next save completes it.
        assert state(copy.collection(kind)) == new
        for artifact in copy.collection(kind).all():
            assert type(artifact).load_from_file(artifact.path) == artifact
            if kind == "scorer" and not artifact.is_archived:
                eval = read(artifact.folder.parents[1] / "eval.kiln")
                assert eval["current_config_id"] == artifact.id


def test_a_write_that_the_system_cuts_short_changes_nothing(project):
    project.tools.save(tool())
    before = snapshot(project.folder)
    assert "Could not write" in in_another_process("hit_size_limit", project.folder)
    assert snapshot(project.folder) == before


@pytest.mark.parametrize("kind", ["tool", "scorer"])
def test_processes_saving_at_once_lose_nothing_and_leave_one_current(tmp_path, kind):
    assert json.loads(in_another_process("race", tmp_path / "demo", kind)) == [0, 0, 0, 0]
    project = Project.open(tmp_path / "demo")
    assert len({version.code for version in project.collection(kind).all()}) == 24
    assert len(project.collection(kind)) == 1
    assert len(project.tasks) == (kind == "scorer")


@pytest.mark.parametrize("can_lock_a_folder", [True, False])
def test_threads_saving_at_once(project, monkeypatch, can_lock_a_folder):
    if not can_lock_a_folder:
        import filelock  # noqa: F401  It needs the module that is about to be hidden from us.

        monkeypatch.setitem(sys.modules, "fcntl", None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: project.tools.save(tool(n=n)), range(12)))
    assert (len(project.tools.all()), len(project.tools)) == (12, 1)
    assert sorted(path.name for path in project.folder.iterdir()) == ["code_tools", "project.kiln"]
