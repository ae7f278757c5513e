"""Plain pytest commands, over real projects."""

import json
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from kiln_core import Verifier, World
from tests.core.testing.helpers import plain_pytest, saved, scorer, shop, tool

OWN_TOOL = """
    import pytest
    import helper
    import tool

    def test_own(answer, monkeypatch):
        import tool as again
        assert again is tool
        assert tool.run() == answer == helper.NAME == {0!r}
        monkeypatch.setattr("tool.run", lambda: "patched")
        assert tool.run() == "patched"
    """
CONFTEST = "import pytest, tool\n@pytest.fixture\ndef answer(): return tool.run()"


def named_tool(project, name):
    artifact = tool(name, f"def run(): return {name!r}")
    files = {"conftest": CONFTEST, "helper": f"NAME = {name!r}"}
    return saved(project, artifact, test_tool=OWN_TOOL.format(name), **files)


@pytest.fixture
def whole(project):
    """Seven tests that pass, and two in archived versions that would not."""
    (project.folder / "conftest.py").write_text("from kiln import tools\ntools.ToolCallError")
    for name in ("one", "two"):
        named_tool(project, name)
        code = f"def score(output): return {name!r}"
        test = f"from scorer import score\ndef test_own(): assert score('') == {name!r}"
        saved(project, scorer(name, code), test_scorer=test)
    failing = "def test_old(): assert False"
    project.tools.archive(saved(project, tool("old", "def run(): pass"), test_tool=failing))
    old = saved(project, World(name="farm", code="app = 1"), test_world=failing)
    code = "def verify_task_completion(): return 7"
    test = "import verifier\ndef test_own(): assert verifier.verify_task_completion() == 7"
    saved(project, Verifier(name="fed", code=code, world="farm"), test_verifier=test)
    test = "import world\ndef test_own(): assert world.app == 2"
    saved(project, old.clone(code="app = 2"), test_world=test)
    (project.folder / "test_apart.py").write_text(
        "import pytest\ndef test_no_tool():\n with pytest.raises(ImportError): import tool"
    )
    return project


@pytest.mark.parametrize(
    "args",
    [
        ["--import-mode=prepend"],
        ["--import-mode=append"],
        ["--import-mode=importlib"],
        ["-p", "xdist", "-n", "2"],
    ],
)
def test_each_test_gets_its_own_artifact(whole, args):
    printed = plain_pytest(whole.folder.parent, whole.folder, *args)
    assert printed.splitlines()[-1].startswith("7 passed in"), printed


def test_in_one_folder_and_with_several_named(project):
    one, two = named_tool(project, "one"), named_tool(project, "two")
    assert "1 passed" in plain_pytest(one.folder, "--import-mode=importlib")
    assert "2 passed" in plain_pytest(project.folder, one.folder, two.folder / "test_tool.py")


def test_an_archived_version_runs_when_named(project):
    old = project.tools.archive(named_tool(project, "one"))
    assert "1 passed" in plain_pytest(project.folder, old.folder)


def test_inline_code_wins_as_in_kiln(project):
    one = named_tool(project, "one")
    one.path.write_text(json.dumps(json.loads(one.path.read_text()) | {"code": one.code}))
    one.code_path.write_text("def run(): return 'stale'")
    assert "1 passed" in plain_pytest(project.folder)


def test_an_unrelated_project_keeps_its_modules(tmp_path):
    for name in ("kiln", "tool", "scorer"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    (tmp_path / "conftest.py").write_text("import kiln\nkiln.MINE")
    (tmp_path / "test_it.py").write_text(
        "import sys, kiln, tool, scorer\n"
        "def test_mine():\n"
        "    assert kiln.MINE and tool.MINE and scorer.MINE\n"
        "    assert not {'pydantic', 'asyncio', 'coverage', 'kiln_sandbox'} & set(sys.modules)\n"
        "async def test_not_ours_to_run(): pass\n"
    )
    printed = plain_pytest(tmp_path)
    assert "1 failed, 1 passed" in printed
    assert "async def functions are not natively supported" in printed


STUBBED = """
    import pytest
    import tool
    from kiln import tools

    def test_stubbed(kiln_tools):
        kiln_tools.set("price", lambda sku: str(len(sku)))
        assert tool.run(skus=["ab", "c"]) == {"total": 3}
        assert [call.arguments for call in kiln_tools.calls] == [{"sku": "ab"}, {"sku": "c"}]

    def test_error(kiln_tools):
        kiln_tools.set_error("price", tools.ToolTimeout("price", "slow"))
        assert tool.run(skus=["a"]) == "later"

    def test_not_stubbed(kiln_tools):
        with pytest.raises(tools.ToolNotAllowed):
            tool.run(skus=["a"])
    """
REAL = """
    import pytest
    from kiln import tools

    @pytest.mark.asyncio
    async def test_for_real(kiln_tools, kiln_run):
        kiln_tools.set("price", "2")
        assert kiln_run(skus=["a"]).output == '{"total": 2}'
        with pytest.raises(tools.ToolCallError, match="Bad arguments"):
            tools.price(sku=1)
    """


def test_checks_and_the_sandbox_work_in_a_plain_run(project):
    shop(project, test_tool=STUBBED, test_real=REAL)
    assert "4 passed in" in plain_pytest(project.folder, "--strict-markers")


def test_tests_for_kilns_fixture_pass_under_kiln_alone(project, kiln_python):
    total = shop(project, test_tool=STUBBED)
    done = subprocess.run([kiln_python, "-m", "pytest"], cwd=total.folder, capture_output=True)
    assert b"3 passed" in done.stdout


@pytest.mark.parametrize("order", [("kiln_nb", "kiln_tools"), ("kiln_tools", "kiln_nb")])
def test_beside_kilns_plugin(project, kiln_python, tmp_path, order):
    """In kiln-ai's environment, with a distribution of ours on the path."""
    info = tmp_path / "site" / "kiln_nb-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: kiln-nb\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[pytest11]\nkiln_nb = kiln_core.testing.plugin.hooks\n")
    for name in "kiln_core", "kiln_sandbox", "jsonschema_rs", "filelock", "landlockpy", "pyseccomp":
        if spec := find_spec(name):
            source = Path(spec.origin).parent if spec.parent else Path(spec.origin)
            info.with_name(source.name).symlink_to(source)
    (project.folder / "conftest.py").write_text("from kiln import tools as early")
    (project.folder / "test_apart.py").write_text(
        "from kiln import tools\n"
        "from kiln_ai.tool_testing import RecordedToolCall\n"
        "def test_one_pair(kiln_tools, pytestconfig):\n"
        "    names = [name for name, _ in pytestconfig.pluginmanager.list_name_plugin()]\n"
        f"    assert tuple(name for name in names if name in {order}) == {order}\n"
        "    kiln_tools.expect('x', {}, 'y')\n"
        "    assert tools.x() == 'y'\n"
        "    assert kiln_tools.calls == [RecordedToolCall('x', {})]\n"
    )
    shop(project, test_tool=STUBBED)
    args = ["-p", order[0], "-p", order[1]]
    printed = plain_pytest(project.folder, *args, python=kiln_python, path=[info.parent])
    assert "4 passed" in printed, printed
