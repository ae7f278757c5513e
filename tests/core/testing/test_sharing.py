"""Many artifacts in one confined session must get the results that they would get alone."""

import pytest

from kiln_core import Grants, Runner, testing
from kiln_core.testing import project as whole_projects
from kiln_core.testing.bundle import gather
from kiln_core.testing.sharing import may_share, only_selects
from tests.core.testing.helpers import saved, scorer, shop, tool

SAYS_WHERE = "import os\ndef test_where(): print(os.getpid())\n"


@pytest.fixture(autouse=True)
def one_session(runner, monkeypatch):
    if not runner.confined:
        pytest.skip("this system cannot confine")
    monkeypatch.setattr(whole_projects, "MOST_ALONE", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 1)


def with_tests(project, name, tests="", **files):
    artifact = tool(name, f"def run():\n    return {name!r}\n")
    return saved(project, artifact, test_tool=SAYS_WHERE + tests, **files)


def processes(whole):
    return [run.cases[0].printed for run in whole.runs]


def test_each_turn_has_its_own_modules_files_fixtures_and_lines(project, runner):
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
    shared = testing.run_project(runner, artifacts)
    alone = testing.run_project(runner, artifacts, isolate=True)
    assert (len(set(processes(shared))), len(set(processes(alone)))) == (1, 4)
    assert shared.ok
    assert list(map(str, shared.runs)) == list(map(str, alone.runs))
    assert [run.missed for run in shared.runs] == [[], [], [2], [2]]
    chosen = testing.run_project(runner, artifacts, ["-k", "own"])
    assert [len(run.cases) for run in chosen.runs] == [1, 1, 0, 0]


def test_a_turn_has_no_other_artifacts_allowlist_or_grants(project, runner, tmp_path):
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


def test_what_is_left_behind_fails_no_other_artifact(project, runner):
    lasting = "import threading, time\nthreading.Thread(target=time.sleep, args=[600]).start()"
    artifacts = [
        with_tests(project, "a", "import math\nmath.pi = 3"),
        with_tests(project, "b", "import math\ndef test_pi(): assert math.pi > 3"),
        with_tests(project, "c", lasting),
        with_tests(project, "d"),
    ]
    whole = testing.run_project(runner, artifacts)
    assert whole.ok
    assert "(test_pi). They are flaky" in whole.runs[1].warnings[0]
    assert len(set(processes(whole))) == 4


def test_what_never_shares(project, runner, tmp_path):
    def shares(artifact, runner=runner):
        return may_share(runner, artifact, gather(project, artifact))

    plain = with_tests(project, "plain")
    assert shares(plain)
    assert not shares(with_tests(project, "own", conftest=""))
    (with_tests(project, "strict").folder / "pytest.ini").touch()
    assert not shares(project.tools["strict"])
    for grants in (Grants(net=True), Grants(write=[tmp_path])):
        with Runner(project, grants) as granting:
            assert not shares(plain, granting)
    (project.folder / "conftest.py").write_text("def pytest_sessionfinish(): pass")
    assert not shares(plain)
    assert only_selects(["-k", "a or b", "-p", "no:timeout"])
    assert not only_selects(["-v"])
    assert not only_selects(["test_tool.py"])
