"""Uses each server of the `mcpServers` JSON on standard input, with version 1 of the `mcp` package.

That client runs in another environment, and has none of the code that `serve` is built on.
"""

import json
import sys
from importlib.metadata import version

import anyio
import httpx
from mcp import ClientSession, McpError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client


async def use(transport):
    async with transport as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        await session.send_ping()
        seen = {tool.name: tool.inputSchema for tool in (await session.list_tools()).tools}
        replies = []
        for name, n in [("twice", 4), ("twice", "4"), ("absent", 4)]:
            try:
                result = await session.call_tool(name, {"n": n})
                replies.append([result.content[0].text, result.isError])
            except McpError as error:
                replies.append(error.error.code)
        return {"schemas": seen, "replies": replies}


async def main():
    assert version("mcp").startswith("1.")
    for entry in json.load(sys.stdin)["mcpServers"].values():
        if "url" in entry:
            async with httpx.AsyncClient(
                headers=entry["headers"], trust_env=False, timeout=60
            ) as http:
                print(json.dumps(await use(streamable_http_client(entry["url"], http_client=http))))
        else:
            print(json.dumps(await use(stdio_client(StdioServerParameters(**entry)))))


if __name__ == "__main__":
    anyio.run(main)
