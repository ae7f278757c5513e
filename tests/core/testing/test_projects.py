"""Each artifact's tests get a process of their own, however their session was started."""

import pytest

from kiln_core import Grants, testing
from tests.core.testing.helpers import saved, scorer, shop, tool

SAYS_WHERE = "import os\ndef test_where(): print(os.getpid())\n"
MANY = "abcdefghijkl"
# A flag that does more than select tests rules out the session that was started ahead.
either_session = pytest.mark.parametrize("args", [[], ["--strict-markers"]], ids=["ahead", "own"])


@pytest.fixture(autouse=True)
def confined(runner):
    if not runner.confined:
        pytest.skip("this system cannot confine")


def with_tests(project, name, tests="", **files):
    artifact = tool(name, f"def run():\n    return {name!r}\n")
    return saved(project, artifact, test_tool=SAYS_WHERE + tests, **files)


def processes(whole):
    return [run.cases[0].printed for run in whole.runs]


@either_session
def test_each_has_its_own_modules_files_fixtures_and_lines(project, runner, args):
    (project.folder / "conftest.py").write_text(
        "import pytest\n@pytest.fixture(scope='session')\ndef seen(): return []\n"
        "@pytest.fixture(autouse=True)\ndef note(seen): seen.append(1)\n"
    )
    tests = (
        "import tool, helper\ndef test_own(seen):\n"
        "    assert tool.run() == helper.NAME and seen == [1, 1]\n"
        "    assert len(os.listdir('..')) == 1 and 'LEFT' not in os.environ\n"
        "    os.environ['LEFT'] = 'behind'\n"
    )
    artifacts = [with_tests(project, name, tests, helper=f"NAME = {name!r}") for name in "ab"]
    artifacts.append(with_tests(project, "c", "import tool"))
    judge = scorer("judge", "def score(output):\n    return 1\n")
    scoring = SAYS_WHERE + "def test_it(kiln_run): assert kiln_run(output='').scores['judge']"
    artifacts.append(saved(project, judge, test_scorer=scoring + "\nimport scorer"))
    whole = testing.run_project(runner, artifacts, args)
    assert whole.ok
    assert len(set(processes(whole))) == 4
    assert [run.missed for run in whole.runs] == [[], [], [2], [2]]
    chosen = testing.run_project(runner, artifacts, [*args, "-k", "own"])
    assert [len(run.cases) for run in chosen.runs] == [1, 1, 0, 0]


def test_none_has_another_artifacts_allowlist_or_grants(project, runner, tmp_path):
    (private := tmp_path / "private.txt").touch()
    calls = (
        "from kiln import tools\ndef test_it(kiln_tools):\n"
        "    kiln_tools.set('price', '1')\n    tools.price(sku='a')\n"
    )
    reads = f"def test_it(): open({str(private)!r}).close()"
    granted = with_tests(project, "granted", reads)
    runner.grant(granted, Grants(read=[private]))
    others = [with_tests(project, "a", calls), granted, with_tests(project, "b", reads)]
    whole = testing.run_project(runner, [shop(project, test_tool=calls), *others])
    assert [run.ok for run in whole.runs] == [True, False, True, False]
    assert "ToolNotAllowed" in str(whole.runs[1])


@pytest.mark.parametrize(
    ("tests", "said"),
    [
        ("def test_bad(): assert [1] == [2]", "assert [1] == [2]\n  E"),
        ("def test_bad(): os._exit(3)", "The run ended in test_bad"),
        ("import time\ndef test_bad(): time.sleep(600)", "Timeout"),
        ("import pytest\ndef test_bad(): pytest.exit('x', 0)", "did not finish"),
        ("import missing", "No module named"),
    ],
)
def test_trouble_costs_only_its_own_artifact(project, runner, tests, said):
    artifacts = [with_tests(project, name, tests * (name == "b")) for name in "abc"]
    whole = testing.run_project(runner, artifacts, time_limit=4)
    assert [run.ok for run in whole.runs] == [True, False, True]
    assert said in str(whole.runs[1])


