"""Reports on 10,000 and a million scored rows, read from an output file.

The rows are made up: four attempts at each task, a pass/fail score and a five-star score, a
label, and an error in one row of a hundred. No scorer runs. Each size is measured once, in a
fresh process that has already shown a small report, so imports are timed apart. "Show" is
everything from opening the file to the notebook's HTML. Memory is that process's peak by then.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.harness import Figure, median_time
from kiln_core.report import Report
from kiln_core.rows.results import RowError, ScoreColumn, ScoredRow, ScoredRows

SCORES = {"exact": ScoreColumn("pass_fail", "judge"), "tone": ScoreColumn("five_star", "judge")}
COLUMNS = {"task_input": "task_input", "output": "output"}
ERROR = RowError("judge", "exception", "IndexError", "list index out of range", "Traceback ...")


def write_rows(path: Path, count: int) -> None:
    random = Random(count)
    encode = msgspec.json.Encoder().encode
    with path.open("wb") as file:
        for number in range(count):
            right = random.random() < 0.6
            values = {
                "task_input": f"What is {number // 4} plus one?",
                "output": f"Adding one to {number // 4} gives {number // 4 + right}.",
                "model": f"model {number % 2}",
                "label": right != (random.random() < 0.02),
            }
            row = ScoredRow(number, values, {"exact": float(right), "tone": 1.0 + number % 5})
            if number % 100 == 99:
                row = ScoredRow(number, values, {}, (ERROR,))
            file.write(encode(row) + b"\n")


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def time_report(folder: Path, count: int) -> dict[str, float]:
    def opened(name: str, count: int) -> Report:
        return Report(ScoredRows(SCORES, folder / name, count, COLUMNS))

    def once(work: Callable[[], object]) -> float:
        return median_time(work, 1, warm_up=0)

    figures = {"first": once(lambda: opened("small", 100)._repr_html_())}
    started = time.perf_counter()
    report = opened("rows", count)
    html = report._repr_html_()
    figures["show"] = time.perf_counter() - started
    figures["memory"] = peak_megabytes()
    figures["size"] = len(html.encode()) / 1000
    figures["groups"] = once(lambda: report.by("model")._repr_html_())
    figures["agreement"] = once(lambda: report.agreement("label", score="exact")._repr_html_())
    baseline = opened("rows", count)
    baseline._repr_html_()
    figures["comparison"] = once(lambda: report.compare(baseline)._repr_html_())
    figures["csv"] = once(lambda: report.to_csv(folder / "rows.csv"))
    figures["all memory"] = peak_megabytes()
    return figures


def measure() -> Iterator[Figure]:
    for count in (10_000, 1_000_000):
        with TemporaryDirectory() as folder:
            write_rows(Path(folder, "small"), 100)
            write_rows(Path(folder, "rows"), count)
            command = [sys.executable, "-m", "benchmarks.bench_reports", folder, str(count)]
            found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
        rows = f"{count:,} rows"
        if count == 10_000:
            yield Figure("a process's first report, with its imports", found["first"])
        yield Figure(f"show a report, {rows}", found["show"])
        yield Figure(f"size of its HTML, {rows}", found["size"], unit="kB")
        yield Figure(f"peak memory, {rows}", found["memory"], unit="MB", target="under 300 MB")
        yield Figure(f"scores by group, {rows}", found["groups"])
        yield Figure(f"agreement with labels, {rows}", found["agreement"])
        yield Figure(f"paired comparison, {rows}", found["comparison"])
        yield Figure(f"write CSV, {rows}", found["csv"])
        yield Figure(f"peak memory after all of these, {rows}", found["all memory"], unit="MB")


if __name__ == "__main__":
    print(json.dumps(time_report(Path(sys.argv[1]), int(sys.argv[2]))))
