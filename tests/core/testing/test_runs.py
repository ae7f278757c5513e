"""Test code in this process and in the sandbox, which must agree."""

import os
import sys
from textwrap import dedent
from xml.etree import ElementTree

import pytest

from kiln_core import Grants, KilnError, Runner, testing
from kiln_core.base.errors import NotTrusted
from tests.core.testing.helpers import saved, scorer, shop, tool


@pytest.fixture(params=["run_inline", "run_source"])
def run_tests(request, runner):
    run = getattr(testing, request.param)
    return lambda artifact, code, *args: run(runner, artifact, dedent(code), args)


def outcomes(run):
    return {case.name: case.outcome for case in run.cases}


def test_outcomes_detail_and_coverage(project, run_tests):
    code = """\
        import asyncio, pytest, tool

        @pytest.fixture
        async def loop():
            yield asyncio.get_running_loop()

        async def test_async(loop):
            assert asyncio.get_running_loop() is loop

        @pytest.mark.parametrize("total", [2, 3])
        def test_total(kiln_tools, total):
            print("checking")
            kiln_tools.set("price", "2")
            assert tool.run(skus=["a"]) == {"total": total}

        @pytest.mark.skip(reason="not today")
        def test_skipped(): pass

        @pytest.mark.xfail
        def test_known(): assert False

        def test_error(missing): pass
        def test_deselected(): assert False
        """
    run = run_tests(shop(project), code, "-k", "not deselected")
    assert run.summary == "1 failed, 1 error, 2 passed, 1 skipped, 1 xfailed", str(run)
    failed = run.failures[0]
    assert (failed.file, failed.name, failed.printed) == ("cell", "test_total[3]", "checking")
    assert failed.detail.startswith("cell:14: in test_total\n")
    assert "{'total': 2} != {'total': 3}" in failed.detail
    assert run.missed == [6, 7]


def test_stubs_refuse_what_the_sandbox_would(project, run_tests):
    code = """\
        import pytest
        from kiln import tools

        @pytest.mark.parametrize("call, refusal", [
            (lambda: tools.other(), tools.ToolNotAllowed),
            (lambda: tools.other(a={1}), tools.ToolCallError),
            (lambda: tools.price("a"), tools.ToolCallError),
            (lambda: tools.price(sku=1), tools.ToolCallError),
        ])
        def test_refused(kiln_tools, call, refusal):
            kiln_tools.set("price", "2")
            kiln_tools.set("other", "2")
            with pytest.raises(refusal):
                call()
            assert len(kiln_tools.calls) == 1
        """
    assert run_tests(shop(project), code).summary == "4 passed"


def test_a_draft_may_stub_a_tool_that_does_not_exist(run_tests):
    draft = tool("ask", "from kiln import tools\ndef run(): return tools.later()", uses=("later",))
    code = """\
        import tool
        def test_it(kiln_tools, kiln_run):
            kiln_tools.set("later", "yes")
            assert tool.run() == kiln_run().output == "yes"
        """
    assert run_tests(draft, code).ok


def test_the_real_run_has_the_same_stubs(project, run_tests):
    code = """\
        from kiln import tools

        def test_replies(kiln_tools, kiln_run):
            kiln_tools.set("price", lambda sku: str(len(sku)))
            assert kiln_run(skus=["ab", "c"]).value == {"total": 3}
            assert [call.arguments["sku"] for call in kiln_tools.calls] == ["ab", "c"]

        def test_errors(kiln_tools, kiln_run):
            assert kiln_run(skus=["a"]).failure.type.endswith("ToolNotAllowed")
            assert kiln_run(skus=[1]).failure.type.endswith("ToolCallError")
            kiln_tools.set_error("price", tools.ToolTimeout("price", "slow"))
            assert kiln_run(skus=["a"]).output == "later"

        def test_a_broken_stub(kiln_tools, kiln_run):
            kiln_tools.set("price", lambda sku: 1 / 0)
            kiln_run(skus=["a"])
        """
    run = run_tests(shop(project), code)
    assert list(outcomes(run).values()) == ["passed", "passed", "failed"], str(run)
    assert "ZeroDivisionError" in run.failures[0].detail


