import asyncio
import json
import pickle

import psutil
import pytest
from strands.types.exceptions import ContextWindowOverflowException

from kiln_core import CodeScorer
from kiln_core.worlds import (
    AgentWorldModelEnv,
    AgentWorldModelTask,
    RolloutResult,
    ScriptedModel,
    UnknownScenario,
    WorldError,
    WorldFailed,
    WorldTask,
    datafile,
)
from tests.core.worlds.samples import HAS_DUNE, library, verifier, write_folder

ADD, LIST, HANG = ("add_book", {"title": "Dune"}), ("list_books", {}), ("trouble", {"how": "hang"})


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "awm", {"broken": "app = (\n"})


@pytest.fixture
def task(folder):
    return AgentWorldModelTask(
        message="Add Dune.",
        scenario="town library",
        task_idx=0,
        verify_code=HAS_DUNE,
        initial_db_path=folder / "databases" / "town_library.db",
    )


@pytest.fixture
def env(folder, warm_runner):
    class Watched(AgentWorldModelEnv):
        async def reset(self, task):
            await super().reset(task)
            self.started.append((self.temp_dir, self.episode.connection.process.pid))

    def make(*turns, **settings):
        settings |= {"envs_path": folder / "gen_envs.jsonl", "runner": warm_runner}
        env = Watched(model_factory=lambda: ScriptedModel(turns), **settings)
        env.started = []
        return env

    return make


def assert_cleaned(env):
    assert env.started and env.get_tools() == [] and env.work_db_path is None
    for folder, pid in env.started:
        assert not folder.exists()
        try:
            assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            continue


def results_in(result):
    return [message["content"] for message in result.trace if message["role"] == "tool"]


def test_a_rollout_gives_the_conversation_the_changes_and_the_reward(env, task, warm_runner):
    env = env(ADD, ("add_book", {"title": "raise"}), "<think>hm</think> Added.")
    result = asyncio.run(env.rollout(task))
    assert (result.final_response, result.termination_reason) == ("Added.", "task_complete")
    assert result.reward_result.reward == 1.0
    assert result.reward_result.info == {
        "status": "success",
        "verification_result": {"result": "complete", "said": "Added."},
    }
    assert result.metrics["per_tool_metrics"]["add_book"]["errors"] == 1
    assert (result.metrics["tool_calls"], result.metrics["model_calls"]) == (2, 3)
    assert result.changes.counts == {"books": {"added": 1}}
    assert "no such shelf" in result.html and "no such shelf" not in json.dumps(result.messages)
    assert "assistant: <think>hm</think> Added." in str(result)
    assert pickle.loads(pickle.dumps(result)) == result
    assert RolloutResult.model_validate_json(result.model_dump_json()).trace == result.trace
    assert_cleaned(env)
    code = (
        "def score(trace):\n"
        "    return {'adds': trace[2]['tool_calls'][0]['function']['name'] == 'add_book'}"
    )
    scorer = CodeScorer(name="adds", scores={"adds": "pass_fail"}, code=code)
    assert warm_runner.score(scorer, **result.as_row()).scores == {"adds": 1.0}


@pytest.mark.parametrize(
    ("limit", "reason", "made"),
    [
        ({"max_tool_iters": 2}, "max_tool_iterations_reached", 4),
        ({"max_tool_calls": 1}, "max_tool_calls_reached", 2),
        ({"max_messages": 4}, "max_messages_reached", 4),
        ({"max_parallel_tool_calls": 1}, "task_complete", 3),
    ],
)
def test_limits_end_the_loop_after_whole_turns(env, task, limit, reason, made):
    result = asyncio.run(env(*[[ADD, ADD]] * 3, "Done.", **limit).rollout(task))
    assert (result.termination_reason, result.error) == (reason, None)
    assert result.changes.counts["books"]["added"] == made
    assert result.final_response == ("Done." if reason == "task_complete" else None)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (TimeoutError("slow"), "timeout"),
        (ContextWindowOverflowException("long"), "context_window_overflow"),
        (type("AuthenticationError", (Exception,), {})("key"), "auth_error"),
        (ValueError("odd"), "unclassified_error"),
    ],
)
def test_a_models_error_ends_the_loop_and_what_was_done_is_verified(env, task, error, reason):
    def fail(messages):
        raise error

    result = asyncio.run(env(ADD, fail).rollout(task))
    assert (result.termination_reason, result.reward_result.reward) == (reason, 1.0)
    assert str(error) in result.error