def test_what_is_left_behind_neither_fails_nor_passes_another(project, runner):
    leaves = "import math\ndef test_pi():\n assert math.pi > 3\n math.pi = 3\n math.left = 1"
    artifacts = [with_tests(project, name, leaves) for name in MANY]
    artifacts.append(with_tests(project, "needy", "import math\ndef test_it(): math.left"))
    whole = testing.run_project(runner, artifacts)
    assert [run.ok for run in whole.runs] == [True] * len(MANY) + [False]
    assert not any(run.warnings for run in whole.runs)


def test_a_flaky_test_gets_no_second_try(project, runner, tmp_path):
    (tries := tmp_path / "tries").mkdir()
    flaky = f"def test_flaky():\n open({str(tries)!r} + '/' + str(os.getpid()), 'x').close()\n"
    flaky += f" assert len(os.listdir({str(tries)!r})) > 1"
    artifacts = [with_tests(project, name, flaky * (name == "l")) for name in MANY]
    runner.grant(artifacts[-1], Grants(write=[tries]))
    assert testing.run_project(runner, artifacts).summary == "1 failed, 12 passed"


@either_session
def test_a_session_is_the_same_wherever_it_started(project, runner, args):
    (project.folder / "data.py").touch()
    (project.folder / "conftest.py").write_text("import tool\nNAME = tool.run()")
    tests = """
import pathlib, pytest, warnings
def test_places(request, pytestconfig, tmp_path):
    assert (pytestconfig.getoption("strict_markers") or False) is STRICT
    assert (pytestconfig.inipath, os.environ["PYTEST_VERSION"]) == (None, pytest.__version__)
    assert (pytestconfig.rootpath / "data.py").exists()
    assert pytestconfig.rootpath / request.node.nodeid.partition("::")[0] == pathlib.Path(__file__)
    (tmp_path / "link").symlink_to(__file__)
    warnings.warn("Mind this.")
def test_bad(): assert [1] == [2]
def test_not_reached(): pass
""".replace("STRICT", str(bool(args)))
    artifact = with_tests(project, "one", tests)
    run = testing.run_saved(runner, artifact, [*args, "-x"])
    assert (run.summary, run.missed) == ("1 failed, 2 passed", []), str(run)
    assert "At index 0 diff: 1 != 2" in run.failures[0].detail
    assert run.warnings == ["test_tool.py:11: UserWarning: Mind this."]
    assert "1 failed, 2 passed" in run.log
    assert "Wrong expression" in testing.run_saved(runner, artifact, [*args, "-k", "("]).problem
    (project.folder / "conftest.py").write_text("import missing")
    assert "No module named" in str(testing.run_saved(runner, artifact, args))


@pytest.mark.parametrize(
    ("name", "text", "is_ahead"),
    [
        ("pyproject.toml", "[project]", True),
        ("conftest.py", "import pytest", True),
        ("conftest.py", "def pytest_sessionstart(): pass", False),
        ("pytest.ini", "", False),
        ("pyproject.toml", "[tool.pytest.ini_options]", False),
    ],
)
def test_settings_and_hooks_get_a_session_of_their_own(project, runner, name, text, is_ahead):
    (project.folder / name).write_text(text)
    test = "def test_it(pytestconfig): print(os.devnull in pytestconfig.invocation_params.args)"
    run = testing.run_saved(runner, with_tests(project, "one", test))
    assert run.cases[1].printed == str(is_ahead)


def test_code_that_prepares_for_an_import_finds_it_not_made(project, runner):
    plain = tool("plain", "import yaml\ndef run(): pass")
    careful = "import os, sys\nos.environ['A'] = str('yaml' in sys.modules)\nimport yaml\n"
    careful = tool("careful", f"{careful}def run(): return os.environ['A']")
    test = "import tool\ndef test_it(): assert tool.run() in (None, 'False')"
    artifacts = [saved(project, each, test_tool=test) for each in (plain, careful)]
    for _ in range(2):
        assert testing.run_project(runner, artifacts).summary == "2 passed"
