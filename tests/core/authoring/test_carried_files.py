import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core import CodeTool, Grants, Project, Runner, authoring, testing, worlds
from kiln_core.check import check
from kiln_core.store import InvalidArtifact
from kiln_sandbox import process_source

FILES = {
    "helpers.py": "from shop.prices import load\nRATE = 2\n",
    "shop/__init__.py": "",
    "shop/prices.py": "from . import tasks_test\ndef load(): return open('data/a.csv').read()\n",
    "shop/tasks_test.py": "def test_not_a_test(): assert False\n",
    "shop/unused.py": "",
    "data/a.csv": "tea,450\n",
    "private.txt": "mine",
}
CODE = '''from pathlib import Path
import helpers

def run(name: str = "data/a.csv"):
    """Read."""
    return [helpers.RATE, helpers.load(), (Path(__file__).parent / name).read_text()]
'''
CARRIED = ["data/a.csv", "helpers.py", "shop/__init__.py", "shop/prices.py", "shop/tasks_test.py"]
ANSWER = [2, "tea,450\n", "tea,450\n"]
PROBE = "def run(code):\n    exec(code, names := dict(globals()))\n    return names.get('found')\n"


@pytest.fixture(autouse=True)
def notebook(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shared():
    with Runner() as runner:
        yield runner


@pytest.fixture
def runner(project, shared):
    return Runner(project, sandbox=shared.sandbox)


def tool_of(code, files):
    schema = {"type": "object", "properties": {"code": {}}}
    names = {"name": "probe", "tool_function_name": "probe", "tool_description": "Probe."}
    return CodeTool(**names, parameters_schema=schema, code=code, files=files)


def saved(runner, name="quote", code=CODE, files=("data",)):
    return authoring.save(runner, authoring.draft_tool(runner, name, code, files=files).artifact)


def found(project, category):
    return [each for each in check(project).findings if each.category == category]


def test_what_is_imported_or_named_is_frozen_and_runs_in_a_clone(runner, project, tmp_path):
    tool = saved(runner).artifact
    assert list(tool.files) == CARRIED
    assert str(tmp_path) not in (tool.folder / "kiln_nb.json").read_text()
    clone = shutil.copytree(project.folder, tmp_path / "elsewhere" / "demo")
    Path("helpers.py").write_text("RATE = 0")
    assert Runner(Project.open(clone), sandbox=runner.sandbox).call("quote").value == ANSWER
    assert runner.call(pickle.loads(pickle.dumps(project.tools["quote"]))).value == ANSWER
    assert "--with private.txt" in runner.call(tool, {"name": "private.txt"}).error


@pytest.mark.parametrize("level", ["full", "basic", "portable"])
def test_a_call_can_change_none_of_its_files_and_see_no_others(level, monkeypatch):
    monkeypatch.setenv("KILN_SANDBOX", level)
    monkeypatch.setattr(process_source, "MOST_CARRIED", 2)
    first, second, third = (tool_of(PROBE, {"d/a.txt": text}) for text in (b"1", b"2", b"3"))
    with Runner() as runner:
        if runner.confinement.level != level:
            pytest.skip(f"this system has no {level} level")

        def run(tool, code):
            return runner.call(tool, {"code": code})

        for tool in first, second, third, first:  # The first is dropped, and laid out again.
            assert run(tool, "found = open('d/a.txt', 'rb').read().decode()").output == (
                tool.files["d/a.txt"].decode()
            )
        if runner.confined:
            place = run(first, "import os; found = os.path.realpath('d/a.txt')").output
            for code in "open('d/a.txt', 'w')", "open('d/b', 'w')", "os.remove('d/a.txt')":
                assert run(first, f"import os; {code}").failure.type == "PermissionError"
            for other in third, tool_of(PROBE, {}):
                assert run(other, f"open({place!r})").failure.type == "PermissionError"
            assert run(first, "open('new.txt', 'w'); found = open('d/a.txt').read()").output == "1"


def test_a_helper_may_have_the_name_of_an_installed_package(runner):
    code = "import yaml\ndef run(): return getattr(yaml, 'MINE', False)"
    assert runner.call(tool_of(code, {"yaml.py": b"MINE = True"})).value is True
    assert runner.call(tool_of(code, {})).value is False


def test_a_helpers_failure_names_its_own_file_and_line(runner):
    tool = tool_of("import h\ndef run(): h.go()", {"h.py": b"def go():\n    1 / 0\n"})
    assert 'File "h.py", line 2, in go\n    1 / 0' in runner.call(tool).failure.traceback


def test_tests_see_what_a_real_call_sees(runner, project):
    tool = saved(runner).artifact
    test = f"""
import helpers, pytest, tool
def test_carried(kiln_call, kiln_run):
    assert tool.run() == kiln_call() == kiln_run().value == {ANSWER}
    assert helpers.load() == {ANSWER[1]!r}
def test_not_carried():
    with pytest.raises(FileNotFoundError):
        tool.run("cases.json")
"""
    project.tools.save_files(tool, {"test_tool.py": test, "cases.json": "[]"})
    Path("helpers.py").write_text("RATE = 0")
    for run in testing.run_inline(runner, tool, test), testing.run_saved(runner, tool):
        assert run.ok and len(run.cases) == 2, str(run)
    output = subprocess.check_output([sys.executable, "-m", "pytest", project.folder], text=True)
    assert "2 passed" in output


@pytest.mark.parametrize("body", ["return open('cases.json').read()", "import beside"])
def test_a_tool_that_leans_on_its_tests_files_fails_them(runner, project, body):
    tool = project.tools.save(tool_of(f"def run():\n    {body}\n", {}))
    test = "def test_it():\n    open('cases.json')\n    import tool\n    tool.run()\n"
    project.tools.save_files(tool, {"test_tool.py": test, "cases.json": "[]", "beside.py": ""})
    assert runner.call(tool).failure.type in str(testing.run_saved(runner, tool))


def test_a_changed_helper_is_stale_until_all_are_saved_anew(runner, project):
    old = saved(runner).artifact
    code = "import helpers\ndef score(output): return {'s': helpers.RATE / 10}"
    authoring.save(runner, authoring.draft_scorer(runner, "s", code).artifact)
    project.tools.save_file(old, "test_tool.py", "")
    Path("helpers.py").write_bytes(FILES["helpers.py"].replace("\n", "\r\n").encode())
    assert found(project, "stale") == [] and saved(runner).status == "unchanged"

    Path("helpers.py").write_text("RATE = 3\nload = str\n")
    assert {each.name for each in found(project, "stale")} == {"quote", "s"}
    assert "+RATE = 3" in authoring.update_files(runner)[0].diff
    new = project.tools["quote"]
    assert runner.call(new).value[0] == 3 and runner.call(old).value[0] == 2
    assert runner.score("s", output="").scores == {"s": 0.3}
    assert not (new.folder / "shop").exists() and (new.folder / "test_tool.py").exists()
    assert found(project, "stale") == [] and authoring.update_files(runner) == []
    Path("data/b.csv").touch()
    assert "data/b.csv" in found(project, "stale")[0].message


def test_an_edit_in_a_clone_keeps_files_that_have_no_original(runner, project, monkeypatch):
    tool = saved(runner).artifact
    monkeypatch.chdir(project.folder)
    for files in ["data"], None:
        draft = authoring.draft_tool(runner, "quote", CODE + "#\n", base=tool, files=files)
        assert draft.artifact.files == tool.files


def test_grants_and_trust_do_not_pass_to_other_files(runner, project):
    tool = saved(runner).artifact
    runner.grant(tool, Grants(net=True))
    assert runner.grants_for(project.tools["quote"]).net
    (tool.folder / "helpers.py").write_text("RATE = 9\nload = str\n")
    changed = project.tools["quote"]
    assert not runner.grants_for(changed) and runner.permissions.is_from_disk(changed)


def test_a_resume_is_refused_after_a_helper_changes(runner):
    code = "import helpers\ndef score(output): return {'s': helpers.RATE / 10}"

    def score():
        scorer = authoring.draft_scorer(runner, "s", code, probe=False).artifact
        return runner.score_rows(scorer, [{"output": "a"}], out="run.jsonl", progress=False)

    score()
    Path("helpers.py").write_text("RATE = 3\n")
    with pytest.raises(Exception, match="the scorer s"):
        score()


def test_worlds_and_verifiers_carry_files(runner):
    code = """
import fastapi, helpers
app = fastapi.FastAPI()
AT_START = helpers.load()
@app.get("/price", operation_id="price")
def price(): return {"texts": [AT_START, helpers.load()]}
"""
    world = worlds.draft_world(runner, "shop", code, seed="create table t (a)", files=["data"])
    code = """
import helpers
def verify_task_completion(initial_db_path, final_db_path, final_answer):
    return {"result": "complete" if final_answer in helpers.load() else "no"}
"""
    verifier = worlds.draft_verifier(runner, "v", code, world="shop", files=["data"]).artifact
    for _ in range(2):
        with worlds.Episode(runner, world.artifact) as episode:
            assert episode.call("price") == {"texts": ANSWER[1:]}
            assert [episode.verify(verifier, each).reward for each in ("450", "9")] == [1, 0]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (".env", "looks like a secret"),
        ("keys/server.txt", "looks like a secret"),
        ("innocent.txt", "looks like a secret"),
        ("outside.txt", "link that leads out"),
        ("../up.txt", "inside"),
        ("big.bin", "64 MB.*--allow-read"),
        ("tool.py", "uses that name"),
        ("absent.csv", "no file to carry"),
    ],
)
def test_what_may_not_be_carried(runner, tmp_path_factory, name, words):
    for each in ".env", "tool.py", "big.bin":
        Path(each).write_text("A=1")
    os.truncate("big.bin", 65 * 2**20)
    os.mkdir("keys")
    Path("keys/server.txt").write_text(f"-----BEGIN RSA PRIVATE KEY-----\n{'A' * 64}\n")
    os.symlink(".env", "innocent.txt")
    (outside := tmp_path_factory.mktemp("outside") / "a.txt").touch()
    os.symlink(outside, "outside.txt")
    with pytest.raises(InvalidArtifact, match=words):
        authoring.draft_tool(runner, "t", "def run(): ...", files=[name], probe=False)


