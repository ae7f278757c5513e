"""A resume adds to a file only under the conditions in which its rows were made."""

import json
import os
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from kiln_core import Grants, Limits, Runner, Verifier, World
from kiln_core.batch import OutputError, granted_files, packages
from kiln_core.rollouts import OpenAIEndpoint, RolloutReport, rollout
from kiln_core.worlds import ScriptedModel, WorldTask
from kiln_sandbox import secrets
from tests.core.batch.first_format import runs
from tests.core.llm.model_server import JUDGED, ModelServer
from tests.core.mcp.helpers import make_tool
from tests.core.rollouts.samples import adds_dune, folder_of
from tests.core.scoring.scorers import answers, scorer, scores_of, write_jsonl
from tests.sandbox.environments import Environment

FROM_VARIABLE = "import os\ndef score(output): return float(output == os.environ['WANTED'])"


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.fixture
def out(tmp_path):
    return tmp_path / "scores.jsonl"


@pytest.fixture
def score(runner, out):
    """Scores the first rows of one input into one file, with these grants."""

    def score(code, count, rows=None, uses=(), options=None, **grants):
        artifact = scorer(code, uses=uses)
        runner.grant(artifact, Grants(**grants))
        return runner.score_rows(artifact, rows or answers(count), out=out, **options or {})

    return score


def reading(path):
    return f"def score(output): return float(output in open({str(path)!r}).read())"


def refused(said):
    return pytest.raises(OutputError, match=said)


def test_a_changed_variable_is_named_and_never_stored(score, out, monkeypatch):
    monkeypatch.setenv("WANTED", "first-value")
    score(FROM_VARIABLE, 2, env="WANTED")
    report = score(FROM_VARIABLE, 3, env="WANTED")
    assert "Resumed: 2 rows" in str(report) and b"first-value" not in (before := out.read_bytes())
    monkeypatch.setenv("WANTED", "3")
    with refused("the granted variable WANTED changed"):
        score(FROM_VARIABLE, 4, env="WANTED")
    with refused("the granted variable WANTED is gone"):
        score(FROM_VARIABLE, 4)
    assert out.read_bytes() == before
    score(FROM_VARIABLE, 4, env="WANTED", options={"resume_anyway": True})
    later = score(FROM_VARIABLE, 5, env="WANTED")
    assert later.rows.resumed == 4 and "mix runs between which the granted var" in str(later)


def test_a_new_variable_that_no_row_asked_for_is_a_change(score, monkeypatch):
    code = "import os\ndef score(output): return float('STRICT' in os.environ)"
    score(code, 2)
    monkeypatch.setenv("STRICT", "1")
    with refused("the granted variable STRICT is new"):
        score(code, 4, env="STRICT")


@pytest.mark.parametrize("net", [True, False])
def test_a_key_may_be_replaced_only_if_it_signs_in_somewhere(score, monkeypatch, net):
    code = "def score(output): return 1.0"
    monkeypatch.setenv("SHOP_API_KEY", "old-shop-key")
    score(code, 1, env="SHOP_API_KEY", net=net)
    monkeypatch.setenv("SHOP_API_KEY", "new-shop-key")
    if net:
        assert score(code, 2, env="SHOP_API_KEY", net=net).rows.resumed == 1
    else:
        with refused("SHOP_API_KEY changed"):
            score(code, 2, env="SHOP_API_KEY")


@pytest.mark.parametrize("granted_before", [(), "WANTED"])
def test_rows_that_lacked_a_variable_are_scored_once_it_is_there(
    score, monkeypatch, granted_before
):
    assert score(FROM_VARIABLE, 3, env=granted_before).failed == 3
    monkeypatch.setenv("WANTED", "1")
    assert scores_of(score(FROM_VARIABLE, 3, env="WANTED")) == [0, 1, 0]
    assert score(FROM_VARIABLE, 3, env="WANTED").rows.resumed == 3


@pytest.mark.parametrize("on_refusal", ["raise", "return 0.0"])
def test_only_rows_that_lacked_a_file_are_scored_again(score, tmp_path, on_refusal):
    (gold := tmp_path / "gold.txt").write_text("1 3")
    code = f"""
        def score(output):
            try: return float(int(output) % 2 == 0 or output in open({str(gold)!r}).read())
            except OSError: {on_refusal}
    """
    assert scores_of(score(code, 4)) != [1] * 4
    report = score(code, 4, read=gold)
    assert (scores_of(report), report.rows.resumed) == ([1] * 4, 2)
    assert score(code, 4, read=gold).rows.resumed == 4


