"""Saving over the versions that were edited: renames, moves, merges, and numbers that stay."""

import shutil

import pytest

from kiln_core import Project, authoring
from kiln_core.authoring import consequences
from kiln_core.base.errors import KilnError
from kiln_core.store import Ambiguous, Conflict, SaveError, disk
from tests.core.store.samples import MAKERS, prepared, scorer, snapshot, tool, verifier, world

LONG = "def run(a):\n    first = 1\n    a += 0\n    a += 0\n    last = 2\n    return a\n"
TESTS = "def test_a():\n    assert 1\n\n\ndef test_b():\n    assert 2\n"


def numbers(collection, name):
    return sorted(collection.numbers(name).values())


@pytest.mark.parametrize("kind", MAKERS)
def test_a_rename_keeps_history_and_tests(project, kind):
    saved, make = prepared(project, kind)
    first = saved.save(make("old"))
    saved.save_file(first, "test_it.py", TESTS)
    renamed = saved.save_version(make("new", 1), over=[first]).artifact
    assert saved.keys() == ["new"]
    assert saved.current(first).id == renamed.id
    assert [each.id for each in saved.versions("new")] == [first.id, renamed.id]
    assert (renamed.folder / "test_it.py").read_text() == TESTS


def test_a_renamed_world_keeps_its_verifiers(project):
    first = project.worlds.save(world())
    project.verifiers.save(verifier())
    project.worlds.save_version(world("store", 1), over=[first])
    assert [each.key for each in project.verifiers.of("store")] == ["bought"]


def test_a_verifier_stays_put_when_its_world_changes_and_moves_when_told_to(project):
    project.worlds.save(world())
    first = project.verifiers.save(verifier())
    for newer in world(n=1), world("other"):
        project.worlds.save(newer)
    assert project.verifiers.save_version(verifier(), over=[first]).status == "unchanged"
    moved = project.verifiers.save_version(verifier(world="other"), over=[first]).artifact
    assert [each.world for each in project.verifiers] == ["other"]
    assert project.verifiers.numbers(moved) == {first.id: 1, moved.id: 2}
    project.verifiers.unarchive(first)
    assert [each.world for each in project.verifiers] == ["shop"]


def test_a_name_that_a_rename_left_starts_a_history_of_its_own(project):
    first = project.tools.save(tool("old"))
    project.tools.save_file(first, "test_it.py", TESTS)
    project.tools.save_version(tool("new"), over=[first])
    other = project.tools.save(tool("old", 5))
    assert (numbers(project.tools, "old"), other.test_files()) == ([1], [])
    assert project.tools.current(first).key == "new"


def test_making_a_version_from_before_a_rename_current_undoes_the_rename(project):
    first = project.tools.save(tool("old"))
    project.tools.save_version(tool("new"), over=[first])
    project.tools.unarchive(first)
    assert (project.tools.keys(), numbers(project.tools, "old")) == (["old"], [1, 2])


@pytest.mark.parametrize(
    "change", [{"eval": "other"}, {"task": "Other"}, {"scores": {"b": "five_star"}}]
)
def test_a_scorer_that_moves_stays_one_scorer(project, change):
    first = project.scorers.save(scorer())
    moved = project.scorers.save_version(first.clone(**change), True, over=[first]).artifact
    assert project.scorers["short"].id == moved.id
    assert project.scorers.numbers("short") == {first.id: 1, moved.id: 2}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_save_over_a_version_that_was_overtaken_writes_nothing(project, kind):
    saved, make = prepared(project, kind)
    first = saved.save(make("it"))
    saved.save(make("it", 1))
    before = {path: file[0] for path, file in snapshot(project.folder).items()}
    for name, over in ("it", [first]), ("other", [first]), ("it", []):
        with pytest.raises(Conflict, match="not the one that was edited"):
            saved.save_version(make(name, 2), over=over, files={"test_it.py": TESTS})
    assert {path: file[0] for path, file in snapshot(project.folder).items()} == before


def test_a_hand_edit_overtakes_too(project):
    first = project.tools.save(tool())
    first.code_path.write_text(tool(n=7).code)
    with pytest.raises(Conflict):
        project.tools.save_version(tool(n=1), over=[first])


@pytest.mark.parametrize("n", [0, 1], ids=["tests alone", "a new version"])
def test_a_full_disk_at_the_last_test_file_leaves_nothing_saved(project, monkeypatch, n):
    first = project.tools.save(tool())
    before, write = snapshot(project.folder), disk._write

    def fill_up(path, data):
        if data == b"# last":
            raise OSError(28, "No space left on device")
        write(path, data)

    monkeypatch.setattr(disk, "_write", fill_up)
    with pytest.raises(SaveError):
        files = {"test_a.py": TESTS, "test_b.py": "# last"}
        project.tools.save_version(tool(n=n), over=[first], files=files)
    assert snapshot(project.folder) == before


