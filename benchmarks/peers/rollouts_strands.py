"""Run a plan's episodes on strands-env, so many at once: rollouts_strands.py PLAN.json AT_ONCE"""

import asyncio
import json
import logging
import random
import runpy
import sys
import time
from pathlib import Path

from strands_env.environments.agent_world_model import AgentWorldModelEnv, AgentWorldModelTask

plan, at_once = json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2])
scripted = Path(__file__).parents[2] / "kiln_core" / "worlds" / "scripted.py"
ScriptedModel = runpy.run_path(str(scripted))["ScriptedModel"]
random.uniform = lambda low, high: 0  # strands-env's start delay
logging.disable(logging.CRITICAL)


async def play(episode, turns):
    async with turns:
        env = AgentWorldModelEnv(
            model_factory=lambda: ScriptedModel([*episode["calls"], episode["answer"]]),
            envs_path=plan["envs_path"],
        )
        return (await env.rollout(AgentWorldModelTask(**episode["task"]))).reward_result.reward


async def main():
    turns, started = asyncio.Semaphore(at_once), time.perf_counter()
    rewards = await asyncio.gather(*(play(episode, turns) for episode in plan["episodes"]))
    return {"seconds": time.perf_counter() - started, "rewards": rewards}


print(json.dumps(asyncio.run(main())))
