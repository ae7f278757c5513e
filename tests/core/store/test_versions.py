import shutil
import sqlite3
import tempfile
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiln_core.store import (
    Ambiguous,
    CodeScorer,
    Conflict,
    InvalidArtifact,
    NotFound,
    Project,
    World,
)
from tests.core.store.samples import (
    MAKERS,
    change,
    database,
    prepared,
    read,
    scorer,
    snapshot,
    tool,
    verifier,
    world,
)


@pytest.fixture(params=MAKERS)
def kind(request, project):
    return prepared(project, request.param)


def test_a_change_makes_a_version_archives_the_old_and_carries_its_tests(kind):
    collection, make = kind
    first = collection.save(make("it"))
    collection.save_file("it", "test_it.py", "def test_it(): pass\n")
    for name in "data/rows.csv", "__pycache__/x.pyc":
        (first.folder / name).parent.mkdir()
        (first.folder / name).write_text("1")
    result = collection.save_version(make("it", n=1))
    second = result.artifact
    assert (result.status, result.previous.id) == ("updated", first.id)
    assert "+" + second.code.splitlines()[-1] in result.diff
    assert list(collection) == [second] == [collection.current(first)]
    assert [(v.id, v.is_archived) for v in collection.versions("it")] == [
        (first.id, True),
        (second.id, False),
    ]
    assert second.test_files() == [second.folder / "test_it.py"]
    assert (second.folder / "data/rows.csv").exists()
    assert not (second.folder / "__pycache__").exists()
    assert read(second.folder / "kiln_nb.json") == {"replaces": first.id, "version": 2}


def test_run_all_writes_nothing_and_replace_goes_back(project, kind):
    collection, make = kind
    first, second = collection.save(make("it")), collection.save(make("it", n=1))
    before = snapshot(project.folder)
    old, new = collection.save_version(make("it")), collection.save_version(make("it", n=1))
    assert (old.status, old.artifact.id, new.status) == ("superseded", first.id, "unchanged")
    assert second.id in old.message
    assert snapshot(project.folder) == before
    assert collection.save_version(make("it"), replace=True).status == "restored"
    assert [current.id for current in collection] == [first.id]


@pytest.mark.parametrize("way", ["replace", "open", "clone"])
def test_someone_elses_version_is_not_superseded_unseen(project, kind, way):
    collection, make = kind
    change(collection.save(make("it")).path, created_by="someone-else")
    collection = Project.open(project.folder).collection(collection.kind)
    draft = make("it", n=1)
    with pytest.raises(Conflict, match=r"someone-else.*--replace"):
        collection.save(draft)
    if way == "open":
        collection.mark_opened(collection["it"])
    if way == "clone":
        draft = collection["it"].clone(code=draft.code)
    assert collection.save_version(draft, replace=way == "replace").status == "updated"


def test_two_current_versions_are_refused_until_one_is_archived(kind):
    collection, make = kind
    first = collection.save(make("it"))
    merged = shutil.copytree(first.folder, first.folder.with_name("theirs"))
    change(merged / first.path.name, id="2")
    for use in lambda: collection["it"], lambda: collection.save(make("it", n=1), replace=True):
        with pytest.raises(Ambiguous, match=r"2 current versions.*\.archive\("):
            use()
    collection.archive("2")
    assert collection["it"] == first
    assert collection.problems == []


def test_archive_edit_and_delete(project, kind):
    collection, make = kind
    heard = []
    stop = project.subscribe(lambda a: heard.append(a.id))
    saved = collection.save(make("it"))
    code = snapshot(saved.folder)[saved.code_path]
    collection.archive("it")
    with pytest.raises(NotFound, match="unarchive"):
        collection["it"]
    assert collection.by_id(saved.id).is_archived
    collection.unarchive("it")
    edited = collection.edit("it", name="New name", description="Notes")
    assert (edited.path, collection["New name"].description) == (saved.path, "Notes")
    assert snapshot(saved.folder)[saved.code_path] == code
    edited.delete()
    assert not saved.folder.exists()
    assert heard == [saved.id] * 5
    stop()
    collection.save(make("it"))
    assert len(heard) == 5