def test_rows_that_met_a_limit_are_scored_once_it_is_raised(out):
    big = scorer("def score(output): open('f', 'wb').write(bytes(2 << 20)); return 1.0")
    for file_mb, expected in ((1, None), (3, 1)):
        with Runner(limits=Limits(file_mb=file_mb)) as runner:
            assert scores_of(runner.score_rows(big, answers(1), out=out)) == [expected]


@pytest.mark.parametrize("how", ["file", "folder", "writable"])
def test_a_changed_answer_file_is_named(score, tmp_path, how):
    (gold := tmp_path / "gold.txt").write_text("0 1")
    grant = {"write" if how == "writable" else "read": gold if how == "file" else tmp_path}
    score(reading(gold), 2, **grant)
    score(reading(gold), 3, **grant)
    gold.write_text("2 3")
    os.utime(gold, (2**32, 2**32))
    with refused(r"the granted .*gold\.txt"):
        score(reading(gold), 4, **grant)


def test_what_the_run_and_the_scorer_write_in_a_granted_folder_is_no_change(score, tmp_path):
    (gold := tmp_path / "gold.txt").write_text("0 1")
    (cache := tmp_path / "cache").mkdir()
    (cache / "seen").touch()
    code = f"open({str(cache / 'seen')!r}, 'a').write('x')\n{reading(gold)}"
    for count in (2, 3, 4):
        rows = write_jsonl(tmp_path / "rows.jsonl", answers(count))
        report = score(code, count, rows, read=tmp_path, write=cache)
        assert report.rows.resumed == (count - 1 if count > 2 else 0)
        report.to_csv(tmp_path / "scores.csv")
        gold.write_text("0 1")
        for other in (tmp_path / "work.ipynb", cache / "seen", cache / f"new{count}"):
            other.write_text(str(count))


@pytest.mark.parametrize("name", ["expected.log", "solution.ipynb", ".cache/gold"])
def test_a_log_a_notebook_or_a_hidden_folder_counts_if_the_code_names_it(score, tmp_path, name):
    (gold := tmp_path / name).parent.mkdir(exist_ok=True)
    gold.write_text("0 1")
    score(reading(gold), 1, read=tmp_path)
    gold.write_text("2 3")
    with refused("the granted folder .* changed"):
        score(reading(gold), 2, read=tmp_path)


def test_a_resume_says_when_a_folder_is_too_large_to_compare(score, tmp_path, monkeypatch):
    monkeypatch.setattr(granted_files, "MOST_FILES", 3)
    for name in "abcde":
        (tmp_path / name).touch()
    score(reading(tmp_path / "a"), 1, read=tmp_path)
    assert "Only the first" in str(score(reading(tmp_path / "a"), 2, read=tmp_path))


def test_a_tool_two_levels_down_counts_with_its_own_grants(score, runner, monkeypatch):
    inner = make_tool("inner", "import os\ndef run(): return os.environ['DEEP']")
    code = "from kiln import tools\ndef run(): return tools.inner()"
    monkeypatch.setitem(runner.catalog.drafts, "inner", inner)
    monkeypatch.setitem(runner.catalog.drafts, "outer", make_tool("outer", code, uses=("inner",)))
    runner.grant(inner, Grants(env="DEEP"))
    asks = "from kiln import tools\ndef score(output): return float(tools.outer())"
    monkeypatch.setenv("DEEP", "1")
    assert scores_of(score(asks, 1, uses=("outer",))) == [1]
    monkeypatch.setenv("DEEP", "0")
    with refused("the granted variable DEEP changed"):
        score(asks, 2, uses=("outer",))


