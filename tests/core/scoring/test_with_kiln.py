"""Stored runs, and agreement with the real kiln-ai."""

import json
import subprocess

import pytest

from kiln_core import KilnError, Project, Runner
from tests.core.scoring.scorers import scorer, scores_of, seen_by_scorer, store_run

SCORES = {"Is Short": "pass_fail", "Frugal Use": "five_star", "Safe": "pass_fail_critical"}
CODE = """\
from kiln_ai.adapters.eval.eval_helpers import KilnEvalHelpers as helpers

def score(output, trace, task_input, reference_data):
    assert reference_data is None
    tokens = sum(m["usage"].total_tokens for m in trace or [] if m.get("usage"))
    return {
        "is_short": min(1, len(task_input) / len(output)),
        "frugal_use": helpers.five_star(5 - tokens / 10),
        "safe": -1 if helpers.assert_contains(output, "secret") else 1,
    }
"""
RUN_EVAL = """
import asyncio, json, sys
from kiln_ai.adapters.eval.eval_runner import EvalRunner
from kiln_ai.datamodel import Project

async def main():
    [task] = Project.load_from_file(sys.argv[1]).tasks()
    scored = {}
    for eval in task.evals():
        [config] = eval.configs()
        async for progress in EvalRunner([config], None, "eval_config_eval").run():
            pass
        runs = {run.dataset_id: run.scores for run in config.runs()}
        scored[config.name] = {"jobs": progress.total, "runs": runs}
    print(json.dumps(scored))

if __name__ == "__main__":
    asyncio.run(main())
"""
MAKE_IN_KILN = """
import sys
from kiln_ai.datamodel import Project, Task
from kiln_ai.datamodel.eval import CodeEvalProperties, Eval, EvalConfig
import json

project = Project(name="Made in Kiln", path=sys.argv[1])
task = Task(name="Reply", instruction="Answer.", parent=project)
scores = [{"name": name, "type": type} for name, type in json.loads(sys.argv[3]).items()]
splits = {"test": {"source": "task_run", "filter_id": "all"}}
eval = Eval(name="Style", splits=splits, output_scores=scores, parent=task)
properties = CodeEvalProperties(code=sys.argv[2])
config = EvalConfig(name="My Judge", config_type="v2", properties=properties, parent=eval)
for model in (project, task, eval, config):
    model.save_to_file()
"""
EXPECTED = {
    "1": {"is_short": 0.4, "frugal_use": 5.0, "safe": 1.0},
    "2": {"is_short": 0.5, "frugal_use": 3.5, "safe": -1.0},
}


def store_runs(task):
    named = {"named::Correctness": {"type": "pass_fail", "value": 1.0}}
    rating = {"type": "five_star", "value": 4.0, "requirement_ratings": named}
    trace = [{"role": "assistant", "content": "a secret", "usage": {"total_tokens": 15}}]
    store_run(task.folder, "1", "hi", "hello", rating)
    store_run(task.folder, "2", "tell", "a secret", trace=trace)
    return task


@pytest.fixture
def judge(project):
    return project.scorers.save(scorer(CODE, "judge", scores=SCORES, task="Reply"))


@pytest.fixture
def task(project, judge):
    return store_runs(project.tasks["Reply"])


def by_run(report):
    return {row.input["id"]: row.scores for row in report.rows}


def test_kiln_gets_our_numbers_and_takes_our_eval_runs(
    runner, project, judge, task, kiln_python, tmp_path
):
    twin = project.scorers.save(scorer(CODE, "twin", scores=SCORES, task="Reply"))
    assert by_run(runner.score_rows([judge], task)) == EXPECTED
    assert runner.score_rows([twin], task, save_runs=True).rows.saved_runs == 2
    (script := tmp_path / "run_eval.py").write_text(RUN_EVAL)
    printed = subprocess.check_output([kiln_python, script, project.path], text=True)
    assert json.loads(printed.splitlines()[-1]) == {
        "judge": {"jobs": 2, "runs": EXPECTED},
        "twin": {"jobs": 0, "runs": EXPECTED},
    }


def test_a_scorer_made_in_kiln_runs_unchanged(kiln_python, tmp_path):
    file = tmp_path / "project.kiln"
    subprocess.run([kiln_python, "-c", MAKE_IN_KILN, file, CODE, json.dumps(SCORES)], check=True)
    project = Project.open(file)
    with Runner(project) as runner:
        assert by_run(runner.score_rows("My Judge", store_runs(project.tasks["Reply"]))) == EXPECTED


def test_ratings_are_columns_that_the_scorer_cannot_see(runner, judge, task):
    rows = runner.score_rows([judge], task).rows
    assert [(row.input["rating"], row.input["Correctness"]) for row in rows] == [
        (4.0, 1.0),
        (None, None),
    ]
    assert seen_by_scorer(runner, task.runs()[:1]) == [["hello", None]]


def test_failed_rows_are_not_saved_and_no_run_is_saved_twice(runner, judge, task):
    store_run(task.folder, "3", "empty", "")
    store_run(task.folder, "4", "broken", None)
    report = runner.score_rows([judge], task, save_runs=True)
    assert (scores_of(report, "safe"), report.rows.saved_runs) == ([1, -1, None, None], 2)
    assert "task_run.kiln" in list(report.rows)[3].error
    assert runner.score_rows([judge], task, save_runs=True).rows.saved_runs == 0


def test_eval_runs_that_kiln_would_not_make_are_refused(runner, project, judge, task):
    stranger = project.scorers.save(scorer(task="Other"))
    for scorers, rows, options, said in [
        (judge, [{"output": "a"}], {}, "stored runs"),
        (scorer(), task, {}, "Save the scorer"),
        (stranger, task, {}, "belongs to the task 'Other'"),
        (judge, task, {"columns": {"output": "task_input"}}, "leave out columns"),
    ]:
        with pytest.raises(KilnError, match=said):
            runner.score_rows(scorers, rows, save_runs=True, **options)
    assert not list(project.folder.rglob("eval_run.kiln"))
