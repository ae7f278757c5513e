"""Scorers that several tests share."""

import json
from textwrap import dedent

from kiln_core import CodeScorer

EXACT = """\
def score(output, reference_data):
    return {"exact": float(output == reference_data["answer"])}
"""


def scorer(code=EXACT, name="exact", **fields):
    return CodeScorer(name=name, code=dedent(code), **fields)


def seen_by_scorer(runner, rows, parameters="output, reference_data", **options):
    """The arguments that reach the sandbox for each row, or the row's error."""
    echo = scorer(f"""
        import json
        def score({parameters}):
            print(json.dumps([{parameters}]))
            return {{"exact": 1.0}}
    """)
    report = runner.score_rows([echo], rows, reuse=True, **options)
    return [row.error or json.loads(row.printed) for row in report.rows]


def scores_of(report, column="exact"):
    return [row.scores.get(column) for row in report.rows]


def answers(count):
    """Rows of which every third is wrong."""
    return [{"output": str(n), "answer": str(n) if n % 3 else "x"} for n in range(count)]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def store_run(task_folder, id, input, output, rating=None, **fields):
    folder = task_folder / "runs" / id
    folder.mkdir(parents=True)
    record = {"id": id, "input": input, "output": {"output": output, "rating": rating}, **fields}
    (folder / "task_run.kiln").write_text(json.dumps(record | {"model_type": "task_run"}))
