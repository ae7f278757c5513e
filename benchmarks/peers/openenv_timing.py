"""Time resets and steps through OpenEnv's client. Give it a server's address and a plan."""

import asyncio
import json
import statistics
import sys
import time

from openenv import GenericEnvClient


async def timed(send, count):
    seconds = []
    for _ in range(count + 1):
        started = time.perf_counter()
        seen = (await send()).observation
        seconds.append(time.perf_counter() - started)
        assert not seen.get("error"), seen
    return statistics.median(seconds[1:])  # The first loads the world, or compiles its query.


async def main(url, plan):
    resets, steps = [], []
    async with GenericEnvClient(base_url=url, message_timeout_s=300) as env:
        for reset, (name, arguments) in plan["episodes"]:
            action = {"type": "call_tool", "tool_name": name, "arguments": arguments}
            resets.append(await timed(lambda given=reset: env.reset(**given), plan["resets"]))
            steps.append(await timed(lambda given=action: env.step(given), 40))
    return {"reset": statistics.median(resets), "step": statistics.median(steps)}


print(json.dumps(asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))))
