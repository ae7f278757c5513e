"""An exact-match scorer on made-up rows, of which two in three are right; every run's mean is
checked. Ours is confined, and is timed from the path of a JSON Lines file to the report, after a
short warm-up. Peers are timed on rows that are already in memory, after a warm-up, and none is
confined: Kiln starts a process for each row, 16 at once; Inspect AI and pydantic-evals call the
scorer in their own process, and Inspect also writes its log.

The plain scorer is stateless. With `import os` it gets a process for each row. The slow one builds
a table of a million entries at its top level; beside it is the same scorer with a call of the clock
there, which makes that run for every row.

The streamed figures are of the whole `kiln-nb score --out` command, start-up and summary included.
Memory is that process's peak; the sandbox's processes are not counted in it. Long rows have an
output of 100,000 characters, or a trace of 200 messages and about 110,000 characters. "With every
view" is the whole command on a CSV file, with --by, --labels, --audit, --html and --csv; beside it
is the Python call alone, in a warm process.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Figure, ask_peer
from kiln_core import CodeScorer, Project, Runner

EXACT = """\
def score(output, reference_data):
    return {"exact": float(output == reference_data["answer"])}
"""
SLOW = "TABLE = {str(n): n for n in range(1_000_000)}\n" + EXACT
READS_TRACE = """\
def score(output, trace, reference_data):
    tokens = sum(message["usage"].total_tokens for message in trace)
    return {"exact": float(tokens > 0 and output == reference_data["answer"])}
"""
TRACE = [{"role": "assistant", "content": "word " * 100, "usage": {"total_tokens": 9}}] * 200
# A child's peak, as its parent is told, starts from the parent's own. So the child reads its own.
MEASURED_COMMAND = """
import re, sys
from kiln_nb.cli import main
status = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def write_rows(folder, count, padding="", **more):
    path = folder / "rows.jsonl"
    with path.open("w") as file:
        for n in range(count):
            row = {"output": f"{padding}{n}", "answer": f"{padding}{n}" if n % 3 else "x"}
            file.write(json.dumps(row | more) + "\n")
    return path


def check(mean, count):
    assert abs(mean - 2 / 3) <= 1 / count, f"wrong mean: {mean}"


def our_rate(runner, scorer, path, reuse=None):
    warm_up = [{"output": "", "answer": "", "trace": []}] * 4
    runner.score_rows([scorer], warm_up, reuse=reuse, progress=False)
    started = time.perf_counter()
    report = runner.score_rows([scorer], path, reuse=reuse, progress=False)
    seconds = time.perf_counter() - started
    check(report.scores["exact"].mean, len(report.rows))
    return len(report.rows) / seconds


def peer_rate(peer, folder, count, *arguments):
    rate, mean = ask_peer(peer, f"scoring_{peer}.py", *arguments, write_rows(folder, count))
    check(mean, count)
    return rate


def whole_command(project, path, *flags):
    """The seconds and the peak megabytes of the command."""
    line = ["score", project.path, "exact", path, "--min", "exact=0.666", *flags]
    command = [sys.executable, "-c", MEASURED_COMMAND, *line]
    started = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, int(printed.split()[-1]) / 1024


def streamed(project, path):
    return whole_command(project, path, "--out", path.with_name("scores.jsonl"), "--overwrite")


def beside_peers(runner, exact, folder):
    plain = our_rate(runner, exact, write_rows(folder, 50_000))
    evals = peer_rate("pydantic_evals", folder, 3_000)
    yield Figure("Rows, a plain scorer", plain, evals, "pydantic-evals", "3×", "/s")
    doubted = CodeScorer(name="exact", code=f"import os\n{EXACT}")
    reused = our_rate(runner, doubted, write_rows(folder, 50_000), reuse=True)
    yield Figure("Rows, with reuse", reused, evals, "pydantic-evals", "5×", "/s")
    fresh = our_rate(runner, doubted, write_rows(folder, 2_000))
    kiln = peer_rate("kiln", folder, 48, runner.project.path)
    yield Figure("Rows, a fresh process for each", fresh, kiln, "Kiln", "30×", "/s")
    inspect = peer_rate("inspect", folder, 300)
    yield Figure("Rows, a fresh process for each", fresh, inspect, "Inspect AI", "5×", "/s")


def slow_setup(runner, exact, folder):
    forked = our_rate(runner, CodeScorer(name="exact", code=SLOW), write_rows(folder, 1_000))
    timed = CodeScorer(name="exact", code=f"import time\ntime.time()\n{SLOW}")
    each = our_rate(runner, timed, write_rows(folder, 24))
    yield Figure("1,000 rows, a slow top level", forked, each, "run for every row", "25×", "/s")


def long_rows(runner, exact, folder):
    reads_trace = CodeScorer(name="exact", code=READS_TRACE)
    for name, scorer, shape in (
        ("Long outputs", exact, {"padding": "word " * 20_000}),
        ("Long traces", reads_trace, {"trace": TRACE}),
    ):
        yield Figure(name, our_rate(runner, scorer, write_rows(folder, 600, **shape)), unit="/s")
    _, peak = streamed(runner.project, write_rows(folder, 3_000, trace=TRACE))
    yield Figure("Memory, 3,000 long traces streamed", peak, target="300 MB", unit="MB")


def every_view(runner, exact, folder):
    path = folder / "rows.csv"
    flags = ["--by", "model", "--labels", "label", "--audit"]
    flags += ["--html", folder / "report.html", "--csv", folder / "scored.csv"]
    for count in (3_000, 30_000):
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["task_input", "output", "answer", "model", "label"])
            for n in range(count):
                writer.writerow([f"Task {n // 4}", n, n if n % 3 else "x", n % 2, n % 3 > 0])
        seconds = count / our_rate(runner, exact, path)
        yield Figure(f"{count:,} CSV rows from Python", seconds)
        seconds, _ = whole_command(runner.project, path, *flags)
        yield Figure(f"{count:,} CSV rows from a shell, with every view", seconds)


def many_rows(runner, exact, folder):
    for count in (100_000, 1_000_000):
        seconds, peak = streamed(runner.project, write_rows(folder, count))
        yield Figure(f"{count:,} rows streamed", seconds, target="linear")
        yield Figure(f"Memory, {count:,} rows streamed", peak, target="300 MB", unit="MB")


def measure(parts=(beside_peers, slow_setup, long_rows, every_view, many_rows)):
    with tempfile.TemporaryDirectory() as name:
        project = Project.open(Path(name, "demo"), create=True)
        exact = project.scorers.save(CodeScorer(name="exact", code=EXACT))
        with Runner(project) as runner:
            for part in parts:
                yield from part(runner, exact, Path(name))