def test_a_reply_that_is_cut_off_stays_as_the_model_wrote_it(env, task):
    class CutOff(ScriptedModel):
        async def stream(self, *args, **kwargs):
            yield {"messageStart": {"role": "assistant"}}
            yield {"contentBlockStart": {"start": {"toolUse": {"name": "lend", "toolUseId": "c"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"book_'}}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "max_tokens"}}

    env = env()
    env.model_factory = lambda: CutOff([])
    result = asyncio.run(env.rollout(task))
    assert (result.termination_reason, result.final_response) == ("max_tokens_reached", None)
    assert result.trace[-1]["tool_calls"][0]["function"]["arguments"] == '{"book_'


def test_thinking_that_is_never_closed_is_no_answer(env, task):
    assert asyncio.run(env("<think>It may be 8. Let me").rollout(task)).final_response is None


@pytest.mark.parametrize("code", ["def (", "x = 1", HAS_DUNE.replace("books", "shelves")])
def test_a_broken_verifier_is_an_error_and_not_a_failed_task(env, task, code):
    task.verify_code = code
    result = asyncio.run(env(ADD, "Done.").rollout(task))
    assert (result.reward_result.reward, result.reward_result.info["status"]) == (0, "error")
    assert result.reward_result.info["error_type"] in result.html


def test_a_hung_tool_is_an_error_result_and_is_noted(env, task):
    result = asyncio.run(env(ADD, HANG, "Done.", tool_call_timeout=3).rollout(task))
    assert "timed out after 3 s" in results_in(result)[1]
    assert "time.sleep(600)" in result.world_failure.traceback
    assert result.reward_result.reward == 1.0


def test_concurrent_rollouts_on_one_env_share_nothing(env, task):
    env = env(ADD, LIST, "Done.")

    async def many():
        return await asyncio.gather(*(env.rollout(task) for _ in range(12)))

    for result in asyncio.run(many()):
        assert json.loads(results_in(result)[1]) == ["Emma", "Kim", "Dune"]
    assert len(set(env.started)) == 12
    assert_cleaned(env)


def test_reset_and_cleanup_by_hand_from_any_task(env, task):
    env = env()

    async def own_episode(title):
        await env.reset(task)
        await env.reset(task)
        await env.get_tools()[1].call_tool("add_book", {"title": title})
        await asyncio.sleep(0)
        titles = env.episode.call("list_books")
        await env.cleanup()
        await env.cleanup()
        return titles[2:]

    async def both():
        return await asyncio.gather(own_episode("a"), own_episode("b"))

    assert asyncio.run(both()) == [["a"], ["b"]]
    asyncio.run(env.reset(task))
    assert len(env.get_tools()) == 5 and env.work_db_path.exists()
    asyncio.run(env.cleanup())
    assert_cleaned(env)


def test_cancelling_a_rollout_cleans_up(env, task):
    async def cancelled():
        asked = asyncio.Event()
        made = env(lambda messages: asked.set() or HANG)
        rollout = asyncio.create_task(made.rollout(task))
        await asked.wait()
        await asyncio.sleep(0.2)
        while rollout.cancel():
            await asyncio.sleep(0)
        assert rollout.cancelled()
        return made

    assert_cleaned(asyncio.run(cancelled()))


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interrupt_or_error_cleans_up(env, task, error):
    def fail():
        raise error

    env = env()
    env.model_factory = fail
    with pytest.raises(error):
        asyncio.run(env.rollout(task))
    assert_cleaned(env)


def test_mistakes_are_named(env, task, folder):
    with (folder / "gen_envs.jsonl").open("a") as file:
        file.write('{"scenario": "cut sho')
    for change, error, words in (
        ({"scenario": "town libary"}, UnknownScenario, r"Did you mean town_library\?.* line 3"),
        ({"scenario": "broken"}, WorldFailed, "SyntaxError"),
        ({"initial_db_path": str(folder / "no.db")}, WorldError, "no.db cannot be read"),
        ({"initial_db_path": str(folder / "gen_envs.jsonl")}, WorldError, "not a SQLite"),
    ):
        with pytest.raises(error, match=words):
            asyncio.run(env().rollout(task.model_copy(update=change)))
    for setting in ("reward_fn", "max_tool_iter"):
        with pytest.raises(WorldError, match=setting):
            AgentWorldModelEnv(model_factory=None, **{setting: 1})


def test_the_file_of_worlds_is_read_once_for_all_envs(env, task, monkeypatch):
    passes, lines = [], datafile.ScenarioFile._lines
    monkeypatch.setattr(
        datafile.ScenarioFile, "_lines", lambda self: passes.append(1) or lines(self)
    )
    monkeypatch.setattr(datafile, "stamp", lambda path: "settled")
    for _ in range(3):
        asyncio.run(env("Done.").rollout(task))
    assert len(passes) == 1


def test_a_world_and_a_verifier_make_a_task(warm_runner):
    env = AgentWorldModelEnv(model_factory=lambda: ScriptedModel([ADD, "ok"]), runner=warm_runner)
    history = [{"role": role, "content": [{"text": "Hi."}]} for role in ("user", "assistant")]
    task = WorldTask(world=library(), verifier=verifier(), conversation_history=history)
    result = asyncio.run(env.rollout(task))
    assert (result.as_row()["task_input"], result.reward_result.reward) == ("Add Dune.", 1.0)
    assert (len(result.messages), len(result.trace)) == (4, 7)
