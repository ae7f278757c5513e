"""The same work on this machine's cores, directly and through a local Ray cluster on those cores.
Each side first does a little of the work, so that starting Ray and the sandbox is not counted;
Ray's start has its own row. Rows are made up and scored by a one-line scorer. Episodes are the 80
real tasks in `AWM_DATA`, 4 times each: five scripted calls, an answer, and the verifier. They run
again with a model that waits before each reply, for a time that differs from task to task
(log-normal, median 0.25 s, sigma 0.6), at the default 32 at once. The sides take turns, with no
cluster up during the direct one, and each figure is the median of three rounds.

Costs are processor time for each row or episode: of every process together, which sets what a
core can do, and of the driver alone, which bounds a large cluster.
"""

import asyncio
import random
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from benchmarks.harness import Figure
from benchmarks.rollout_plans import real_folder, scripted, scripts_for
from kiln_core import CodeScorer, Runner
from kiln_core.cluster import connected
from kiln_core.rollouts import rollout
from kiln_core.worlds import AwmFolder, ScriptedModel, WorldTask

ROUNDS = 3
WAITING = "episodes whose model waits"
EXACT = """\
def score(output, reference_data):
    return {"exact": float(output.split()[-1] == reference_data["answer"])}
"""


def measure() -> Iterator[Figure]:
    plain, doubted = (CodeScorer(name="exact", code=top + EXACT) for top in ("", "import os\n"))
    folder = real_folder()
    with Runner() as runner:

        def score(scorer: CodeScorer, count: int, ray: Any) -> Any:
            rows = ({"output": f"The answer is {n % 7}", "answer": "3"} for n in range(count))
            return runner.score_rows(scorer, rows, progress=False, ray=ray)

        works = {
            "rows, a plain scorer": lambda full, ray: score(plain, 200_000 if full else 2000, ray),
            "rows, a process each": lambda full, ray: score(doubted, 3000 if full else 200, ray),
        }
        if folder:
            scripts, first = scripts_for(folder), AwmFolder(folder).scenarios[:1]

            def play(model: Any, full: bool, ray: bool | None) -> Any:
                options = {"k": 4, "keep_untouched": True, "progress": False, "ray": ray}
                return rollout(runner, model, folder, only=() if full else first, **options)

            works["episodes"] = partial(play, scripted(scripts))
            works[WAITING] = partial(play, _waiting(scripts))
        starts, runs = [], defaultdict(list)
        for _ in range(ROUNDS):
            for name, work in works.items():
                runs[name, None].append(_run(work, None))
            runner.close()
            started = time.perf_counter()
            with connected():
                starts.append(time.perf_counter() - started)
                for name, work in works.items():
                    runs[name, True].append(_run(work, True))
    yield Figure("start a local cluster", statistics.median(starts))
    for name in works:
        (rate, cost, own), (local_rate, local_cost, _) = (
            map(statistics.median, zip(*runs[name, ray], strict=True)) for ray in (True, None)
        )
        yield Figure(f"{name}, on Ray", rate, local_rate, "without Ray", "0.8×", "/s")
        if name != WAITING:
            yield Figure(f"{name}: cost", cost, local_cost, "without Ray")
            yield Figure(f"{name}: the driver's cost", own)


def _waiting(scripts: dict[str, list[Any]]) -> Callable[[WorldTask], ScriptedModel]:
    class Waiting(ScriptedModel):  # In here, so that Ray sends the class and not its name.
        seconds = 0.0

        async def stream(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
            await asyncio.sleep(self.seconds)
            async for event in super().stream(*given, **named):
                yield event

    def make(task: WorldTask) -> ScriptedModel:
        model = Waiting([*scripts[task.scenario], "Done."])
        model.seconds = 0.25 * random.Random(task.verifier.key).lognormvariate(0, 0.6)
        return model

    return make


def _run(work: Callable[[bool, bool | None], Any], ray: bool | None) -> tuple[float, float, float]:
    work(False, ray)
    before = _clocks()
    report = work(True, ray)
    seconds, cost, own = (now - then for now, then in zip(_clocks(), before, strict=True))
    assert not report.errors.by_origin["machinery"], report
    return len(report) / seconds, cost / len(report), own / len(report)


def _clocks() -> tuple[float, float, float]:
    me, total = psutil.Process(), 0.0
    for process in [me, *me.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return time.perf_counter(), total, time.process_time()