@pytest.mark.parametrize(
    "fields",
    [
        {"timeout_seconds": 5},
        {"reuse": True},
        {"tool_allowlist": ["kiln_tool::code::1"]},
        {"tool_description": "Other"},
        {"parameters_schema": {"type": "object", "properties": {}}},
    ],
)
def test_everything_that_a_tool_does_counts_as_a_change(project, fields):
    project.tools.save(tool(name="Add up"))
    result = project.tools.save_version(tool(**fields))
    assert result.status == "updated"
    assert result.diff
    assert project.tools["add"].behaviour() == tool(**fields).behaviour()
    assert result.artifact.name == "Add up"
    assert "reuse" not in read(result.artifact.path)


def test_a_change_inside_a_default_list_or_dict_is_saved(project):
    made, judge = tool(), CodeScorer(name="judge", code=scorer().code)
    made.tool_allowlist.append("kiln_tool::add_numbers")
    judge.reference_keys.append("answer")
    judge.scores["tone"] = "five_star"
    assert project.tools.save(made).tool_allowlist == ["kiln_tool::add_numbers"]
    saved = project.scorers.save(judge)
    assert (saved.reference_keys, list(saved.scores)) == (["answer"], ["judge", "tone"])


def test_unarchiving_through_a_copy_leaves_one_current(project):
    first = project.tools.save(tool())
    project.tools.save(tool(n=1))
    old = project.tools.by_id(first.id)
    assert project.tools.save_version(old).status == "superseded"
    old.is_archived = False
    old.save_to_file()
    assert [current.id for current in project.tools] == [first.id]


def test_a_save_keeps_the_origin_and_a_load_is_from_disk(project):
    assert not project.tools.save(tool()).origin.from_disk
    assert project.find("add").clone().origin.from_disk
    with pytest.raises(NotFound, match="Did you mean add"):
        project.tools["ad"]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("ssrad"), st.integers(0, 2)), max_size=8))
def test_any_history_follows_the_table_of_versions(steps):
    with tempfile.TemporaryDirectory() as folder:
        tools = Project.open(folder, create=True).tools
        saved, current = set(), None
        for step, n in steps:
            if step in "sr":
                tools.save(tool(n=n), replace=step == "r")
                current = n if step == "r" or n not in saved else current
                saved.add(n)
            elif current is not None:
                (tools.archive if step == "a" else tools.delete)("add")
                saved -= {current} if step == "d" else set()
                current = None
            assert [t.code for t in tools] == ([] if current is None else [tool(n=current).code])
            assert sorted(t.code for t in tools.all()) == [tool(n=n).code for n in sorted(saved)]


def test_a_new_seed_is_a_new_version_of_a_world(project):
    first = project.worlds.save(world())
    clone = first.clone()
    second = project.worlds.save(world(seed=database(2)))
    assert (first.seed, second.seed_path.read_bytes()) == (database(1), database(2))
    assert project.worlds.save(world(seed=None)).seed is None
    first.delete()
    assert clone.seed == database(1)


