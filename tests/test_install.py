"""The wheel, with no extras, in a clean environment whose path has spaces and accents."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from dev import ROOT, python_of

pytestmark = pytest.mark.timeout(900)  # With an empty cache, the install downloads everything.

WORLD = """\
from fastapi import FastAPI

app = FastAPI()
"""
SET_UP = f"""\
from kiln_core import CodeScorer, CodeTool, Project, World

project = Project.open("café", create=True)
tool = project.tools.save(CodeTool(
    name="Twice", tool_function_name="twice", tool_description="Double.",
    parameters_schema={{"type": "object", "properties": {{}}}}, code="def run(n): return 2 * n",
))
project.tools.save_file(tool, "test_it.py", '''
import tool

def test_doubles(kiln_tools):
    assert tool.run(n=2) == 4
''')
project.scorers.save(CodeScorer(name="ok", code="def score(output): return {{'ok': 1.0}}"))
project.worlds.save(World(name="shop", code={WORLD!r}))
open("rows.jsonl", "w").write('{{"output": "a"}}')
"""


@dataclass
class Installation:
    home: Path
    programs: Path

    def run(self, program, *arguments, status=0):
        """With nothing of the checkout, and no node, in reach. Returns all that it printed."""
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.home,
            env={"HOME": str(self.home), "PATH": str(self.programs), "LANG": "C.UTF-8"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        assert done.returncode == status, done.stdout
        return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    def uv(*arguments):
        subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], cwd=home, check=True)

    home = tmp_path_factory.mktemp("install") / "Zoë's new földer"
    home.mkdir()
    environment = home / "environment"
    uv("build", "--wheel", "--out-dir", "dist", ROOT)
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, *home.glob("dist/*.whl"))
    installation = Installation(home, python_of(environment).parent)
    installation.run("python", "-c", SET_UP)
    return installation


def test_the_packages_are_the_wheels_own_and_typed(installed):
    for package in ("kiln_nb", "kiln_core", "kiln_sandbox"):
        script = f"import {package}; print({package}.__path__[0])"
        folder = Path(installed.run("python", "-c", script).strip())
        assert folder.is_relative_to(installed.home)
        assert (folder / "py.typed").exists()


def test_the_command_shows_its_help(installed):
    assert "serve tools or a world over MCP" in installed.run("kiln-nb", "--help")


def test_the_first_tutorial_runs(installed):
    installed.run("kiln-nb", "lab", "--copy-only")
    installed.run("jupyter", "execute", "kiln-tutorials/01_first_tool.ipynb")
    assert list(installed.home.glob("kiln-tutorials/*/code_tools/*/tool.py"))


def test_jupyterlab_has_the_extensions(installed):
    listed = installed.run("jupyter", "labextension", "list").splitlines()
    for name in ("kiln-nb", "anywidget", "@jupyter-widgets/jupyterlab-manager"):
        [line] = [line for line in listed if line.strip().startswith(f"{name} v")]
        assert "enabled" in line and "OK" in line


def test_plain_pytest_loads_the_plugin(installed):
    assert "1 passed" in installed.run("pytest", "café")


def test_serve_answers_a_client(installed):
    settings = installed.run("kiln-nb", "serve", "café", "--print-config")
    script = (
        "import sys; from kiln_core import Runner\n"
        "with Runner() as runner:\n"
        "    print(runner.catalog.servers.add_all(sys.argv[1])[0].tools[0].name)"
    )
    assert installed.run("python", "-c", script, settings) == "twice\n"


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("worlds", ["kiln-nb", "serve", "café", "--world", "shop"]),
        ("worlds", ["python", "-c", "from kiln_core.worlds import AgentWorldModelEnv"]),
        ("ray", ["kiln-nb", "score", "café", "ok", "rows.jsonl", "--ray", "local"]),
    ],
)
def test_a_missing_extra_is_named(installed, extra, command):
    assert f"pip install 'kiln-nb[{extra}]'" in installed.run(*command, status=1)
