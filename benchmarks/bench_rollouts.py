"""The 80 real tasks in `AWM_DATA`, 4 times each: five scripted calls, an answer, and the verifier.

kiln-nb runs all 320 from a cold start, with its check of each task on an untouched database, at its
default settings and in two ways with `reuse`. strands-env 0.7 starts a server for every episode, so
its rate does not depend on how many there are. It runs 32 of them, four from each world (all 320
with `BENCHMARK_IN_FULL=1`), at 2 and at 4 for each core at once, and its better setting counts. Its
random start delay of 0 to 5 s is left out. The two take turns, and each rate is the median of three
rounds. The rewards must agree.

The target is missed at default settings. Over half of the processor's time goes to the episodes'
own processes, each of which copies the pages that it touches and compiles its SQL afresh. Verifiers
take about 15%, the caller 13%, and loading and forking the worlds 13%. `reuse` spares a process
only when one comes free, so with a model that answers at once, give it a small `workers` too.
"""

import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, ask_peer
from benchmarks.rollout_plans import real_folder, scripted, scripts_for
from benchmarks.world_plans import episode_of
from kiln_core import Runner
from kiln_core.batch import cores
from kiln_core.rollouts import rollout
from kiln_core.worlds import AwmFolder

K, ROUNDS = 4, 3
OURS: dict[str, dict[str, Any]] = {
    "a process each": {},
    "with `reuse`": {"reuse": True},
    f"with `reuse`, {2 * cores()} at once": {"reuse": True, "workers": 2 * cores()},
}
THEIRS = 2 * cores(), 4 * cores()


def measure() -> Iterator[Figure]:
    if not (folder := real_folder()):
        return
    scripts, source = scripts_for(folder), AwmFolder(folder)
    tasks = [task for task in source.tasks() for _ in range(K)]
    step = 1 if os.environ.get("BENCHMARK_IN_FULL") else len(tasks) // 32
    episodes = [episode_of(task, scripts[task.scenario]) for task in tasks[::step]]
    rates: dict[str | int, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        plan = Path(scratch, "plan.json")
        plan.write_text(json.dumps({"envs_path": str(source.envs_path), "episodes": episodes}))
        for label, at_once in [*zip_longest(OURS, THEIRS)] * ROUNDS:
            options = OURS[label] | {"k": K, "keep_untouched": True, "progress": False}
            started = time.perf_counter()
            with Runner() as runner:
                report = rollout(runner, scripted(scripts), source, **options)
            rates[label].append(len(report) / (time.perf_counter() - started))
            assert not report.errors.by_origin["machinery"], report
            if at_once is None:
                continue
            theirs = ask_peer("strands", "rollouts_strands.py", plan, str(at_once))
            assert theirs["rewards"] == [row.scores.get("reward", 0) for row in report.rows][::step]
            rates[at_once].append(len(episodes) / theirs["seconds"])
    rate = {key: statistics.median(each) for key, each in rates.items()}
    best = max(THEIRS, key=rate.__getitem__)
    for label in OURS:
        peer = f"strands-env, {best} at once"
        yield Figure(f"episodes, {label}", rate[label], rate[best], peer, "25×", "/s")