def test_a_seed_is_saved_with_the_rows_in_its_write_ahead_log(project, tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db", isolation_level=None)) as live:
        live.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7")
        saved = project.worlds.save(World(name="w", code="", seed_path=tmp_path / "live.db"))
    with closing(sqlite3.connect(saved.seed_path)) as copy:
        assert copy.execute("SELECT * FROM t").fetchall() == [(7,)]


def test_finding_what_uses_a_tool(project):
    ids = [project.tools.save(tool()).tool_id]
    for collection, make in (project.tools, tool), (project.scorers, scorer):
        collection.save(make("caller", tool_allowlist=ids))
        caller = collection.save(make("caller", n=1, tool_allowlist=ids))
        collection.save(make("other"))
        assert collection.using(*ids) == [caller]


def test_verifiers_serve_every_version_of_their_world(project):
    first = project.worlds.save(world())
    saved = project.verifiers.save(verifier())
    second = project.worlds.save(world(n=1))
    assert project.verifiers.of("shop") == [saved]
    assert project.verifiers.save_version(verifier()).status == "unchanged"
    assert project.verifiers.save(verifier("other")).folder.parents[1] == second.folder
    first.delete()
    project.worlds.save(world(n=2))
    project.worlds.edit("shop", name="store")
    assert [(v.world, v.key) for v in project.verifiers] == [
        ("store", "bought"),
        ("store", "other"),
    ]


def test_two_worlds_may_use_one_verifier_name(project):
    for name in "shop", "bank":
        project.worlds.save(world(name))
        project.verifiers.save(verifier(world=name))
    assert project.verifiers["bank/bought"].world == "bank"
    assert project.verifiers.problems == []
    with pytest.raises(Ambiguous, match="'shop/bought'"):
        project.verifiers["bought"]
    with pytest.raises(NotFound, match="no world named 'mall'"):
        project.verifiers.save(verifier(world="mall"))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_checkout_with_other_line_ends_is_unchanged(project, kind):
    collection, make = prepared(project, kind)
    old, new = collection.save(make()), collection.save(make(n=1))
    for saved in old, new:
        saved.code_path.write_bytes(saved.code.replace("\n", "\r\n").encode())
    before = snapshot(project.folder)
    assert collection.save_version(make(n=1)).status == "unchanged"
    assert collection.save_version(make()).status == "superseded"
    assert snapshot(project.folder) == before


@pytest.mark.parametrize("kind", ["scorer", "world", "verifier"])
@pytest.mark.parametrize(
    ("first", "second"), [("Length ≥ 100", "Length ≤ 100"), ("C++ check", "C# check"), ("👍", "👎")]
)
def test_names_that_differ_only_in_symbols_never_replace_each_other(project, kind, first, second):
    collection, make = prepared(project, kind)
    saved = collection.save(make(name=first))
    for other in make(name=second), make(n=1, name=second), saved.clone(name=second):
        with pytest.raises(Conflict, match="would both be called"):
            collection.save(other, replace=True)
    assert collection[first] == saved
    for n, name in enumerate([first.upper(), saved.key], 1):
        assert collection.save_version(make(n=n, name=name)).status == "updated"
    collection.archive(saved.key)
    assert collection.save_version(make(name=second)).status == "created"


def test_such_names_made_in_kiln_can_be_told_apart_and_renamed(project):
    long = project.scorers.save(scorer(name="Length ≥ 100"))
    short = project.scorers.save(scorer(name="other", eval=long.eval))
    change(short.path, name="Length ≤ 100")
    [problem] = project.scorers.problems
    assert "are both called length_100" in problem.cause
    assert project.scorers["Length ≤ 100"].id == short.id
    project.scorers.edit(short.id, name="At most 100")
    assert [each.name for each in project.scorers] == ["At most 100", "Length ≥ 100"]


def test_a_score_is_not_filed_under_another_with_the_same_key(project):
    project.scorers.save(scorer("a", scores={"Length ≥ 9": "pass_fail"}, eval="e"))
    project.scorers.save(scorer("b", scores={"length ≥ 9": "pass_fail"}, eval="e"))
    with pytest.raises(Conflict, match=r"Length ≥ 9.*Length ≤ 9"):
        project.scorers.save(scorer("c", scores={"Length ≤ 9": "pass_fail"}, eval="e"))


@pytest.mark.parametrize("later", ["kiln_tool::openenv::1::x", "mcp::hosted::1", "a2a::7"])
def test_a_tool_id_from_a_later_kiln_is_kept_but_cannot_be_added(project, later):
    change(project.tools.save(tool()).path, tool_allowlist=[later])
    loaded = project.tools["add"]
    assert project.tools.save(loaded.clone(code=tool(n=1).code)).tool_allowlist == [later]
    with pytest.raises(InvalidArtifact, match="not the id"):
        loaded.clone(tool_allowlist=[later, f"{later}2"])


def test_a_scorer_that_another_name_once_archived_can_be_brought_back(project):
    long = project.scorers.save(scorer(name="Length ≥ 100"))
    change(project.scorers.save(scorer(n=1, name="Length ≥ 100")).path, name="Length ≤ 100")
    assert len(project.scorers.all()) == 2
    project.scorers.edit(long.id, name="At least 100")
    project.scorers.unarchive(long.id)
    assert [each.name for each in project.scorers] == ["At least 100", "Length ≤ 100"]


def test_earlier_tasks_are_found_among_a_verifiers_archived_versions(project):
    def with_tasks(book):
        tasks = [{"task": "Buy it.", "solution": [("buy", {"book": book})]}]
        return MAKERS["verifier"](task="", tasks=tasks)

    project.worlds.save(MAKERS["world"]())
    first, _, _ = (project.verifiers.save(with_tasks(book)) for book in (1, 2, 3))
    again = project.verifiers.save_version(with_tasks(1))
    assert (again.status, again.artifact.id) == ("superseded", first.id)
    assert project.verifiers.save_version(with_tasks(True)).status == "updated"