def test_a_scorer_with_kilns_helpers(run_tests):
    code = """
        from kiln_ai.adapters.eval.eval_helpers import KilnEvalHelpers
        async def score(output):
            return KilnEvalHelpers.assert_contains(output, "a")
        """
    tests = """
        from scorer import score
        async def test_it(kiln_run, kiln_call):
            assert await score("a") is True
            assert kiln_run(output="b").scores == kiln_call(output="b") == {"has_a": 0.0}
        """
    assert run_tests(scorer("has_a", code), tests).ok


@pytest.mark.parametrize(
    ("code", "args", "said"),
    [
        ("x = 1", [], "no tests ran"),
        ("def test_a(): pass\nimport tool", [], "tool.py:2: in <module>"),
        ("def test_a(:", [], "SyntaxError"),
        ("def test_a(): pass\nraise SystemExit(0)", [], "SystemExit"),
        ("def test_a(): pass", ["--no-such-flag"], "unrecognized arguments"),
        ("def test_a(): pass", ["-n", "2"], "plain pytest only"),
        ("import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('x', 0)", [], "not finish"),
    ],
)
def test_these_are_not_a_pass(run_tests, code, args, said):
    run = run_tests(tool("bad", "def run(): pass\n1 / 0"), code, *args)
    assert not run.ok
    assert said in str(run)


def test_inline_leaves_nothing_behind(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "conftest.py").write_text("raise SystemExit('code from disk ran')")
    (tmp_path / "beside.py").write_text("N = 1")
    path, finders = list(sys.path), list(sys.meta_path)
    code = "import tool, beside\ndef test_it(): assert tool.run() == beside.N == number"
    names = {"number": 1, "test_stale": lambda: 1 / 0}
    run = testing.run_inline(runner, tool("one", "def run(): return 1"), code, names=names)
    assert run.summary == "1 passed"
    assert not {"tool", "beside", "kiln_test_cell"} & set(sys.modules)
    assert (sys.path, sys.meta_path, len(names)) == (path, finders, 2)
    assert set(os.listdir()) - {"__pycache__"} == {"demo", "conftest.py", "beside.py"}


def test_code_from_disk_is_never_run_inline(project):
    shop(project)
    with Runner(project) as later, pytest.raises(NotTrusted):
        testing.run_inline(later, project.tools["total"], "import tool")


def test_saved_tests_are_confined_and_bring_their_files(project, runner, tmp_path):
    if not runner.confined:
        pytest.skip("this system cannot confine")
    private = tmp_path / "private.txt"
    private.write_text("mine")
    (project.folder / "conftest.py").write_text(
        "import pytest\nroot = pytest.fixture(name='root')(lambda: 1)"
    )
    tests = f"""
        from pathlib import Path
        import helper
        def test_files(root, tmp_path):
            (tmp_path / "x").write_text("x")
            assert Path(__file__).with_name("data.txt").read_text() == helper.TEXT
        def test_private():
            assert open({str(private)!r}).read() == "mine"
        """
    one = saved(project, tool("one", "def run(): pass"), test_tool=tests, helper="TEXT = 'a'")
    (one.folder / "data.txt").write_text("a")
    before = set(project.folder.rglob("*"))
    run = testing.run_saved(runner, one)
    assert outcomes(run) == {"test_files": "passed", "test_private": "failed"}
    assert run.failures[0].detail.startswith("test_tool.py:8: in test_private")
    runner.grant(one, Grants(read=[private]))
    assert testing.run_saved(runner, one).ok
    assert set(project.folder.rglob("*")) == before
    (one.folder / "link.txt").symlink_to(private)
    with pytest.raises(KilnError, match="outside the project"):
        testing.run_saved(runner, one)


def test_without_confinement_saved_tests_wait_for_trust(project):
    total = shop(project, test_tool="def test_it(): pass")
    with Runner(project, confined=False) as runner, pytest.raises(NotTrusted):
        testing.run_saved(runner, total)
    with Runner(project, confined=False, trust=True) as runner:
        assert testing.run_saved(runner, total).ok