def test_an_upgraded_or_edited_package_is_named(score, tmp_path, monkeypatch):
    site, source = tmp_path / "site-packages", tmp_path / "src" / "marks"
    source.mkdir(parents=True)
    (source / "__init__.py").write_text("MARK = 1")
    for name, more in (("Base_Lib", ""), ("py_grader", "Requires-Dist: base.lib>=1")):
        (info := site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n{more}")
        (info / "RECORD").write_text("grader/__init__.py,,\n" if more else "")
    (site / "marks.pth").write_text(str(source.parent))
    monkeypatch.syspath_prepend(site)
    folders = (*packages.installation._site_folders(), str(site))
    monkeypatch.setattr(packages.installation, "_site_folders", lambda: folders)
    code = "def later():\n    import grader, marks\ndef score(output): return 1.0"
    score(code, 1)
    (source / "__init__.py").write_text("MARK = 0.5")
    info = (site / "Base_Lib-1.0.dist-info").rename(site / "Base_Lib-2.0.dist-info")
    (info / "METADATA").write_text("Name: Base_Lib\nVersion: 2.0\n")
    with refused("base-lib changed from 1.0 to 2.0; the editable package marks changed"):
        score(code, 2)


def test_an_editable_package_that_only_a_library_imports_is_named(tmp_path):
    environment = Environment(tmp_path / "venv")
    (source := tmp_path / "src").mkdir()
    for name in ("marks", "unrelated"):
        (source / f"{name}.py").write_text("MARK = 1.0")
    environment.install("marks.pth", str(source))
    environment.install("grader.py", "def mark():\n    import marks\n    return marks.MARK")
    found = environment.run(f"""
        from kiln_core import CodeScorer, KilnError, Runner
        s = CodeScorer(name="s", code="import grader\\ndef score(output): return grader.mark()")
        def score(count):
            with Runner() as runner:
                return runner.score_rows(s, [{{"output": ""}}] * count, out="s.jsonl")
        score(1)
        save(pathlib.Path({str(source / "unrelated.py")!r}), "MARK = 0.5")
        found["resumed"] = score(2).rows.resumed
        save(pathlib.Path({str(source / "marks.py")!r}), "MARK = 0.5")
        try:
            score(3)
        except KilnError as error:
            found["refusal"] = str(error)
    """)
    assert found["resumed"] == 1 and "the editable package marks changed" in found["refusal"]


def test_editable_packages_behind_a_world_and_a_verifier_are_recorded(tmp_path):
    environment = Environment(tmp_path / "venv")
    (source := tmp_path / "src").mkdir()
    environment.install("mine.pth", str(source))
    for name in ("stock", "marks"):
        (source / f"{name}.py").touch()
        environment.install(f"uses_{name}.py", f"import {name}")
    found = environment.run("""
        from kiln_core import Runner, Verifier, World
        from kiln_core.rollouts import rollout
        from kiln_core.worlds import ScriptedModel, WorldTask
        world = World(name="w", code="import fastapi, uses_stock\\napp = fastapi.FastAPI()")
        check = "import uses_marks\\ndef verify_task_completion(initial_db_path, final_db_path,"
        check += " final_answer): return {'result': 'others'}"
        task = WorldTask(world=world, verifier=Verifier(name="v", task="Go.", code=check))
        with Runner() as runner:
            rollout(runner, ScriptedModel(["Done."]), [task], out="e.jsonl")
        found = json.loads(pathlib.Path("e.jsonl").read_text())["made_with"]["conditions"]
    """)
    assert {"the editable package stock", "the editable package marks"} <= found.keys()


def test_an_episode_that_is_left_out_records_its_verifiers_packages(runner, out):
    world = World(name="w", code="import fastapi\napp = fastapi.FastAPI()")
    check = "import yaml\ndef verify_task_completion(final_db_path): return {'result': 'complete'}"
    task = WorldTask(world=world, verifier=Verifier(name="v", task="Go.", code=check))
    report = rollout(runner, ScriptedModel(["Done."]), [task], out=out)
    assert report.outcomes.passes_untouched
    assert "the package pyyaml" in json.loads(out.read_text())["made_with"]["conditions"]


@pytest.mark.parametrize("culprit", ["world", "verifier"])
def test_an_episode_that_fails_records_the_packages_that_may_be_at_fault(runner, out, culprit):
    codes = {
        "world": "import fastapi\napp = fastapi.FastAPI()",
        "verifier": "def verify_task_completion(): return 0",
    }
    codes[culprit] += "\nimport yaml\nyaml.no_such_name"
    verifier = Verifier(name="v", task="Go.", code=codes["verifier"])
    task = WorldTask(world=World(name="w", code=codes["world"]), verifier=verifier)
    assert rollout(runner, ScriptedModel(["Done."]), [task], out=out).outcomes.faults == {
        culprit: 1
    }
    assert "the package pyyaml" in json.loads(out.read_text())["made_with"]["conditions"]


def test_a_judge_may_get_a_new_key_but_no_new_model_or_address(score, monkeypatch):
    def judge(count):
        return score(JUDGED.replace('"ok"', '"exact"'), count, uses=("llm_judge",))

    with ModelServer() as server:
        server.answer = lambda _: '{"exact": "pass"}'
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "first-judge-key")
        assert scores_of(judge(1)) == [1]
        monkeypatch.setenv("OPENAI_API_KEY", "second-judge-key")
        monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
        assert judge(2).rows.resumed == 1
        model = server.requests[0].body["model"]
        renamed = f"{model}=other,{model.replace('-', '_').replace('.', '_')}=other"
        for name, value in (("OPENAI_BASE_URL", f"{server.url}/b"), ("KILN_NB_MODELS", renamed)):
            with monkeypatch.context() as patch, refused("model or address behind openai:.* chang"):
                patch.setenv(name, value)
                judge(3)


