"""One program for strands-env and for kiln-nb: only the import differs.

    python worlds_program.py MODULE replay|time|many PLAN.json

The plan has `envs_path`, and `episodes`: each a `task`, its `calls` and the final `answer`.
"""

import asyncio
import importlib
import json
import logging
import random
import runpy
import statistics
import sys
import time
from pathlib import Path

import psutil

module, command, plan_file = sys.argv[1:]
worlds = importlib.import_module(module)
plan = json.loads(Path(plan_file).read_text())
scripted = Path(__file__).parents[2] / "kiln_core" / "worlds" / "scripted.py"
ScriptedModel = runpy.run_path(str(scripted))["ScriptedModel"]
random.uniform = lambda low, high: 0  # strands-env's start delay
logging.disable(logging.CRITICAL)


def prepare(episode):
    turns = [*episode["calls"], episode["answer"]]
    env = worlds.AgentWorldModelEnv(
        model_factory=lambda: ScriptedModel(turns), envs_path=plan["envs_path"]
    )
    return env, worlds.AgentWorldModelTask(**episode["task"])


async def timed(awaitable):
    started = time.perf_counter()
    await awaitable
    return time.perf_counter() - started


async def replay():
    """What an agent sees and earns in each episode."""
    seen = []
    for episode in plan["episodes"]:
        env, task = prepare(episode)
        await env.reset(task)
        tools = [tool.tool_spec for tool in env.get_tools()]
        await env.cleanup()
        result = await env.rollout(task)
        blocks = [block for message in result.messages for block in message["content"]]
        seen.append(
            {
                "tools": tools,
                "results": [block["toolResult"] for block in blocks if "toolResult" in block],
                "final_response": result.final_response,
                "termination_reason": result.termination_reason,
                "reward": result.reward_result.reward,
                "status": result.reward_result.info["status"],
                "metrics": sorted(result.metrics),
            }
        )
    return seen


def memory_below():
    """Megabytes held by all child processes, with each shared page counted once."""
    children = psutil.Process().children(recursive=True)
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return sum(child.memory_full_info().pss for child in running) / 1e6


async def time_all():
    times = {"first": [], "reset": [], "call": [], "episode": []}
    for episode in plan["episodes"]:
        env, task = prepare(episode)
        times["first"].append(await timed(env.reset(task)))
        tool, (name, arguments) = env.get_tools(), episode["calls"][0]
        tool = next(each for each in tool if each.tool_name == name)
        calls = [await timed(tool.call_tool(name, arguments)) for _ in range(20)]
        times["call"].append(statistics.median(calls))
        await env.cleanup()
        for _ in range(plan["repeats"]):
            times["reset"].append(await timed(env.reset(task)))
            await env.cleanup()
        times["episode"] += [await timed(env.rollout(task)) for _ in range(plan["repeats"])]
    coldest = times["first"].pop(0)
    return {name: statistics.median(each) for name, each in times.items()} | {"coldest": coldest}


async def many():
    """Hold `live` episodes at once, each after its calls, and weigh everything that they need."""
    ready, done = asyncio.Barrier(plan["live"] + 1), asyncio.Event()
    starting = asyncio.Semaphore(2)

    async def hold(episode):
        env, task = prepare(episode)
        try:
            async with starting:
                await env.reset(task)
                tools = {tool.tool_name: tool for tool in env.get_tools()}
                for name, arguments in episode["calls"]:
                    await tools[name].call_tool(name, arguments)
            await ready.wait()
            await done.wait()
        finally:
            await env.cleanup()

    async with asyncio.TaskGroup() as group:
        for number in range(plan["live"]):
            group.create_task(hold(plan["episodes"][number % len(plan["episodes"])]))
        await ready.wait()
        megabytes = memory_below() / plan["live"]
        done.set()
    return megabytes


print(json.dumps(asyncio.run({"replay": replay, "time": time_all, "many": many}[command]())))
