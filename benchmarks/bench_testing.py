"""Testing: a cell, a whole project, and the plugin's cost to everyone else.

The cell has three tests of one tool. It runs in a real kernel, in turn with the same tests in a
plain %%ipytest cell, and the time is the median round trip of 10. Ours also measures coverage.
Cells of 30 and 300 such tests are timed once each.

The project has 100 tools with three tests each, and each tool makes one stubbed nested call.
Each of our commands is timed whole, from a new process, after a first run has compiled the
bytecode. Kiln's plugin needs one pytest run for each folder: five are timed, and their median is
multiplied by 100. Our commands load the pytest plugins of the development environment but
LangSmith's, which only our tests of LangChain bring; one row shows what it costs.
The same commands are then timed once on 1,000 tools.

The plugin's cost is what its import and hooks add to a run of 100 unrelated tests in 10 files:
the difference between the quickest of 10 runs with it and of 10 without.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jupyter_client.manager import start_new_kernel

from benchmarks.harness import Figure, median_time, timings
from dev import peer_python
from kiln_core import CodeTool, Project

TOOLS = 100
COMMANDS = {
    "pytest PROJECT": "pytest -q many -pno:langsmith_plugin",
    "kiln-nb test PROJECT (confined, with coverage)": "kiln_nb test many -pno:langsmith_plugin",
}
CODE = '''\
from kiln import tools

def run(n: int) -> int:
    """Add {0}."""
    return int(tools.add(a=n, b={0})) if n else {0}
'''
TESTS = """\
import tool

def test_zero():
    assert tool.run(n=0) == {0}

def test_reply(kiln_tools):
    kiln_tools.set("add", "7")
    assert tool.run(n=1) == 7

def test_arguments(kiln_tools):
    kiln_tools.set("add", "7")
    tool.run(n=2)
    assert kiln_tools.calls[0].arguments == dict(a=2, b={0})
"""


def command(folder: Path, *words: str | Path) -> None:
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run(words, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def cells(folder: Path) -> Iterator[Figure]:
    manager, client = start_new_kernel(cwd=str(folder))

    def run(cell: str) -> None:
        reply = client.execute_interactive(cell, output_hook=lambda message: None)["content"]
        assert reply["status"] == "ok", reply

    larger = []
    try:
        run("%load_ext kiln_nb\nimport ipytest, types\nipytest.autoconfig(raise_on_error=True)")
        run("%kiln_project cells")
        run(f"tool = types.ModuleType('t')\nexec({CODE.format(1)!r}, vars(tool))")
        run(f"%%kiln_tool plus --uses add\n{CODE.format(1)}")
        run(f"%%kiln_tool saved --uses add --save\n{CODE.format(1)}# Saved.")
        tests = TESTS.format(1)
        turns = {
            "plain": "%%ipytest\n" + tests.removeprefix("import tool"),
            "here": f"%%kiln_test plus\n{tests}",
            "confined": f"%%kiln_test saved --save\n{tests}",
        }
        seconds: dict[str, list[float]] = {name: [] for name in turns}
        for _ in range(12):
            for name, cell in turns.items():
                seconds[name] += timings(lambda cell=cell: run(cell), 1, warm_up=0)
        for count in (30, 300):
            body = tests.removeprefix("import tool")
            body = "".join(body.replace("test_", f"test_{n}_") for n in range(count // 3))
            ours, peer = (
                median_time(lambda cell=head + body: run(cell), 1, 0)
                for head in ("%%kiln_test plus\nimport tool\n", "%%ipytest\n")
            )
            larger.append(Figure(f"a cell of {count} tests", ours, peer, "%%ipytest"))
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    plain, here, confined = (statistics.median(each[2:]) for each in seconds.values())
    yield Figure(
        "a warm cell of three tests", here, plain, "%%ipytest", "at most 1.2 times as long"
    )
    yield Figure("the same cell, confined and saved", confined, plain, "%%ipytest")
    yield from larger


def add_tools(project: Project, numbers: range) -> None:
    for number in numbers:
        tool = CodeTool(
            name=f"Plus {number}",
            tool_function_name=f"plus_{number}",
            tool_description=f"Add {number}.",
            parameters_schema={"type": "object", "properties": {"n": {"type": "integer"}}},
            tool_allowlist=["kiln_tool::add_numbers"],
            code=CODE.format(number),
        )
        (project.tools.save(tool).folder / "test_tool.py").write_text(TESTS.format(number))


def whole_project(folder: Path) -> Iterator[Figure]:
    def timed(words: str, *counts: int) -> float:
        return median_time(lambda: command(folder, sys.executable, "-m", *words.split()), *counts)

    project = Project.open(folder / "many", create=True)
    add_tools(project, range(TOOLS))
    homes, kiln = iter([tool.folder for tool in project.tools]), peer_python("kiln")
    each = median_time(lambda: command(next(homes), kiln, "-m", "pytest", "-q"), 5, 1)
    peer = "kiln-ai, a run a folder"
    for name, words in COMMANDS.items():
        yield Figure(f"{TOOLS} tools: {name}", timed(words, 3, 1), TOOLS * each, peer, "20×")
    loaded = timed("kiln_nb test many", 1, 0)
    yield Figure("the same, with LangSmith's plugin loaded", loaded, TOOLS * each, peer)
    add_tools(project, range(TOOLS, 10 * TOOLS))
    for name, words in COMMANDS.items():
        yield Figure(f"{10 * TOOLS:,} tools: {name}", timed(words, 1, 0), 10 * TOOLS * each, peer)


def unrelated_run(folder: Path) -> Iterator[Figure]:
    (folder := folder / "unrelated").mkdir()
    for number in range(10):
        tests = "".join(f"def test_{each}(): pass\n" for each in range(10))
        (folder / f"test_{number}.py").write_text(tests)
    # Other plugins are left out, since their start-up varies by more than all that ours costs.
    words = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"]
    ours, without = [], []
    for _ in range(10):
        ours += timings(lambda: command(folder, *words, "-p", "kiln_nb"), 1, 0)
        without += timings(lambda: command(folder, *words, "-p", "gc"), 1, 0)  # The same search.
    added = max(min(ours) - min(without), 0)
    yield Figure("added to an unrelated pytest run", added, target="under 20 ms")


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for part in (cells, whole_project, unrelated_run):
            yield from part(Path(folder))
