import json
import shutil

import pytest

from kiln_nb.cli import main
from tests.core.store.samples import change, scorer, snapshot, tool, write_run


@pytest.fixture
def check(project, capsys):
    def run(*flags):
        status = main(["check", str(project.folder), "--json", *flags])
        result = json.loads(capsys.readouterr().out)
        assert result["ok"] == (status == 0)
        return status, {(f["category"], f["name"], f["message"]) for f in result["findings"]}

    return run


def with_test(collection, artifact):
    saved = collection.save(artifact)
    collection.save_file(saved, "test_it.py", "def test_it(): pass\n")
    return saved


def test_a_sound_project_passes_and_none_of_its_code_runs(project, check, tmp_path):
    trace = tmp_path / "ran"
    with_test(project.tools, tool(code=f"open({str(trace)!r}, 'w')\ndef run(a): pass"))
    with_test(project.scorers, scorer())
    before = snapshot(tmp_path)
    assert check("--strict") == (0, set())
    assert snapshot(tmp_path) == before


def test_stale_and_untested_fail_only_when_strict(project, check):
    old = with_test(project.tools, tool())
    project.tools.save(tool("caller", tool_allowlist=[old.tool_id]))
    project.tools.save(tool(n=1))
    project.scorers.archive(project.scorers.save(scorer()))
    status, findings = check()
    assert (status, check("--strict")[0]) == (0, 1)
    assert {finding[:2] for finding in findings} == {
        ("stale", "caller"),
        ("stale", "short"),
        ("untested", "caller"),
    }


@pytest.mark.parametrize(
    ("damage", "category", "words"),
    [
        (lambda t: t.code_path.write_text("def run(:"), "broken", "SyntaxError"),
        (lambda t: t.code_path.write_text(t.code, "utf-8-sig"), "broken", "byte order mark"),
        (lambda t: t.path.write_text(t.path.read_text(), "utf-16"), "broken", "byte order mark"),
        (lambda t: t.code_path.write_text("def run(a, b): pass"), "broken", "run needs `b`"),
        (lambda t: t.code_path.write_text("def run(): pass"), "broken", "does not take it"),
        (lambda t: t.path.unlink(), "broken", "tool.py is unused"),
        (lambda t: t.test_files()[0].write_text("def test(:"), "broken", "test_it.py"),
        (lambda t: change(t.path, name="café"), "broken", "decomposed"),
        (lambda t: change(t.path, id=None), "broken", 'no "id"'),
        (lambda t: change(t.path, tool_allowlist=["kiln_tool::code::1"]), "broken", "not in"),
        (lambda t: change(t.path, tool_allowlist=["mcp::local::1::x"]), "broken", "server"),
        (lambda t: shutil.copytree(t.folder, t.folder.with_name("x")), "duplicated", "same id"),
    ],
)
def test_each_fault_is_named(project, check, damage, category, words):
    damage(with_test(project.tools, tool()))
    status, [finding] = check()
    assert (status, finding[0]) == (1, category)
    assert words in finding[2]


def test_plain_output(project, capsys):
    saved = project.scorers.save(scorer())
    write_run(saved.folder.parents[3], "1", None)
    project.tools.save(tool()).code_path.write_text("\x1b[2J")
    assert main(["check", str(project.folder)]) == 1
    printed = capsys.readouterr().out
    assert printed.endswith("demo (1 scorer): 2 broken, 1 untested.\n")
    assert "broken: code_tools/" in printed
    assert "\x1b" not in printed


def test_it_sees_the_files_that_a_test_run_would(project, check):
    (below := project.tools.save(tool()).folder / "tests").mkdir()
    (below / "test_it.py").write_text("def test_it(): pass\n")
    assert check("--strict") == (0, set())
    for folder in (below, project.folder):
        (folder / "conftest.py").write_text("def broken(:\n")
    assert [finding[0] for finding in check()[1]] == ["broken", "broken"]


def test_a_broken_tool_is_not_said_to_be_missing(project, check):
    called = project.tools.save(tool())
    with_test(project.tools, tool("caller", tool_allowlist=[called.tool_id]))
    called.path.write_text("<<<<<<< HEAD\n")
    assert ("broken", "caller", f"it uses {called.tool_id}, which cannot be loaded.") in check()[1]


def test_signatures_are_judged_only_where_the_source_settles_them(project, check):
    supplied = "def given(f): return lambda a: f(1, a)\n@given\ndef run(db, a): pass"
    with_test(project.tools, tool(code=supplied))
    saved = with_test(project.scorers, scorer())
    assert check("--strict") == (0, set())
    saved.code_path.write_text("def score(output, answer): pass")
    status, [finding] = check()
    assert (status, finding[:2]) == (1, ("broken", "short"))


def test_a_name_that_fits_several_is_reported(project, check):
    for task in "One", "Two":
        with_test(project.scorers, scorer(task=task))
    status, [(category, name, message)] = check()
    assert (status, check("--strict")[0], category, name) == (0, 1, "ambiguous", "short")
    assert "One/short/short" in message
    assert project.scorers["Two/short/short"].task == "Two"


def test_a_tool_id_from_a_later_kiln_is_a_warning(project, check):
    change(with_test(project.tools, tool()).path, tool_allowlist=["kiln_tool::openenv::1::x"])
    status, [finding] = check()
    assert (status, finding[0]) == (0, "unsupported")
