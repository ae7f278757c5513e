"""1,000 worlds, made by repeating the real ones in `AWM_DATA` under new names, and their 10,000
tasks once each, written to an output file. `BENCHMARK_WORLDS` sets another number of worlds: the
whole takes about half an hour of processor time.

Memory is the proportional set size of this process and all below it, sampled every two seconds:
the median over the second quarter of the run, and over the last. What is left behind is counted
after the runner has closed: processes, descriptors, and files in the temporary folder.
"""

import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.harness import Figure, sampled_memory
from benchmarks.rollout_plans import real_folder, repeat_worlds, scripted, scripts_for
from kiln_core import Runner
from kiln_core.rollouts import rollout


def measure() -> Iterator[Figure]:
    if not (real := real_folder()):
        return
    worlds, model = int(os.environ.get("BENCHMARK_WORLDS", 1000)), scripted(scripts_for(real))
    me = psutil.Process()
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as scratch:
        repeat_worlds(real, Path(data), worlds)
        descriptors = me.num_fds()
        with patch.object(tempfile, "tempdir", scratch), Runner() as runner:
            out = Path(data, "out.jsonl")
            with sampled_memory() as samples:
                report = rollout(runner, model, data, keep_untouched=True, out=out, progress=False)
        assert not report.errors.by_origin["machinery"], report
        left = {
            "processes": len(me.children(recursive=True)),
            "descriptors": max(0, me.num_fds() - descriptors),
            "files": len(os.listdir(scratch)),
        }
    yield Figure(f"{len(report):,} episodes in {worlds:,} worlds", report.rows.seconds)
    quarter = len(samples) // 4
    for index, whose in enumerate(("this process", "all processes")):
        for when, part in (
            ("second", samples[quarter : 2 * quarter]),
            ("last", samples[-quarter:]),
        ):
            median = statistics.median(each[index] for each in part)
            yield Figure(f"memory of {whose}, {when} quarter", median, target="flat", unit="MB")
    for kind, count in left.items():
        yield Figure("left behind", count, target="0", unit=kind)
