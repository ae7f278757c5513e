"""Known figures of public data sets. They are read where they lie, and nothing is written."""

import json

from kiln_core import Project, Runner
from tests.core.scoring.scorers import scorer, scores_of

MODELS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")
FINAL_ANSWER = """
    def final(text):
        return text.rsplit("A:", 1)[-1].strip(){}

    def score(output, reference_data):
        return {{"exact": float(final(output) == final(reference_data["truth"]))}}
"""


def test_gsm8k_labels_are_reproduced_and_the_comma_bug_is_found(runner, outside_data):
    with (outside_data("GSM8K_DATA") / "example_model_solutions.jsonl").open() as file:
        rows = [
            {
                "output": question[model]["solution"],
                "truth": question["ground_truth"],
                "label": question[model]["is_correct"],
            }
            for question in map(json.loads, file)
            for model in MODELS
        ]
    right, careless = (
        runner.score_rows([scorer(FINAL_ANSWER.format(cleaning))], rows, reuse=True)
        for cleaning in ('.replace(",", "")', "")
    )
    assert scores_of(right) == [float(row["label"]) for row in rows]
    assert (len(rows), sum(scores_of(right))) == (5276, 2001)
    wrong = [row for row in careless.rows if row.scores["exact"] != row.input["label"]]
    assert len(wrong) == 10


def test_the_kiln_demo_projects_runs_and_ratings(outside_data):
    project = Project.open(outside_data("KILN_DEMO_PROJECT"))
    video = scorer("def score(output): return {'exact': float('.mp4' in output)}")
    with Runner(project) as runner:
        rows = [row for task in project.tasks for row in runner.score_rows([video], task).rows]
    labels = [row.input["Correctness"] for row in rows if row.input.get("Correctness") is not None]
    assert (len(rows), sum(row.scores["exact"] for row in rows)) == (1352, 857)
    assert (len(labels), sum(labels)) == (34, 26)