def test_rows_whose_scorer_caught_a_missing_key_are_scored_once_it_is_set(score, monkeypatch):
    code = """
        from kiln import tools
        def score(output):
            try: return float(tools.llm(prompt="?", model="m", provider="openai"))
            except tools.ToolCallError: return 0.0
    """
    with ModelServer() as server:
        server.answer = lambda _: "1"
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        assert "could not be used, and the scorer went on" in str(score(code, 1, uses=("llm",)))
        monkeypatch.setenv("OPENAI_API_KEY", "late-judge-key")
        assert scores_of(score(code, 2, uses=("llm",))) == [1, 1]


def test_a_server_may_get_a_new_token_but_no_new_settings_or_script(tmp_path, out):
    script = Path(shutil.copy(Path(__file__).parents[1] / "mcp" / "plain_server.py", tmp_path))

    def run(count, **env):
        with Runner() as runner:
            entry = {"command": sys.executable, "args": [str(script)], "env": env}
            runner.catalog.servers.add("plain", entry)
            code = """
                from kiln import tools
                def score(output):
                    return float(tools.variable(name="REGION", backwards=False) == "north")
            """
            return runner.score_rows(scorer(code, uses=("variable",)), answers(count), out=out)

    run(1, REGION="north", PLAIN_TOKEN="first-plain-token")
    assert run(2, REGION="north", PLAIN_TOKEN="other-plain-token").rows.resumed == 1
    with refused("the MCP server plain changed"):
        run(3, REGION="south", PLAIN_TOKEN="other-plain-token")
    script.write_text(script.read_text() + "# edited")
    with refused("the MCP server plain changed"):
        run(3, REGION="north", PLAIN_TOKEN="other-plain-token")


def test_rows_that_hold_a_secret_are_masked_and_still_resume(score, out, monkeypatch):
    key = 'sk-"quoted"-7Hq2Lm9Xw4'
    monkeypatch.setenv("WANTED", key)
    rows = [{"output": key, "note": json.dumps({key: 1})}, {"output": "no"}, {"output": key}]
    assert scores_of(score(FROM_VARIABLE, 2, rows[:2], env="WANTED")) == [1, 0]
    report = score(FROM_VARIABLE, 3, rows, env="WANTED")
    assert "7Hq2Lm9Xw4" not in out.read_text() + str(report) and "***WANTED***" in out.read_text()
    assert report.rows.resumed == 2 and [row.input for row in report.rows] == rows
    for other in (key.upper(), "***WANTED***"):
        with refused("row 0 has changed"):
            score(FROM_VARIABLE, 3, [rows[0] | {"output": other}, *rows[1:]], env="WANTED")


def test_rows_that_hold_a_replaced_key_resume_and_stay_masked(score, out, monkeypatch):
    code, rows = "def score(output): return 1.0", [{"output": "is leaked-key-5521"}] * 2
    monkeypatch.setenv("OLD_API_KEY", "leaked-key-5521")
    score(code, 1, rows[:1], env="OLD_API_KEY", net=True)
    monkeypatch.setattr(secrets, "_known", secrets._Finder({}))  # As in a new process.
    monkeypatch.setenv("OLD_API_KEY", "replacement-key")
    assert score(code, 2, rows, env="OLD_API_KEY", net=True).rows.resumed == 1
    assert "leaked" not in out.read_text()


