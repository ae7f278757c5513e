"""Plain questions, each with two requests, one tool call and one scorer, written to a file.

The model is a loopback server that answers at once. kiln-nb runs the tool and the scorer confined,
at default settings; Inspect AI runs them in its own process, unconfined, with 32 connections and no
display. Each is warmed on 32 questions and timed on 1,000, in turns, and each rate is the median of
three rounds. `BENCHMARK_QUESTIONS` sets another number.

Memory is the proportional set size of this process and all below it, over twenty times as many
questions: the median over the second quarter of the run, and over the last.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, ask_peer, sampled_memory
from benchmarks.instant_model import instant_model
from kiln_core import CodeScorer, CodeTool, Runner
from kiln_core.rollouts import OpenAIEndpoint, rollout

ROUNDS, WARM_UP = 3, 32
ADD = CodeTool(
    name="Add",
    tool_function_name="add",
    tool_description="Add two numbers.",
    parameters_schema={
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a", "b"],
    },
    code="def run(a, b):\n    return a + b\n",
)
EXACT = CodeScorer(
    name="exact",
    code="def score(output, reference_data):\n"
    "    return {'exact': float(output == reference_data['answer'])}\n",
)


def rate(runner: Runner, url: str, count: int, **options: object) -> float:
    """Ask so many questions, and return how many were done each second."""
    rows = ({"task_input": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(count))
    with tempfile.TemporaryDirectory() as folder:
        options |= {"tools": ADD, "scorers": EXACT, "out": Path(folder, "out.jsonl")}
        started = time.perf_counter()
        report = rollout(runner, OpenAIEndpoint("m", url), rows, progress=False, **options)
        summary = report.scores["exact"]
        assert (summary.mean, summary.scored) == (1, count), report
        return count / (time.perf_counter() - started)


def measure() -> Iterator[Figure]:
    count = int(os.environ.get("BENCHMARK_QUESTIONS", 1000))
    with instant_model() as url, Runner() as runner:
        rate(runner, url, WARM_UP)
        rounds = [
            (
                rate(runner, url, count),
                rate(runner, url, count, reuse=True),
                ask_peer("inspect", "questions_inspect.py", url, str(count), str(WARM_UP)),
            )
            for _ in range(ROUNDS)
        ]
        fresh, reused, theirs = map(statistics.median, zip(*rounds, strict=True))
        yield Figure("questions", fresh, theirs, "Inspect AI", "4×", "/s")
        yield Figure("questions, with `reuse`", reused, theirs, "Inspect AI", unit="/s")
        with sampled_memory() as samples:
            rate(runner, url, 20 * count)
    quarter = len(samples) // 4
    for label, part in (("second", samples[quarter : 2 * quarter]), ("last", samples[-quarter:])):
        memory = statistics.median(whole for _, whole in part)
        yield Figure(f"memory, {label} quarter of {20 * count:,}", memory, target="flat", unit="MB")
