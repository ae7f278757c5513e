"""Published figures, found through the report."""

import json
import shutil

import pytest
from pytest import approx

from kiln_core import CodeScorer, Project, Runner

MODELS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
FINAL_ANSWER = """
def final(text):
    return text.rpartition("A:")[2].strip().replace(DROPPED, "")

def score(output, reference_data):
    return {"correct": float(final(output) == final(reference_data["truth"]))}
"""


@pytest.fixture
def solutions(outside_data):
    path = outside_data("GSM8K_DATA") / "example_model_solutions.jsonl"
    return [
        {
            "task_input": line["question"],
            "output": line[model]["solution"],
            "truth": line["ground_truth"],
            "model": model,
            "label": line[model]["is_correct"],
        }
        for line in map(json.loads, path.read_text("utf-8").splitlines())
        for model in MODELS
    ]


def test_gsm8k_shows_the_ten_rows_that_commas_get_wrong(runner, solutions, tmp_path):
    def scored(dropped, rows, **options):
        code = FINAL_ANSWER.replace("DROPPED", repr(dropped))
        scorer = CodeScorer(name="correct", scores={"correct": "pass_fail"}, code=code)
        return runner.score_rows(scorer, rows, reuse=True, progress=False, **options)

    fixed = scored(",", solutions, out=tmp_path / "fixed.jsonl")
    naive = scored("", solutions[::-1])
    assert fixed.scores["correct"].mean == approx(2001 / 5276)
    assert fixed.agreement("label").confusion == {(0, 0): 3275, (1, 1): 2001}
    assert fixed.repeats()["correct"][4].tasks == 1319

    flipped = naive.compare(fixed).flipped
    assert len(flipped) == 10
    assert flipped.numbers == naive.agreement("label").disagreements.numbers
    assert fixed.audit().gamed == {"correct": []}


def test_the_kiln_demos_ratings_are_found_by_name(outside_data, tmp_path):
    project = Project.open(shutil.copytree(outside_data("KILN_DEMO_PROJECT"), tmp_path / "demo"))
    code = "def score(output):\n    return {'correctness': float('.mp4' in output)}"
    scorer = CodeScorer(name="mp4", scores={"Correctness": "pass_fail"}, code=code)
    runs = [run for task in project.tasks for run in task.runs()]
    with Runner(project) as runner:
        report = runner.score_rows(scorer, runs, reuse=True, progress=False)
    assert report.scores["correctness"].distribution == {0: 1352 - 857, 1: 857}
    agreement = report.agreement()
    assert (agreement.column, agreement.compared) == ("Correctness", 34)
    assert sum(count for (label, _), count in agreement.confusion.items() if label) == 26