def test_a_secret_that_is_a_number_is_masked_in_every_file(score, out, tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_known", secrets._Finder({}))
    monkeypatch.setenv("WANTED", "0482913")
    rows = [{"output": "a", "pin": 482913, "more": [{"n": 482913.0}], "other": 7}] * 2
    score(FROM_VARIABLE, 1, rows[:1], env="WANTED")
    report = score(FROM_VARIABLE, 2, rows, env="WANTED")
    assert report.rows.resumed == 1 and [row.input for row in report.rows] == rows
    files = [
        write(tmp_path / "export").read_text()
        for write in (report.to_csv, report.to_jsonl, report.save)
    ]
    for text in (out.read_text(), *files, str(report.row(0).to_dict())):
        assert "482913" not in text and "***WANTED***" in text
    with refused("row 0 has changed"):
        score(FROM_VARIABLE, 2, [rows[0] | {"pin": 482914}, rows[1]], env="WANTED")


def test_nothing_in_a_file_tells_another_user_whether_a_pin_is_right(
    score, out, tmp_path, monkeypatch
):
    def stored(pin):
        monkeypatch.setenv("WANTED", pin)
        score(FROM_VARIABLE, 1, [{"output": pin}], options={"overwrite": True}, env="WANTED")
        return json.loads(out.read_text())

    monkeypatch.setattr(secrets, "_known", secrets._Finder({}))
    assert stored("7391")["masked"] == stored("7392")["masked"]
    assert score(FROM_VARIABLE, 1, [{"output": "7392"}], env="WANTED").rows.resumed == 1
    (tmp_path / "digest-key").write_text("another user's")
    monkeypatch.setenv("KILN_NB_STATE", str(tmp_path))
    with refused("WANTED changed .or another user or machine"):
        score(FROM_VARIABLE, 1, [{"output": "7392"}], env="WANTED")


def test_a_rollout_counts_every_kept_episode_and_stays_at_one_address(runner, tmp_path, out):
    with ModelServer() as server:
        server.answer = adds_dune
        model, folder = OpenAIEndpoint("m", server.url), folder_of(tmp_path / "worlds")
        rollout(runner, model, folder, k=4, out=out)
        lines = [json.loads(line) for line in out.read_text().splitlines()]
        lost = {"source": "", "kind": "machinery", "type": "Unavailable", "message": ""}
        lines[1] |= {"scores": {}, "errors": [lost]}
        out.write_text("".join(msgspec.json.encode(line).decode() + "\n" for line in lines))
        report = rollout(runner, model, folder, k=4, out=out)
        assert "Resumed: 3 episodes" in str(report) and (report.reward, report.failed) == (1, 0)
        assert "the package fastapi" in lines[0]["made_with"]["conditions"]
        with refused("the model's address changed"):
            rollout(runner, OpenAIEndpoint("m", f"{server.url}/b"), folder, k=5, out=out)


def test_scores_of_the_first_format_resume(runner, out, monkeypatch):
    shutil.copy(Path(runs.__file__).with_name("scores.jsonl"), out)
    monkeypatch.setenv("LATER_VARIABLE", "on")
    runner.grant(runs.SCORER, Grants(env="LATER_VARIABLE"))
    with monkeypatch.context() as patch, refused("the code, its tools or the options changed"):
        patch.setattr(runs, "TIDY", runs.TIDY.changed(code="def run(text): return ''"))
        runs.score(runner, out, 6)
    report = runs.score(runner, out, 6)
    assert (scores_of(report), report.rows.resumed) == ([0, 1, None, 1, 1, 1], 4)
    assert runs.score(runner, out, 7).rows.resumed == 6


def test_episodes_of_the_first_format_open_and_resume(runner, out):
    shutil.copy(Path(runs.__file__).with_name("episodes.jsonl"), out)
    assert RolloutReport.read(out).to_pandas()["output"].tolist() == ["noon"] * 2
    report = runs.roll(runner, out, 3)
    assert (report.rows.resumed, len(report), report.reward) == (2, 3, 1)
