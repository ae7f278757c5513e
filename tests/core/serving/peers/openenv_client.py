"""Use a server through OpenEnv's own clients, and print what was seen as JSON."""

import asyncio
import json
import sys

import httpx
from openenv import GenericEnvClient
from openenv.core import CallToolAction, ListToolsAction
from openenv.core.mcp_client import MCPToolClient


def call(tool, **arguments):
    return CallToolAction(tool_name=tool, arguments=arguments)


async def error_of(awaitable):
    try:
        await awaitable
    except Exception as error:
        return str(error)
    return None


async def reset_once(url):
    async with GenericEnvClient(base_url=url) as env:
        await env.reset(index=0)


async def tour(url):
    seen = {"tasks": httpx.post(f"{url}/kiln/tasks", json={"split": "train"}).json()["tasks"]}
    seen["schema"] = httpx.get(f"{url}/schema").json()
    async with GenericEnvClient(base_url=url) as env:
        seen["reset"] = (await env.reset(task="desk/booked#cy", seed=1)).observation
        seen["tools"] = (await env.step(ListToolsAction())).observation
        asked = await env.step(call("answer_user", text="Your name?"))
        booked = await env.step(call("book", name="Cy"))
        last = await env.step(call("answer_user", text="Booked."))
        seen |= {"reply": asked.observation, "last": last.observation, "state": await env.state()}
        seen["rewards"] = [each.reward for each in (asked, booked, last)]
        await env.reset(split="test", index=0)
        seen["broken"] = await error_of(env.step(call("transfer")))
        seen["misspelt"] = await error_of(env.reset(colour="red"))
    async with MCPToolClient(base_url=url) as client:
        await client.reset(index=0)
        seen["mcp_tools"] = [tool.name for tool in await client.list_tools()]
    return seen


async def limits(url):
    seen = {}
    async with GenericEnvClient(base_url=url) as one, GenericEnvClient(base_url=url) as two:
        await asyncio.gather(one.reset(index=0), two.reset(index=0))
        seen["when_full"] = await error_of(reset_once(url))
        await asyncio.sleep(14)
        seen["after_idling"] = await error_of(reset_once(url))
    return seen


async def crowd(url, count):
    all_started = asyncio.Barrier(int(count))

    async def play(number):
        async with GenericEnvClient(base_url=url, connect_timeout_s=120) as env:
            await env.reset(task="desk/booked#ada", seed=number)
            await all_started.wait()
            booked = await env.step(call("book", name=f"n{number}" if number % 2 else "Ada"))
            last = await env.step(call("answer_user", text="Done."))
            return json.loads(booked.observation["result"])["seats"], last.reward

    return await asyncio.gather(*map(play, range(int(count))))


SCRIPTS = {"tour": tour, "limits": limits, "crowd": crowd}
print(json.dumps(asyncio.run(SCRIPTS[sys.argv[1]](*sys.argv[2:]))))
