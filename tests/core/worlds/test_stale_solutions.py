"""A solution that no longer runs as it did is an error of its task, and never gives a reward."""

import pytest

from kiln_core import KilnError, Runner
from kiln_core.rollouts import rollout
from kiln_core.serving.training import ServedTasks, TrainingSession
from kiln_core.worlds import (
    Episode,
    ScriptedModel,
    WorldError,
    check_world,
    confirm_solutions,
    draft_verifier,
    tasks_of,
)
from tests.core.worlds.shop import CANCEL, CODE, SAME, judge, shop

GONE = CODE.replace("WHERE id = ?", "WHERE id = ? + 9")
QUIETLY_GONE = GONE.replace("cursor.rowcount == 0", "False")
LOCKED = CODE.replace("WHERE id = ?", "WHERE id = ? AND datetime() < '2026-03'")


def idle_verdict(runner, world, verifier):
    with Episode(runner, world) as episode:
        return episode.verify(verifier)


def kept(runner, calls):
    with Episode(runner, shop()) as episode:
        for call in calls:
            episode.call(*call)
        return judge(SAME, solution=episode)


@pytest.mark.parametrize(
    ("world", "is_typed", "calls", "cause"),
    [
        (shop(GONE), True, CANCEL[:1], "call cancel(order_id=1) fails"),
        (shop(QUIETLY_GONE), True, CANCEL[:1], "changes nothing, although it calls cancel("),
        (shop(LOCKED, now="2026-04-01"), False, CANCEL[:1], "It worked when the solution was kept"),
        (shop(QUIETLY_GONE), False, CANCEL, "cancel(order_id=1) no longer changes orders"),
    ],
)
def test_verify_names_the_call(warm_runner, world, is_typed, calls, cause):
    verifier = judge(SAME, solution=calls) if is_typed else kept(warm_runner, calls)
    assert idle_verdict(warm_runner, shop(), verifier).counts
    verdict = idle_verdict(warm_runner, world, verifier)
    assert not (verdict.counts or verdict.reward) and cause in verdict.failure.message


def test_where_all_is_post_an_idle_solution_is_believed_until_an_edit(warm_runner, project):
    world = project.worlds.save(shop(QUIETLY_GONE.replace("@app.get", "@app.post")))
    verifier = project.verifiers.save(judge(SAME, solution=CANCEL[:1]))
    assert idle_verdict(warm_runner, world, verifier).complete
    edited = world.clone(system_prompt="Be brief.")
    assert "changes nothing" in idle_verdict(warm_runner, edited, verifier).failure.message
    confirmed = confirm_solutions(warm_runner, edited, verifier)
    assert idle_verdict(warm_runner, edited, confirmed).complete


def test_a_rollout_and_a_trainer_get_no_reward(warm_runner, project, capsys):
    project.worlds.save(shop(GONE))
    project.verifiers.save(judge(SAME, solution=CANCEL[:1]))
    runner = Runner(project, trust=True, sandbox=warm_runner.sandbox)
    lax = judge("True", "lax", solution=CANCEL[:1])
    tasks = [*tasks_of(shop(GONE), project.verifiers["cancels"]), *tasks_of(shop(GONE), lax)]
    report = rollout(runner, ScriptedModel(["Done."]), tasks)
    assert report.reward is None
    assert ["cancel(order_id=1) fails" in str(row.error) for row in report.rows] == [True, True]
    session = TrainingSession(ServedTasks(runner, project))
    session.reset()
    with pytest.raises(KilnError, match="gives no reward"):
        session.call("answer_user", {"text": "Done."})
    assert "cancel(order_id=1) fails" in capsys.readouterr().err


def test_a_call_that_is_meant_to_fail_is_confirmed_and_must_go_on_failing(warm_runner):
    typed = judge(SAME, solution=CANCEL[:1])
    with pytest.raises(WorldError, match=r"does nothing.*confirm_solutions\('cancels'\)"):
        confirm_solutions(warm_runner, shop(GONE), typed)
    verifier = confirm_solutions(warm_runner, shop(GONE), typed, "cancels")
    assert confirm_solutions(warm_runner, shop(GONE), verifier).solution_effects
    assert verifier.solution_effects == [{"call": "cancel", "changes": [], "fails": True}]
    assert idle_verdict(warm_runner, shop(GONE), verifier).complete
    assert check_world(warm_runner, shop(GONE), [verifier]).proven == ["cancels"]
    assert "works, and it failed" in idle_verdict(warm_runner, shop(), verifier).failure.message
    with pytest.raises(WorldError, match="cannot be confirmed"):
        confirm_solutions(warm_runner, shop(), judge(SAME, solution=[("no_such_tool", {})]))


@pytest.mark.parametrize("is_listed", [False, True])
def test_the_effects_are_saved_and_outlast_an_edit_of_the_cell(project, runner, is_listed):
    def draft(calls):
        task = {"task": "Cancel.", "solution": calls}
        given = {"tasks": [task]} if is_listed else task
        return draft_verifier(runner, "cancels", SAME, world="shop", **given).artifact

    project.worlds.save(shop())
    project.verifiers.save(confirm_solutions(runner, shop(), draft(CANCEL[:1])))
    effects = [{"call": "cancel", "changes": ["orders"]}]
    tasks = [draft(calls).find_task() for calls in (CANCEL[:1], None, CANCEL)]
    assert [task.get("solution_effects") for task in tasks] == [effects, effects, None]
