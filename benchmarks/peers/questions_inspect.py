"""Questions a second through Inspect AI: questions_inspect.py URL COUNT WARM_UP"""

import os
import sys
import tempfile
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

os.environ.update(LOOPBACK_BASE_URL=sys.argv[1], LOOPBACK_API_KEY="none")


@tool
def add():
    async def execute(a: int, b: int):
        """Add two numbers.

        Args:
            a: One number.
            b: The other.
        """
        return a + b

    return execute


@scorer(metrics=[mean()])
def exact():
    async def score(state, target):
        return Score(value=float(state.output.completion == target.text))

    return score


def run(count):
    samples = [Sample(input=f"What is {n} + 1?", target=str(n + 1)) for n in range(count)]
    task = Task(dataset=samples, solver=[use_tools(add()), generate()], scorer=exact())
    quick = {"display": "none", "log_realtime": False, "max_connections": 32}
    with tempfile.TemporaryDirectory() as logs:
        started = time.perf_counter()
        [log] = eval(task, model="openai-api/loopback/m", log_dir=logs, **quick)
        seconds = time.perf_counter() - started
    assert log.results.scores[0].metrics["mean"].value == 1, log.error
    return count / seconds


run(int(sys.argv[3]))
print(run(int(sys.argv[2])))
