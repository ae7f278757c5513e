"""An MCP server on the official SDK that shows every kind of reply: `desk_server.py [PORT]`.

It lists two tools a page, and appends a line to the file $JOURNAL for each thing that it does.
"""

import os
import socket
import sys

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from starlette.responses import HTMLResponse

NAMES = ["echo", "pid", "structured", "misshapen", "fail", "refuse", "picture", "two_texts"]
NAMES += ["hang", "die", "meet", "variable", "header", "grow"]
SCHEMAS = {"echo": {"properties": {"text": {"type": "string"}}, "required": ["text"]}}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
bus = InMemorySubscriptionBus()
arrived = []


def note(event):
    if "JOURNAL" in os.environ:
        with open(os.environ["JOURNAL"], "a") as journal:
            print(event, file=journal)


def text(*texts, **more):
    return types.CallToolResult(content=[types.TextContent(text=t) for t in texts], **more)


async def list_tools(context, params):
    start = int(params.cursor or 0)
    tools = [
        types.Tool(
            name=name,
            description=f"The {name} tool.",
            input_schema={"type": "object", **SCHEMAS.get(name, {})},
            output_schema=COUNT if name in ("structured", "misshapen") else None,
        )
        for name in NAMES[start : start + 2]
    ]
    more = start + 2 < len(NAMES)
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 2) if more else None)


async def call_tool(context, params):
    arguments = params.arguments
    note(params.name)
    match params.name:
        case "echo" | "late":
            return text(arguments["text"])
        case "pid":
            return text(str(os.getpid()))
        case "structured":
            return text("ignored", structured_content={"count": 2, "word": "café"})
        case "misshapen":
            return text("ignored", structured_content={"count": "two"})
        case "fail":
            return text("out of", "paper", is_error=True)
        case "refuse":
            raise MCPError(arguments.get("code", -32603), "the database is down")
        case "picture":
            return types.CallToolResult(
                content=[types.ImageContent(data="", mime_type="image/png")]
            )
        case "two_texts":
            return text("a", "b")
        case "hang":
            try:
                await anyio.sleep_forever()
            finally:
                note("cancelled")
        case "die":
            print("dying with", os.environ.get("DESK_TOKEN"), file=sys.stderr, flush=True)
            os._exit(1)
        case "meet":  # Answers only once `count` calls are in progress together.
            arrived.append(anyio.Event())
            if len(arrived) == arguments["count"]:
                for event in arrived:
                    event.set()
            await arrived[-1].wait()
            return text("met")
        case "variable":
            value = os.environ.get(arguments["name"], "unset")
            return text(value[::-1] if arguments.get("backwards") else value)
        case "header":
            return text(context.request.headers.get(arguments["name"], "unset")[::-1])
        case "grow":
            NAMES.append("late")
            await bus.publish(ToolsListChanged())
            return text("grown")


server = Server(
    "desk",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus),
)


async def serve_stdio():
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def behind_gateway(app, down=""):
    """Answers 502 while there is a file at `down`."""

    async def gateway(scope, receive, send):
        is_down = scope["type"] == "http" and os.path.exists(down)
        await (HTMLResponse("Bad gateway", 502) if is_down else app)(scope, receive, send)

    return gateway


if __name__ == "__main__":
    note("started")
    if len(sys.argv) > 1 and sys.argv[1].isdecimal():
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(
            behind_gateway(server.streamable_http_app(), *sys.argv[2:]), log_level="error"
        )
        uvicorn.Server(config).run([listener])
    else:
        anyio.run(serve_stdio)
