"""Scorers in their tasks and evals, stored runs, and server files."""

import pytest

from kiln_core.store import Ambiguous, CodeScorer, Conflict, LoadError, StoreError, ToolServer
from tests.core.store.samples import change, read, scorer, snapshot, write_record, write_run


@pytest.fixture
def task(project):
    """The folder of a task whose eval has a model for its default judge."""
    folder = project.folder / "tasks" / "t"
    requirements = [{"id": "9", "name": "Polite"}]
    write_record(folder, "task", id="1", name="Reply", instruction="x", requirements=requirements)
    scores = [{"name": "Is Short", "type": "five_star"}]
    eval = folder / "evals" / "e"
    write_record(eval, "eval", id="2", name="Brevity", output_scores=scores, current_config_id="3")
    write_record(eval / "configs" / "j", "eval_config", id="3", name="short", config_type="g_eval")
    return folder


def default_judge(saved):
    return read(saved.folder.parents[1] / "eval.kiln")["current_config_id"]


def test_a_save_makes_the_task_and_eval_and_the_default_judge_follows_the_versions(project):
    first = project.scorers.save(scorer())
    assert (first.task, first.eval, default_judge(first)) == ("Notebook", "short", first.id)
    second = project.scorers.save(scorer(n=1))
    assert default_judge(second) == second.id
    project.scorers.unarchive(first.id)
    assert default_judge(first) == first.id
    first.delete()
    assert default_judge(second) is None
    assert project.scorers.save(scorer("other")).folder.parents[3] == first.folder.parents[3]


def test_a_scorer_takes_the_scores_of_an_existing_eval_and_leaves_the_rest_alone(project, task):
    before = snapshot(project.folder)
    assert project.scorers.place(scorer(eval="Brevity")).score_keys == {"is_short": "five_star"}
    assert snapshot(project.folder) == before
    project.scorers.save(scorer(eval="Brevity"))
    saved = project.scorers.save(scorer(n=1))
    assert (saved.task, saved.eval, saved.scores) == ("Reply", "Brevity", {"Is Short": "five_star"})
    assert before.items() <= snapshot(project.folder).items()
    assert (list(project.scorers), project.scorers.problems) == ([saved], [])
    with pytest.raises(LoadError, match="another kind of judge"):
        CodeScorer.load_from_file(task / "evals/e/configs/j")


def test_an_evals_scores_never_change(project, task):
    with pytest.raises(Conflict, match="is_short:five_star"):
        project.scorers.save(scorer(eval="Brevity", scores={"a": "pass_fail"}), replace=True)
    first = project.scorers.save(scorer())
    other = scorer(scores={"a": "pass_fail"})
    with pytest.raises(Conflict, match="--replace"):
        project.scorers.save(other)
    moved = project.scorers.save(other, replace=True)
    assert (moved.eval, project.scorers["short"]) == ("short 2", moved)
    assert project.scorers.by_id(first.id).scores == {"short": "pass_fail"}


def test_two_evals_may_use_one_name(project):
    for eval in "A", "B":
        project.scorers.save(scorer(task="T", eval=eval))
    assert project.scorers["B/short"] == project.scorers["T/B/short"]
    with pytest.raises(Ambiguous, match="'T/A/short'"):
        project.scorers["short"]
    with pytest.raises(Ambiguous, match="--eval"):
        project.scorers.save(scorer(n=1))


def test_a_rename_keeps_the_versions_together_and_takes_no_name_in_use(project):
    for n in range(2):
        project.scorers.save(scorer(n=n))
    project.scorers.save(scorer("taken", eval="short"))
    with pytest.raises(Conflict, match="already"):
        project.scorers.edit("short", name="taken")
    project.scorers.edit("short", name="brief")
    assert len(project.scorers.versions("brief")) == 2


def test_a_broken_eval_is_named_and_not_made_again(project):
    eval_file = project.scorers.save(scorer()).folder.parents[1] / "eval.kiln"
    eval_file.write_text("{")
    assert {problem.path for problem in project.scorers.problems} == {eval_file}
    with pytest.raises(LoadError, match=r"eval\.kiln"):
        project.scorers.save(scorer(n=1))


def test_inline_scorer_code_moves_out(project):
    saved = project.scorers.save(scorer())
    saved.code_path.unlink()
    change(saved.path, properties={"type": "code_eval", "code": saved.code, "future": 1})
    project.scorers["short"].save_to_file()
    assert read(saved.path)["properties"] == {"type": "code_eval", "future": 1}
    assert saved.code_path.read_text() == saved.code


def test_stored_runs_come_with_their_ratings(project, task):
    ratings = {"9": 4, "named::Tone": {"value": 1.0}, "named::Unrated": {"value": None}}
    write_run(task, "1", "rated", {"value": 5, "requirement_ratings": ratings})
    write_run(task, "2", "first turn")
    write_run(task, "3", "last turn", parent_task_run_id="2")
    write_run(task, "4", "made by an eval", eval_source={"eval_id": "2"})
    assert [(run.id, run.rating, run.ratings) for run in project.tasks["Reply"].runs()] == [
        ("1", 5.0, {"Polite": 4.0, "Tone": 1.0}),
        ("3", None, {}),
    ]
    broken = write_record(task / "runs" / "5", "task_run", id="5")
    with pytest.raises(LoadError, match="not a task run"):
        project.tasks["1"].runs()
    problems = []
    assert len(project.tasks["1"].runs(problems)) == 2
    assert [problem.path for problem in problems] == [broken]


def test_eval_runs_are_saved_once_and_stay_with_their_version(project, task):
    write_run(task, "1", "hi")
    saved = project.scorers.save(scorer())
    for bad in {"1": {"short": 7}}, {"1": {"short": float("nan")}}, {"1": {}}, {"2": {"short": 1}}:
        with pytest.raises(StoreError):
            project.scorers.save_runs(saved, bad)
    for not_saved in scorer(), saved.changed(code=scorer(n=1).code):
        with pytest.raises(Conflict):
            project.scorers.save_runs(not_saved, {"1": {"short": 1}})
    assert [project.scorers.save_runs(saved, {"1": {"short": 1}}) for _ in range(2)] == [1, 0]
    assert not (project.scorers.save(scorer(n=1)).folder / "runs").exists()


def test_saving_a_server_again_keeps_its_id_and_unknown_fields(project):
    first = project.servers.save(
        ToolServer(name="s", type="local_mcp", properties={"command": "a"})
    )
    change(first.path, future=1, properties=first.properties | {"future": 2})
    project.servers.save(ToolServer(name="s", type="local_mcp", properties={"command": "b"}))
    assert project.servers["s"].id == first.id
    assert read(first.path)["future"] == 1
    assert read(first.path)["properties"] == {"command": "b", "future": 2, "is_archived": False}
    first.path.write_text("{")
    assert (list(project.servers), len(project.servers.problems)) == ([], 1)