@pytest.mark.parametrize("listed", ["../../../private.txt", "link.txt", "gone.txt", 7])
def test_a_project_cannot_list_a_file_from_elsewhere(project, tmp_path, listed):
    tool = project.tools.save(tool_of(PROBE, {}))
    (tool.folder / "link.txt").symlink_to(tmp_path / "private.txt")
    (tool.folder / "kiln_nb.json").write_text(json.dumps({"files": [listed]}))
    assert len(project.tools.problems) == 1


@given(st.dictionaries(st.text("aA./ é\\", max_size=5), st.binary(max_size=8), max_size=3))
def test_files_are_refused_or_come_back_whole(tmp_path_factory, files):
    try:
        tool = tool_of(PROBE, files)
    except InvalidArtifact:
        return
    tool.save_to_file(folder := tmp_path_factory.mktemp("pair") / "tool")
    assert CodeTool.load_from_file(folder).files == files


def test_a_clone_is_told_what_it_needs_and_gets_none_of_it(project, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-not-for-the-file")
    grants = Grants(net=True, env="SHOP_KEY", read=["data", sys.prefix])
    author = Runner(project, grants, sandbox=shared.sandbox)
    code = "def run():\n    import yaml\n"
    tool = authoring.save(author, authoring.draft_tool(author, "t", code, probe=False).artifact)
    notes = tool.artifact.folder / "kiln_nb.json"
    needs = json.loads(notes.read_text())["needs"]
    assert list(needs.pop("packages")) == ["PyYAML"]
    assert needs == {"net": True, "read": ["../data", "?"], "env": ["SHOP_KEY"]}
    assert not [f for f in check(project, grants).findings if f.category != "untested"]

    notes.write_text(notes.read_text().replace("PyYAML", "not-installed-here"))
    tool.artifact.code_path.write_text(code.replace("yaml", "not_installed_here"))
    flags = f"--allow-net --allow-read {tmp_path / 'data'} --allow-read PATH --env SHOP_KEY"
    clone = Runner(project, sandbox=shared.sandbox)
    result = clone.call("t")
    assert not clone.grants_for(result.artifact)
    for missing, ungranted in (
        (found(project, "missing")[0].message, found(project, "ungranted")[0].message),
        (result.error, result.warnings[0]),
    ):
        assert "pip install" in missing and '"not-installed-here>=' in missing
        assert f"%kiln_grant t {flags}`" in ungranted

    notes.write_text(json.dumps({"needs": {"packages": {"--index-url=x": "1"}}}))
    assert found(project, "broken") and not found(project, "missing")