@pytest.mark.parametrize("has_notes", [True, False], ids=["ours", "as Kiln writes them"])
def test_numbers_stay_when_a_version_is_deleted(project, has_notes):
    versions = [project.tools.save(tool(n=n)) for n in range(4)]
    for notes in [] if has_notes else list(project.folder.rglob("kiln_nb.json")):
        notes.unlink()
    project.tools.delete(versions[0])
    project.tools.delete(versions[2])
    project.tools.save(tool(n=9))
    assert numbers(project.tools, "add") == [2, 4, 5]


def diverge(project, tmp_path, ours, theirs, our_tests=TESTS, their_tests=TESTS):
    """Leave the files that git does after merging two branches that each saved a version."""
    first = project.tools.save(tool(code=LONG))
    project.tools.save_file(first, "test_it.py", TESTS)
    branch = Project.open(shutil.copytree(project.folder, tmp_path / "branch"))
    other = branch.tools.save_version(first.clone(**theirs), files={"test_it.py": their_tests})
    project.tools.save_version(first.clone(**ours), files={"test_it.py": our_tests})
    shutil.copytree(other.artifact.folder, first.folder.with_name(other.artifact.folder.name))
    return project.tools.diverged("add")


def test_two_current_versions_merge_with_their_settings_and_tests(project, tmp_path):
    schema = {"type": "object", "properties": {"a": {"type": "integer", "description": "A."}}}
    both = diverge(
        project,
        tmp_path,
        {"code": LONG.replace("first = 1", "first = 10"), "timeout_seconds": 5},
        {"code": LONG.replace("last = 2", "last = 20"), "parameters_schema": schema},
        TESTS.replace("assert 1", "assert 10"),
        TESTS.replace("assert 2", "assert 20"),
    )
    with pytest.raises(Ambiguous, match="%kiln_edit add"):
        project.tools["add"]
    merged = project.tools.merge(both)
    assert merged.conflicts == []
    project.tools.save_version(merged.artifact, over=both)
    saved = project.tools["add"]
    assert saved.code == LONG.replace("= 1\n", "= 10\n").replace("= 2\n", "= 20\n")
    assert (saved.timeout_seconds, saved.parameters_schema) == (5, schema)
    tests = TESTS.replace("t 1", "t 10").replace("t 2", "t 20")
    assert [file.read_text() for file in saved.test_files()] == [tests]
    assert numbers(project.tools, "add") == [1, 2, 2, 3]


def test_a_merge_drops_neither_side_of_a_conflict(project, tmp_path):
    ours, theirs = (
        {"code": LONG.replace("first = 1", f"first = {n}"), "tool_description": f"Said {n}."}
        for n in (10, 11)
    )
    both = diverge(project, tmp_path, ours, theirs, f"{TESTS}# ours\n", f"{TESTS}# theirs\n")
    merged = project.tools.merge(both)
    assert all(part in merged.artifact.code for part in ("<<<<<<<", "first = 10", "first = 11"))
    assert merged.artifact.tool_description == "Said 10."
    assert "Said 11." in merged.conflicts[1]
    saved = project.tools.save_version(merged.artifact.changed(code=LONG), over=both).artifact
    assert sorted(file.read_text().split()[-1] for file in saved.test_files()) == ["ours", "theirs"]


def test_callers_are_moved_to_a_renamed_tool_with_their_code_and_stubs(project, runner):
    first = project.tools.save(tool("old", 1))
    code = "from kiln import tools as t\ndef run(a):\n    old = 'é'; return t.old(a=a) + old\n"
    caller = project.tools.save(tool("caller", code=code, tool_allowlist=[first.tool_id]))
    project.tools.save_file(caller, "test_it.py", "kiln_tools.expect('old', {}, 'old')\n")
    (said,) = consequences.of_renaming(project, first, renamed := tool("new", 2))
    assert said.endswith(": caller.")
    project.tools.save_version(renamed, over=[first])
    assert runner.call("caller", {"a": 1}).output == "2é"
    authoring.update_callers(runner, "new")
    assert runner.call("caller", {"a": 1}).output == "3é"
    (tests,) = project.tools["caller"].test_files()
    assert tests.read_text() == "kiln_tools.expect('new', {}, 'old')\n"


def test_a_caller_that_looks_a_renamed_tool_up_by_a_string_is_not_moved(project, runner):
    first = project.tools.save(tool("old"))
    code = "from kiln import tools\ndef run(a):\n    return getattr(tools, 'old')(a=a)\n"
    caller = project.tools.save(tool("caller", code=code, tool_allowlist=[first.tool_id]))
    project.tools.save_version(tool("new"), over=[first])
    with pytest.raises(KilnError, match="Edit caller to call new"):
        authoring.update_callers(runner, "new")
    assert project.tools["caller"].id == caller.id
