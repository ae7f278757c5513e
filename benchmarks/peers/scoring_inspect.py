"""Rows a second through Inspect AI, with a solver that only hands over the stored output."""

import json
import sys
import tempfile
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver


@solver
def stored():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("stored", state.metadata["output"])
        return state

    return solve


@scorer(metrics=[mean()])
def exact():
    async def score(state, target):
        return Score(value=float(state.output.completion == target.text))

    return score


def run(rows):
    samples = [Sample(input="q", target=row["answer"], metadata=row) for row in rows]
    task = Task(dataset=samples, solver=stored(), scorer=exact())
    with tempfile.TemporaryDirectory() as logs:
        started = time.perf_counter()
        [log] = eval(task, model="mockllm/model", display="none", log_dir=logs, log_realtime=False)
        seconds = time.perf_counter() - started
    return len(rows) / seconds, log.results.scores[0].metrics["mean"].value


with open(sys.argv[1]) as file:
    rows = [json.loads(line) for line in file]
run(rows[:4])
print(json.dumps(run(rows)))