def test_a_crash_names_its_test_and_hides_no_other_artifact(project, runner, tmp_path):
    dies = "import os\ndef test_fine(): print('\\x1b<')\ndef test_dies(): os._exit(3)"
    saved(project, tool("one", "def run(): pass"), test_tool=dies)
    saved(project, tool("two", "def run(): pass"), test_tool="def test_fine(): pass")
    saved(project, tool("untested", "def run(): pass"))
    saved(project, tool("broken", "def run(): pass")).code_path.unlink()
    whole = testing.run_project(runner)
    assert [outcomes(run) for run in whole.runs] == [
        {"test_fine": "passed", "test_dies": "error"},
        {"test_fine": "passed"},
    ]
    assert (whole.ok, whole.untested, len(whole.broken)) == (False, ["untested"], 1)
    whole.to_junit(tmp_path / "junit.xml")
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [(suite.get("name"), suite.get("errors")) for suite in suites] == [
        ("tool.one", "2"),
        ("tool.two", "0"),
        ("project", "1"),
    ]


def test_tests_that_hang_are_stopped(project, runner):
    code = "import time\ndef test_hangs(): time.sleep(600)"
    run = testing.run_source(runner, tool("one", "def run(): pass"), code, time_limit=1)
    assert not run.ok
    assert "Timeout" in str(run)


def test_granted_secrets_are_masked(project, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-key-123456")
    code = "import os\ndef test_it(): raise ValueError(os.environ['SHOP_KEY'])"
    with Runner(project, Grants(env=["SHOP_KEY"])) as runner:
        run = testing.run_source(runner, tool("one", "def run(): pass"), code)
    assert "ValueError" in str(run)
    assert "made-up-key" not in f"{run.to_dict()}{run.log}"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("assert tool.run() == 'a'", "a tool call was refused: price is not registered"),
        ("kiln_tools.set('price', lambda: 1); assert tool.run() == 'a'", "must return a str"),
        ("run()", "`from tool import run`"),
        ("import scorer", "`import tool`"),
        ("kiln_call('a')", "kiln_call takes arguments by name"),
    ],
)
def test_a_failure_names_the_usual_mistakes(run_tests, body, said):
    code = """
        from kiln import tools
        def run():
            try:
                return tools.price()
            except Exception:
                return "sorry"
        """
    tests = f"import tool\ndef test_it(kiln_tools, kiln_call): {body}"
    assert said in str(run_tests(tool("ask", code, uses=("price",)), tests))


def test_a_test_that_hides_another_is_pointed_out(run_tests):
    run = run_tests(tool("one", "def run(): pass"), "def test_a(): 1 / 0\ndef test_a(): pass")
    assert "the one on line 1 never runs" in run.warnings[0]


def test_a_plugin_that_is_turned_off_is_not_imported(runner):
    code = "import sys\ndef test_it(): assert 'pytest_timeout' not in sys.modules"
    one = tool("one", "def run(): pass")
    assert testing.run_source(runner, one, code, ["-p", "no:timeout"]).ok


def test_lines_count_from_every_part_of_a_test(run_tests):
    parts = ("top", "ids", "setup", "thread", "call", "teardown", "unit", "never")
    code = "def run(): pass\n" + "".join(f"def {part}(*_):\n    return 'a'\n" for part in parts)
    tests = """
        import pytest, tool, unittest
        from concurrent.futures import ThreadPoolExecutor
        tool.top()

        @pytest.fixture(scope="module")
        def pool():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(int).result()
                yield tool.setup() and pool
            tool.teardown()

        @pytest.mark.parametrize("n", [1, 2], ids=tool.ids)
        def test_it(pool, n):
            assert n == 1 or pool.submit(tool.thread).result() == tool.call()

        class TestOld(unittest.TestCase):
            def test_it(self): tool.unit()
        """
    run = run_tests(tool("parts", code), tests)
    assert (run.ok, run.missed) == (True, [17])


def test_a_tools_tests_keep_data_folders_that_only_other_kinds_reserve(project, runner):
    test = "def test_data(): assert open('runs/a').read() + open('cases/runs/a').read() == '11'"
    artifact = saved(project, tool("t", "def run(): ..."), test_tool=test)
    for name in "runs", "cases/runs":
        (artifact.folder / name).mkdir(parents=True)
        (artifact.folder / name / "a").write_text("1")
    run = testing.run_saved(runner, artifact)
    assert run.ok, str(run)
