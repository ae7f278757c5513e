"""One program (`peers/worlds_program.py`) runs on kiln-nb and on strands-env 0.7, with only its
import changed, on the 8 real worlds in `AWM_DATA`. The model is scripted, and strands-env's random
start delay of 0 to 5 s is left out. Times are medians over the worlds. A world that is "not yet
loaded" follows another one: the first of all also starts the sandbox, and has its own row.

Memory is the proportional set size of every child process, templates included, divided by the
number of live episodes, each of which has made its 5 calls: 200 for kiln-nb, 8 for strands-env.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, median_time
from benchmarks.world_plans import OURS, THEIRS, plan_for, run_plan
from kiln_core.worlds.datafile import data_file

PEER = "strands-env"


def measure() -> Iterator[Figure]:
    if "AWM_DATA" not in os.environ:
        print("Set AWM_DATA to run this (docs/development.md).")
        return
    plan = plan_for(Path(os.environ["AWM_DATA"]), working_calls=5)
    ours = run_plan(OURS, "time", plan | {"repeats": 7})
    theirs = run_plan(THEIRS, "time", plan | {"repeats": 1})
    for name, work, target in (
        ("reset", "`reset`, world used before", "100×; the goal is 200×"),
        ("first", "`reset`, world not yet loaded", "5×"),
        ("coldest", "`reset`, the first in a process", ""),
        ("episode", "whole episode of 5 calls, verified", "20×"),
        ("call", "one tool call", "2×"),
    ):
        yield Figure(work, ours[name], theirs[name], PEER, target)
    held = run_plan(OURS, "many", plan | {"live": 200})
    peer_held = run_plan(THEIRS, "many", plan | {"live": 8})
    yield Figure("memory for each live episode", held, peer_held, PEER, "4×", "MB")
    yield from _large_file(Path(plan["envs_path"]))


def _large_file(envs: Path) -> Iterator[Figure]:
    rows = [json.loads(line) for line in envs.read_text("utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        path, count = Path(folder, envs.name), 0
        with path.open("w") as file:
            while file.tell() < 100e6:
                count += 1
                print(json.dumps(rows[count % len(rows)] | {"scenario": f"w{count}"}), file=file)
        time.sleep(0.1)  # A file that has only just changed is not indexed for keeps.

        def find() -> None:
            data_file(path, "full_code").rows(f"w{count}")

        yield Figure("find a world in a 100 MB file, the first time", median_time(find, 1, 0))
        yield Figure("find a world in a 100 MB file, after that", median_time(find, 20))
