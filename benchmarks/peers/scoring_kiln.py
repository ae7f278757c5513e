"""Rows a second through Kiln's code judge, at its limit of 16 calls at once."""

import asyncio
import json
import sys
import time

from kiln_ai.adapters.eval.v2_eval_code_eval import CodeEvalAdapter
from kiln_ai.datamodel import Project
from kiln_ai.datamodel.eval import EvalTaskInput


async def main(project_file, rows_file):
    [task] = Project.load_from_file(project_file).tasks()
    judge = CodeEvalAdapter(task.evals()[0].configs()[0])
    with open(rows_file) as file:
        rows = [json.loads(line) for line in file]
    inputs = [
        EvalTaskInput(final_message=row["output"], reference_data={"answer": row["answer"]})
        for row in rows
    ]
    await judge.evaluate(inputs[0])
    started = time.perf_counter()
    results = await asyncio.gather(*map(judge.evaluate, inputs))
    rate = len(rows) / (time.perf_counter() - started)
    print(json.dumps([rate, sum(result.scores["exact"] for result in results) / len(rows)]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
