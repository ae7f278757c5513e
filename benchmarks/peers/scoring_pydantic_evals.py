"""Rows a second through pydantic-evals, unconfined in this process, at its better concurrency."""

import json
import sys
import time
from dataclasses import dataclass

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator


@dataclass
class Exact(Evaluator):
    async def evaluate(self, ctx):
        return float(ctx.output == ctx.expected_output)


async def stored(output):
    return output


def run(rows, concurrency):
    cases = [Case(inputs=row["output"], expected_output=row["answer"]) for row in rows]
    dataset = Dataset(name="exact", cases=cases, evaluators=[Exact()])
    started = time.perf_counter()
    report = dataset.evaluate_sync(stored, max_concurrency=concurrency, progress=False)
    return len(rows) / (time.perf_counter() - started), report.averages().scores["Exact"]


with open(sys.argv[1]) as file:
    rows = [json.loads(line) for line in file]
run(rows[:10], None)
print(json.dumps(max(run(rows, concurrency) for concurrency in (None, 8))))
