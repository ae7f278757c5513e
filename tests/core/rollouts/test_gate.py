import asyncio
import json

import pytest

from kiln_core.rollouts import episodes, gate, rollout
from kiln_core.rollouts.gate import Gate
from kiln_core.worlds import ScriptedModel, WorldTask
from tests.core.rollouts.samples import ADD_DUNE
from tests.core.worlds.samples import library, verifier

SLEEPY = """
import time
from fastapi import FastAPI
app = FastAPI()

@app.get("/nap", operation_id="nap")
def nap():
    started = time.time()
    time.sleep(2)
    return [started, time.time()]
"""


@pytest.fixture(autouse=True)
def two_places(monkeypatch):
    monkeypatch.setattr(episodes, "cores", lambda: 1)
    monkeypatch.setattr(gate, "START_SECONDS", 600)


def test_episodes_enter_in_order_and_one_goes_ahead_to_load_the_next_world():
    async def main():
        entrance, inside = Gate(cores=1), []

        async def enter(name):
            async with entrance.passed(name[0]):
                inside.append(name)
                await asyncio.Event().wait()

        async def after_ending(*names):
            for name in names:
                tasks[name].cancel()
            await asyncio.sleep(0.01)
            return " ".join(inside)

        names = ["a1", "a2", "a3", "a4", "b1", "b2", "b3", "c1", "c2"]
        tasks = {name: asyncio.create_task(enter(name)) for name in names}
        assert await after_ending() == "a1 a2 b1"
        assert await after_ending("b1", "a3") == "a1 a2 b1"  # Neither had a place.
        assert await after_ending("a1") == "a1 a2 b1 a4"
        assert await after_ending("a2") == "a1 a2 b1 a4 b2 c1"

    asyncio.run(main())


def test_a_model_that_does_not_wait_gets_only_as_many_episodes_as_places(warm_runner, monkeypatch):
    monkeypatch.setattr(gate, "STEP_SECONDS", 600)
    changes = []

    def model():
        return ScriptedModel(
            [lambda _: changes.append(1) or ADD_DUNE, lambda _: changes.append(-1) or "Added."]
        )

    task = WorldTask(world=library(), verifier=verifier())
    assert rollout(warm_runner, model, task, k=12).reward == 1
    assert max(sum(changes[:end]) for end in range(len(changes))) <= 2


def test_a_model_that_waits_gets_all_the_workers(warm_runner, monkeypatch):
    monkeypatch.setattr(gate, "STEP_SECONDS", 600)
    everyone = asyncio.Barrier(8)

    class Waiting(ScriptedModel):
        async def stream(self, *arguments, **options):
            await asyncio.wait_for(everyone.wait(), 30)
            async for event in super().stream(*arguments, **options):
                yield event

    task = WorldTask(world=library(), verifier=verifier())
    report = rollout(warm_runner, Waiting([ADD_DUNE, "Added."]), task, k=8, retries=0)
    assert [row.scores for row in report.rows] == [{"reward": 1}] * 8


def test_a_tool_that_waits_holds_no_other_episode_back(warm_runner):
    model = ScriptedModel([("nap", {}), "Rested."])
    task = WorldTask(world=library().changed(code=SLEEPY), verifier=verifier())
    traces = [row.input["trace"] for row in rollout(warm_runner, model, task, k=3).rows]
    starts, ends = zip(*(json.loads(trace[-2]["content"]) for trace in traces), strict=True)
    assert max(starts) < min(ends)
