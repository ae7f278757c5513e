"""Reading and writing pairs, and what other programs do to them."""

import json
import os
import shutil
import tempfile
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core.store import (
    Ambiguous,
    CodeTool,
    Conflict,
    InvalidArtifact,
    LoadError,
    NotFound,
    Project,
    StoreError,
)
from kiln_core.store.disk import encode
from tests.core.store.samples import MAKERS, change, prepared, read, snapshot, tool

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
comments = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\n"))
line_ends = st.sampled_from(["\n", "\r\n", "\r"])


@given(st.lists(st.tuples(line_ends, comments), max_size=5), line_ends | st.just(""))
def test_code_survives_byte_for_byte(lines, last):
    code = "def run(): pass" + "".join(f"{end}#{text}" for end, text in lines) + last
    with tempfile.TemporaryDirectory() as folder:
        project = Project.open(folder, create=True)
        saved = project.tools.save(tool(code=code))
        assert saved.code_path.read_bytes() == code.encode()
        assert "code" not in read(saved.path)
        before = snapshot(project.folder)
        loaded = CodeTool.load_from_file(saved.path)
        assert loaded == saved
        loaded.save_to_file()
        project.tools.save(tool(code=code))
        assert snapshot(project.folder) == before


@given(st.text(max_size=40) | st.sampled_from(["café", "한국", "a's (x) & y#!", "ﬁ ½", "a…"]))
def test_a_name_is_found_again_as_typed_or_refused_with_one_that_works(name):
    try:
        made = tool(name=name)
    except InvalidArtifact as error:
        assert "Try" in str(error)
        return
    with tempfile.TemporaryDirectory() as folder:
        project = Project.open(folder, create=True)
        saved = project.tools.save(made)
        assert project.tools[name] == saved
        assert saved.folder.parent == project.folder / "code_tools"


@given(st.sampled_from([*tool().record(), "code", "path", "origin", "stored"]), json_values)
def test_any_value_in_a_file_loads_or_is_reported_and_hides_no_other(field, value):
    with tempfile.TemporaryDirectory() as folder:
        project = Project.open(folder, create=True)
        project.tools.save(tool("good"))
        path = project.tools.save(tool("odd")).path
        change(path, **{field: value})
        listed = project.tools.all()
        assert "good" in [found.key for found in listed]
        assert len(listed) + len(project.tools.problems) == 2
        assert all(found.origin.from_disk and found.path.exists() for found in listed)


