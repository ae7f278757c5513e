"""100,000 confined calls through one runner, of which one in a hundred raises and one in a thousand
crashes. Each figure is the growth between the 5,000th call and the last, over the caller and all of
the sandbox's processes. Memory is their proportional set size.
"""

import time
from collections.abc import Iterator

import psutil

from benchmarks.bench_calls import tool
from benchmarks.harness import Figure
from kiln_core import Runner

CALLS, SETTLED = 100_000, 5000
CODE = """\
import os

def run(n):
    if n % 1000 == 1:
        os._exit(1)
    return 1 / (n % 100)
"""


def holdings() -> dict[str, float]:
    time.sleep(0.2)
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    living = [process for process in family if process.status() != psutil.STATUS_ZOMBIE]
    return {
        "processes": len(family),
        "descriptors": sum(process.num_fds() for process in living),
        "MB": sum(process.memory_full_info().pss for process in living) / 1e6,
    }


def measure() -> Iterator[Figure]:
    faulty = tool("trivial").changed(code=CODE)
    with Runner(confined=True) as runner:
        for n in range(CALLS):
            if n == SETTLED:
                before = holdings()
            result = runner.call(faulty, {"n": n})
            assert bool(result.failure) == (n % 100 == 0 or n % 1000 == 1), result
        for unit, after in holdings().items():
            yield Figure("growth", after - before[unit], target="none", unit=unit)
