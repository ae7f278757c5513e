"""The 80 real tasks in `AWM_DATA`, 4 times each: five scripted calls, an answer, and the verifier.

kiln-nb runs all 320 from a cold start, with its check of each task on an untouched database: by
default, and at 3 for each core at once, which suits a model that answers at once.
strands-env 0.7 starts a server for every episode, so its rate does not depend on how many there
are. It runs 16 of them, two from each world, at 1, 2 and 4 for each core at once, and its best rate
counts. Its random start delay of 0 to 5 s is left out. With `BENCHMARK_IN_FULL=1` it runs all 320
at each concurrency, which takes many minutes. The rewards must agree.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, ask_peer
from benchmarks.rollout_plans import real_folder, scripted, scripts_for
from benchmarks.world_plans import episode_of
from kiln_core import Runner
from kiln_core.batch import cores
from kiln_core.rollouts import rollout
from kiln_core.worlds import AwmFolder

K = 4


def measure() -> Iterator[Figure]:
    if not (folder := real_folder()):
        return
    scripts, source = scripts_for(folder), AwmFolder(folder)
    few = 3 * cores()
    ours, reports = {}, []
    for label, options in (
        ("a process each, 32 at once", {}),
        (f"a process each, {few} at once", {"workers": few}),
        (f"with `reuse`, {few} at once", {"workers": few, "reuse": True}),
    ):
        started = time.perf_counter()
        with Runner() as runner:
            options |= {"k": K, "keep_untouched": True, "progress": False}
            report = rollout(runner, scripted(scripts), source, **options)
        ours[label] = len(report) / (time.perf_counter() - started)
        assert not report.errors.by_origin["machinery"], report
        reports.append([row.scores for row in report.rows])
    assert all(scores == reports[0] for scores in reports)

    step = 1 if os.environ.get("BENCHMARK_IN_FULL") else len(report) // 16
    tasks = [task for task in source.tasks() for _ in range(K)][::step]
    rewards = [row.scores.get("reward", 0) for row in report.rows][::step]
    episodes = [episode_of(task, scripts[task.scenario]) for task in tasks]
    rates = {}
    with tempfile.TemporaryDirectory() as scratch:
        plan = Path(scratch, "plan.json")
        plan.write_text(json.dumps({"envs_path": str(source.envs_path), "episodes": episodes}))
        for at_once in (cores(), 2 * cores(), 4 * cores()):
            theirs = ask_peer("strands", "rollouts_strands.py", plan, str(at_once))
            assert theirs["rewards"] == rewards
            rates[at_once] = len(episodes) / theirs["seconds"]
    best = max(rates, key=rates.__getitem__)
    peer = f"strands-env, {best} at once"
    for label, rate in ours.items():
        yield Figure(f"episodes, {label}", rate, rates[best], peer, "20×", "/s")