@pytest.mark.parametrize("kind", MAKERS)
def test_unknown_fields_survive_an_edit_and_a_new_version(project, kind):
    collection, make = prepared(project, kind)
    first = collection.save(make())
    change(first.path, future={"x": [1]})
    collection.edit(first, description="Notes")
    second = collection.save(make(n=1))
    assert read(first.path)["future"] == read(second.path)["future"] == {"x": [1]}
    assert second.description == "Notes"


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.unlink(), "missing"),
        (lambda file: file.write_text("def run(:\n"), "SyntaxError.*line 1"),
        (lambda file: file.write_bytes("\n# café".encode("cp1252")), "line 2 is not UTF-8"),
        (lambda file: file.write_text("x = 1", "utf-16"), "not UTF-8"),
        (lambda file: (file.unlink(), os.mkfifo(file)), "not a regular file"),
        (lambda file: os.truncate(file, 2**31), "the limit is"),
    ],
)
def test_one_broken_code_file_is_reported_with_its_cause(project, kind, damage, cause):
    collection, make = prepared(project, kind)
    good, bad = collection.save(make("good")), collection.save(make("bad"))
    damage(bad.code_path)
    assert list(collection) == [good]
    assert [(p.path, p.name) for p in collection.problems] == [(bad.code_path, "bad")]
    with pytest.raises(LoadError, match=cause):
        collection["bad"]
    assert collection.save(make("bad")) == collection["bad"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"v": 2, "model_type": "new"}', "newer format"),
        ('{"model_type": "task"}', '"model_type" must be "code_tool"'),
        ("", "not valid JSON"),
        ("[]", "JSON object"),
        ("[" * 100_000, "nested too deeply"),
        ('{\n<<<<<<< HEAD\n"a": 1\n=======\n', "merge conflict"),
    ],
    ids=range(6),
)
def test_an_unreadable_record_says_why(project, content, cause):
    saved = project.tools.save(tool())
    saved.path.write_text(content)
    assert [problem.path for problem in project.tools.problems] == [saved.path]
    with pytest.raises(NotFound, match=cause):
        project.tools["add"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_by_windows_editors_load_and_keep_their_line_ends(project, encoding):
    saved = project.tools.save(tool(description="café"))
    for file in project.path, saved.path:
        file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    saved.code_path.write_text(saved.code, "utf-8-sig")
    project = Project.open(project.folder)
    assert project.tools["add"] == saved
    if encoding != "utf-16":
        project.tools.archive("add")
        assert saved.path.read_bytes().startswith(b'{\r\n  "v": 1,\r\n')


@pytest.mark.parametrize("settled", [False, True])
def test_the_cache_notices_either_file_even_at_the_same_size_and_time(project, settled):
    saved = project.tools.save(tool(description="a"))
    for n, old, new in (1, b'"a",', b'"b",'), (2, b'"b",', b'"c",'):
        time.sleep(0.03 * settled)
        project.tools["add"], CodeTool.load_from_file(saved.path)
        for file, data in (
            (saved.code_path, tool(n=n).code.encode()),
            (saved.path, saved.path.read_bytes().replace(old, new)),
        ):
            status = file.stat()
            file.write_bytes(data)
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
            assert project.tools["add"].code == tool(n=n).code
        assert CodeTool.load_from_file(saved.folder).description == chr(new[1])


def test_unchanged_files_are_not_read_again_and_each_load_is_its_own_copy(project):
    project.tools.save(tool())
    time.sleep(0.03)
    first, second = project.tools["add"], project.tools["add"]
    assert first.code is second.code
    first.parameters_schema["properties"].clear()
    first.name = "Other"
    assert project.tools["add"] == second != first


def test_a_big_project_finds_what_other_programs_add_rename_and_remove(project):
    first = project.tools.save(tool())
    for n in range(120):
        folder = shutil.copytree(first.folder, first.folder.with_name(str(n)))
        change(folder / "code_tool.kiln", id=str(n), tool_function_name=f"t{n}", name=f"t{n}")
    assert project.tools.get("t7").id == "7"
    change(first.path, tool_function_name="plus")
    assert project.tools["plus"].id == first.id
    shutil.rmtree(first.folder)
    assert project.tools.get("plus") is None
    assert len(project.tools) == 120


def test_no_save_overwrites_a_hand_edit(project):
    loaded = project.tools.save(tool())
    loaded.code_path.write_text(tool(n=9).code)
    change(loaded.path, description="By hand")
    assert project.tools.save(loaded).code == tool(n=9).code
    loaded.name = "Renamed"
    loaded.save_to_file()
    now = project.tools["add"]
    assert (now.name, now.description, now.path) == ("Renamed", "By hand", loaded.path)
    project.tools.save(tool(n=2))
    assert loaded.code_path.read_text() == tool(n=9).code


def test_what_a_saved_tool_does_is_frozen(project):
    saved = project.tools.save(tool())
    saved.code = tool(n=1).code
    with pytest.raises(Conflict, match="frozen"):
        saved.save_to_file()
    with pytest.raises(InvalidArtifact, match="Only name and description"):
        project.tools.edit("add", timeout_seconds=1)
    assert project.tools.save(saved).folder != saved.folder


@pytest.mark.parametrize("sibling", [None, "# other\n"])
def test_inline_code_wins_and_the_next_save_moves_it_out(project, sibling):
    saved = project.tools.save(tool())
    saved.code_path.write_text(sibling) if sibling else saved.code_path.unlink()
    change(saved.path, code=tool(n=4).code)
    CodeTool.load_from_file(saved.path).save_to_file()
    assert "code" not in read(saved.path)
    assert saved.code_path.read_text() == tool(n=4).code
    assert [f.read_text() for f in saved.folder.glob("*.orig")] == [sibling] * bool(sibling)


def test_a_link_never_leads_a_file_out_of_its_folder(project, tmp_path):
    outside = tmp_path / "outside.py"
    outside.write_text(tool(n=7).code)
    saved = project.tools.save(tool())
    saved.code_path.unlink()
    saved.code_path.symlink_to(outside)
    with pytest.raises(LoadError, match="leads out of its folder"):
        project.tools["add"]
    (saved.folder / "test_tool.py").symlink_to(outside)
    project.tools.save_file("add", "test_tool.py", "# new")
    with pytest.raises(StoreError):
        project.tools.save_file("add", "../x.py", "")
    project.tools.delete("add")
    assert outside.read_text() == tool(n=7).code
    assert project.tools.save(tool(id="../../x")).folder.parent == project.folder / "code_tools"


def test_a_pair_outside_any_project(tmp_path):
    made = tool()
    with pytest.raises(StoreError, match="no file yet"):
        made.save_to_file()
    made.save_to_file(tmp_path / "add")
    assert CodeTool.load_from_file(tmp_path / "add") == made
    with pytest.raises(Conflict, match="holds another tool"):
        tool("other").save_to_file(made.path)
    (made.folder / "thesis.txt").write_text("mine")
    with pytest.raises(Conflict, match=r"thesis\.txt"):
        made.delete()
    (made.folder / "thesis.txt").unlink()
    made.delete()
    assert list(tmp_path.iterdir()) == []


def test_a_copied_folder_is_reported(project):
    saved = project.tools.save(tool())
    shutil.copytree(saved.folder, saved.folder.with_name("copy"))
    assert [problem.duplicate for problem in project.tools.problems] == [True]
    with pytest.raises(Ambiguous, match="same id"):
        project.tools["add"]


def test_opening(tmp_path):
    with pytest.raises(StoreError, match="no Kiln project"):
        Project.open(tmp_path / "v1.2")
    assert list(tmp_path.iterdir()) == []
    made = Project.open(tmp_path / "v1.2", create=True)
    again = Project.open(made.path, create=True)
    assert (made.created, again.created, again.name) == (True, False, "v1 2")
    with pytest.raises(StoreError, match=r"Did you mean .*v1\.2"):
        Project.open(tmp_path)


def test_no_project_is_made_among_anothers_artifacts(project):
    for folder in (project.folder / "code_tools", project.tools.save(tool()).folder):
        with pytest.raises(StoreError, match="is part of a project"):
            Project.open(folder, create=True)
    assert Project.open(project.folder / "scratch", create=True).created


@given(
    st.dictionaries(
        st.text(st.characters()),
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
            lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
            max_leaves=8,
        ),
        max_size=3,
    )
)
def test_json_is_laid_out_as_python_indents_it(document):
    indented = json.dumps(document, indent=2, ensure_ascii=False)
    assert encode(document) == indented.encode(errors="backslashreplace")
