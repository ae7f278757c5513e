"""What an author waits for. Cells run in a real ipykernel, and are timed from the request to the
last output, so they include Jupyter's own round trip. "First" figures are medians over five new
kernels; the others over many runs in one. Kiln's figure is the import that its code tools need, in
a new interpreter. Commands are timed as whole processes. Bytecode is compiled on both sides.
The large projects are those of the store's benchmark, in which each tool has its own code; opening
and checking one are timed once.
"""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from jupyter_client.manager import start_new_kernel

from benchmarks.bench_store import fill
from benchmarks.harness import Figure, median_time
from dev import ROOT, peer_python

CODE = '''from collections import Counter

def run(text: str, top: int = 3) -> dict:
    """Count the commonest words.

    Args:
        text: The text to count.
        top: How many words to return.
    """
    return dict(Counter(text.lower().split()).most_common(top))
'''
TOOL = f"%%kiln_tool words\n{CODE}"
SAVE = f"%%kiln_tool words --save\n{CODE}"
TEXT = '{"text": "a b a"}'
FIRSTS = {
    "`%load_ext kiln_nb`": "%load_ext kiln_nb",
    "first `%kiln_project`": "%kiln_project demo",
    "first tool cell": TOOL,
    "first call": "words(text='a b a')",
}
KILN_NB = sys.executable, "-m", "kiln_nb"
KILN_IMPORT = """
import time
started = time.perf_counter()
import kiln_ai.tools.code_tool
print(time.perf_counter() - started)
"""
# Turn about, so that both meet the same conditions.
OVERHEAD = """
import statistics, timeit
runner, tool = words.session.runner, words.artifact
pair = lambda: words(text="a"), lambda: runner.call(tool, {"text": "a"})
times = [[timeit.timeit(call, number=1) for call in pair] for _ in range(1000)]
print(*map(statistics.median, zip(*times)))
"""


@contextmanager
def notebook(folder: str):
    """A function that runs a cell in a new kernel, and returns what it printed."""
    manager, client = start_new_kernel(cwd=folder, stderr=subprocess.DEVNULL)

    def run(cell: str) -> str:
        printed = []
        reply = client.execute_interactive(
            cell, output_hook=lambda message: printed.append(message["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(printed)

    try:
        run("pass")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def printed_by(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def first_cells(folder: str) -> Iterator[Figure]:
    seconds = defaultdict(list)
    for _ in range(5):
        with notebook(folder) as run:
            for work, cell in FIRSTS.items():
                started = time.perf_counter()
                run(cell)
                seconds[work].append(time.perf_counter() - started)
    load, *others = (Figure(work, statistics.median(times)) for work, times in seconds.items())
    kiln = [float(printed_by(peer_python("kiln"), "-c", KILN_IMPORT)) for _ in range(5)]
    load.peer, load.peer_name, load.target = (
        statistics.median(kiln),
        "importing kiln-ai's code tools",
        "5×",
    )
    yield from (load, *others)


def later_cells(folder: str) -> Iterator[Figure]:
    edits = count()
    with notebook(folder) as run:
        run("%load_ext kiln_nb\n%kiln_project demo")
        for work, cell, target in (
            ("an empty cell, for scale", lambda: "pass", ""),
            ("an edited tool cell", lambda: f"{TOOL}# {next(edits)}", "under 50 ms"),
            ("the same, saving a version", lambda: f"{SAVE}# {next(edits)}", "under 50 ms"),
            ("a cell that calls the tool", lambda: "words(text='a b a')", ""),
        ):
            yield Figure(work, median_time(lambda cell=cell: run(cell()), 20), target=target)
        bound, direct = map(float, run(OVERHEAD).split())
        yield Figure("a call by its bound name", bound)
        yield Figure("the same through `runner.call`", direct)


def commands(folder: str) -> Iterator[Figure]:
    bare = median_time(lambda: printed_by(sys.executable, "-c", "pass"), 10)
    help = median_time(lambda: printed_by(*KILN_NB, "--help"), 10)
    yield Figure("starting Python, for scale", bare)
    yield Figure("`kiln-nb --help`", help)
    call = "call", Path(folder, "demo"), "words", TEXT
    yield Figure("`kiln-nb call`", median_time(lambda: printed_by(*KILN_NB, *call), 5, warm_up=1))


def in_a_large_project(folder: str, size: int) -> Iterator[Figure]:
    large, edits = fill(Path(folder, f"large{size}"), size).folder, count()
    with notebook(folder) as run:
        run("%load_ext kiln_nb\n%kiln_project demo")
        for work, action, runs, warm_up in (
            ("`%kiln_project`", lambda: run(f"%kiln_project {large.name}"), 1, 0),
            ("a cell that saves a version", lambda: run(f"{SAVE}# {next(edits)}"), 10, 3),
            ("`kiln-nb call`", lambda: printed_by(*KILN_NB, "call", large, "words", TEXT), 3, 0),
            ("`kiln-nb check`", lambda: printed_by(*KILN_NB, "check", large), 1, 0),
        ):
            yield Figure(f"{work}, among {size:,} tools", median_time(action, runs, warm_up))


def measure() -> Iterator[Figure]:
    for package in ("kiln_nb", "kiln_core", "sandbox"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for part in (first_cells, later_cells, commands):
            yield from part(folder)
        for size in 1_000, 10_000:
            yield from in_a_large_project(folder, size)
