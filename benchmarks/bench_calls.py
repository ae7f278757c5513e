"""Confined calls through `Runner.call`, back to back and at default settings, beside Kiln's
`PythonCodeTool.run` on the same source. The trivial tool adds two numbers, so it is stateless. The
others get a process for each call; `import os` is enough for that. Times are medians unless the row
says otherwise. Both sides have compiled bytecode. Memory is the proportional set size of all the
sandbox's processes.
"""

import asyncio
import json
import statistics
import time
from collections.abc import Iterator

import psutil

from benchmarks.harness import Figure, ask_peer, median_time, timings
from kiln_core import CodeTool, Runner

ADDING = "def run(a, b):\n    return a + b\n"
TOOLS = {
    "trivial": ADDING,
    "os": f"import os\n{ADDING}",
    "httpx": f"import httpx\nimport pydantic\n{ADDING}",
    "pandas": f"import pandas\n{ADDING}",
    "frame": "import pandas\ndef run(a, b):\n    return int(pandas.DataFrame([a, b])[0].sum())",
    "large": "def run(text):\n    return text\n",
    "nested": """
import time
from kiln import tools
def run(count):
    tools.add(a=0, b=0)
    started = time.perf_counter()
    for n in range(count):
        tools.add(a=n, b=1)
    return (time.perf_counter() - started) / count
""",
}
NUMBERS = {"a": 1, "b": 2}


def tool(name: str) -> CodeTool:
    return CodeTool(
        name=name,
        tool_function_name=name,
        tool_description="A tool.",
        parameters_schema={"type": "object", "properties": {}},
        tool_allowlist=["kiln_tool::add_numbers"] if name == "nested" else [],
        code=TOOLS[name],
    )


def calling(runner: Runner, name: str, arguments: dict = NUMBERS, **options):
    called = tool(name)
    return lambda: runner.call(called, arguments, **options).raise_for_failure()


def sandbox_megabytes() -> float:
    time.sleep(0.2)
    family = [p for p in psutil.Process().children(recursive=True) if p.status() != "zombie"]
    return sum(process.memory_full_info().pss for process in family) / 1e6


async def rate_at_once(runner: Runner, count: int) -> float:
    called = tool("os")
    started = time.perf_counter()
    for result in await asyncio.gather(*(runner.acall(called, NUMBERS) for _ in range(count))):
        result.raise_for_failure()
    return count / (time.perf_counter() - started)


def first_call() -> float:
    with Runner() as runner:
        started = time.perf_counter()
        calling(runner, "trivial")()
        return time.perf_counter() - started


def measure() -> Iterator[Figure]:
    kiln = ask_peer("kiln", "kiln_calls.py", json.dumps(TOOLS))
    with Runner(confined=True) as runner:
        trivial = median_time(calling(runner, "trivial"), 3000, warm_up=50)
        yield Figure("trivial call", trivial, kiln["trivial"], "Kiln", "100×")
        fresh = calling(runner, "os")
        seconds = timings(fresh, 3000, warm_up=50)
        yield Figure("in a fresh process", statistics.median(seconds), kiln["os"], "Kiln", "50×")
        yield Figure("the same, 99th percentile", statistics.quantiles(seconds, n=100)[98])
        paused = [time.sleep(0.005) or timings(fresh, 1, warm_up=0)[0] for _ in range(200)]
        yield Figure("the same, after a pause", statistics.median(paused))
        yield Figure("idle memory", sandbox_megabytes(), target="under 40 MB", unit="MB")
        rate = asyncio.run(rate_at_once(runner, 3000))
        yield Figure("many fresh processes at once", rate, kiln["at once"], "Kiln", "35×", "/s")
        for name, work in (("httpx", "imports httpx and pydantic"), ("pandas", "imports pandas")):
            ours = median_time(calling(runner, name), 500, warm_up=20)
            yield Figure(work, ours, kiln[name], "Kiln", "100×")
        yield Figure("builds a pandas frame", median_time(calling(runner, "frame"), 100))
        nested = runner.call(tool("nested"), {"count": 5000}).value
        yield Figure("nested call to a built-in", nested, kiln["nested"], "Kiln", "10×")
        large = median_time(calling(runner, "large", {"text": "x" * 10_000_000}), 10)
        yield Figure("10 MB argument and result", large, kiln["large"], "Kiln")
        reused = median_time(calling(runner, "os", reuse=True), 3000)
        yield Figure("a call with `reuse`", reused, kiln["os"], "Kiln")
        ballast = b"x" * 5_000_000_000
        yield Figure("a fresh process while the caller holds 5 GB", median_time(fresh, 1000))
        del ballast
    yield Figure("first call of a new runner", statistics.median(first_call() for _ in range(5)))
    with Runner(confined=False) as runner:
        portable = median_time(calling(runner, "os"), 100)
        yield Figure("a fresh process at the portable level", portable, kiln["os"], "Kiln")
