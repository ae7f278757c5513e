"""The connection to one server, which opens at first use and again after a failure.

Everything here runs on one event loop.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from mcp.types import CONNECTION_CLOSED

from kiln_core.base.credentials import Secrets, mask_library_logs
from kiln_core.base.json_schema import argument_problem, schema_problem
from kiln_core.calls.nested_tools import ANY_ARGUMENTS
from kiln_core.mcp import http_client
from kiln_core.mcp.errors import ProtocolError, ServerUnavailable
from kiln_core.mcp.sdk import Client
from kiln_core.mcp.target import Address, Launch
from kiln_core.mcp.transport import Transport
from kiln_sandbox.surface import ToolCallError, ToolTimeout

CONNECT_SECONDS = 60
STUCK_SECONDS = 10
MAX_PAGES = 1000
SHOWN_STDERR_CHARS = 2000
REQUEST_TIMEOUT = -32001
DOWN = "is down or cannot be reached, so nothing was sent"

T = TypeVar("T")


@dataclass(frozen=True)
class ListedTool:
    """A tool as its server describes it."""

    description: str
    parameters_schema: dict[str, Any]


Tools = dict[str, ListedTool]


class McpConnection:
    """A connection that lists and calls one server's tools, over one link while it works."""

    def __init__(self, name: str, find_target: Callable[[], Launch | Address]) -> None:
        self._name = name
        self.find_target = find_target  # Asked at each opening, since secrets change.
        self._link: _Link | None = None
        self._unclosed: set[_Link] = set()

    @property
    def known_tools(self) -> Tools:
        """The server's tools, if they are listed and current. Any thread may read this."""
        return (self._link and self._link.tools) or {}

    async def tools(self, refresh: bool = False) -> Tools:
        return await self._on_a_link(lambda link: link.listed(refresh))

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        return await self._on_a_link(lambda link: link.call(name, arguments))

    async def close(self) -> None:
        for link in self._unclosed:
            link.end()
        if self._unclosed:
            await asyncio.wait([link.task for link in self._unclosed])

    async def _on_a_link(self, request: Callable[["_Link"], Awaitable[T]]) -> T:
        # A server that has lost the session ran nothing, so asking again repeats nothing.
        with suppress(_SessionEnded), (await self._open()).in_use() as link:
            return await request(link)
        with (await self._open()).in_use() as link:
            return await request(link)

    async def _open(self) -> "_Link":
        if self._link:  # A call that is not yet sent can go to a new server.
            await self._link.wait_for_probe()
        if self._link is None or self._link.ended.is_set() or self._link.is_retired:
            self._link = opened = _Link(self._name, self.find_target())
            self._unclosed.add(opened)
            opened.task.add_done_callback(lambda _: self._unclosed.discard(opened))
        link = self._link
        await link.wait_until_open()
        return link


class _SessionEnded(ServerUnavailable):
    """The server does not know our session, as after a restart."""


class _Link:
    """One process of a local server, or one session with a remote one.

    The SDK must be entered and left in one task, which is `task`.
    """

    def __init__(self, name: str, target: Launch | Address) -> None:
        self.tools: Tools | None = None
        self.ended = asyncio.Event()
        self.is_retired = False
        """Whether the link takes no new requests, and ends when the present ones are answered."""
        self._users = 0
        self._name = name
        self._target = target
        self._transport = Transport(target, on_close=self.ended.set)
        self._client = Client(self._transport.open(), on_tools_changed=self._forget_tools)
        self._calls: set[asyncio.Task[Any]] = set()
        self._probe: asyncio.Task[None] | None = None
        self._has_opened = False
        self._settled = asyncio.Event()
        self._opening = anyio.CancelScope(deadline=anyio.current_time() + CONNECT_SECONDS)
        self._listing = asyncio.Lock()
        self._failure: BaseException | None = None
        self.task = asyncio.create_task(self._keep_open())

    def end(self) -> None:
        self.ended.set()
        if not self._has_opened:
            self._opening.cancel()

    @contextmanager
    def in_use(self) -> Iterator["_Link"]:
        """Keep a retired link from ending until this request is over."""
        self._users += 1
        try:
            yield self
        finally:
            self._users -= 1
            if self.is_retired and not self._users:
                self.end()

    async def wait_until_open(self) -> None:
        await self._settled.wait()
        if not self._has_opened:
            is_down = isinstance(_first_cause(self._failure), http_client.CONNECT_ERRORS)
            what_happened = DOWN if is_down else "could not be opened"
            raise ServerUnavailable(self._describe(what_happened, self._failure))

    async def wait_for_probe(self) -> None:
        """After an abandoned call, wait to learn whether the server is stuck in it."""
        if any(call.cancelling() for call in self._calls):  # It has yet to notice.
            self._start_probe()
        if self._probe and not self._probe.done():
            await asyncio.wait([self._probe])

    async def listed(self, refresh: bool = False) -> Tools:
        if self.tools is not None and not refresh:
            return self.tools
        async with self._listing:
            if refresh or self.tools is None:
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        self.tools = await self._list_pages()
                except Exception as error:
                    if isinstance(error, ProtocolError) and (known := self._http_failure(error)):
                        raise known from None
                    self.end()
                    raise ServerUnavailable(self._describe("listed no tools", error)) from None
            return self.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        if mistake := _mistake(await self.listed(), name, arguments):
            # Not every server says when its tools change, so look again before refusing.
            mistake = _mistake(await self.listed(refresh=True), name, arguments)
        if mistake:
            raise ToolCallError(name, self._target.secrets.hide(mistake))
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            result = await self._client.call_tool(name, arguments)
        except asyncio.CancelledError:
            self._start_probe()
            raise
        except ProtocolError as error:
            raise await self._call_error(name, error) from None
        except Exception as error:  # The reply broke the protocol, or the tool's output schema.
            raise ToolCallError(name, self._describe("gave a bad reply", error)) from None
        finally:
            self._calls.discard(task)
        return _text_of(name, result, self._target.secrets)

    def _start_probe(self) -> None:
        """Find out whether a local server is stuck in an abandoned call."""
        if isinstance(self._target, Launch) and (self._probe is None or self._probe.done()):
            self._probe = asyncio.create_task(self._end_if_stuck())

    async def _end_if_stuck(self) -> None:
        """End the server if it still does not answer once no call is waiting for it."""

        async def ask() -> None:
            with suppress(Exception):  # An error is an answer too.
                await self._client.list_tools()  # The stateless protocol has no ping.

        answer = asyncio.create_task(ask())
        while self._calls and not answer.done():
            await asyncio.wait([answer, *self._calls], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([answer], timeout=STUCK_SECONDS)
        if not answer.done():
            self.end()

    def _http_failure(self, error: ProtocolError) -> ServerUnavailable | None:
        """Return the exception for a request that failed in HTTP, and None for any other error."""
        match error.code:
            case http_client.OUTAGE:
                return ServerUnavailable(self._describe("is failing or busy", error))
            case http_client.NOT_CONNECTED:
                failure = ServerUnavailable(self._describe(DOWN, error))
            case http_client.SESSION_ENDED:
                failure = _SessionEnded(self._describe("ended the session", error))
            case http_client.NOT_AUTHORIZED:
                failure = ServerUnavailable(self._describe("refused our credentials", error))
            case _:
                return None
        # The next link has a new session, and reads the secrets again. A server that is only out
        # of reach may still have this one's state.
        self.is_retired |= error.code != http_client.NOT_CONNECTED
        return failure

    async def _call_error(self, name: str, error: ProtocolError) -> Exception:
        if failure := self._http_failure(error):
            return failure
        if self.ended.is_set():
            await asyncio.wait([self.task])  # For the cause, and the server's last words.
        # Servers use this code for errors of their own too, so it does not end the link.
        if error.code == CONNECTION_CLOSED:
            lost = "did not finish the call, which may have taken effect and was not sent again"
            return ServerUnavailable(self._describe(lost, self._failure or error))
        answered = f"answered with error {error.code}"
        kind = ToolTimeout if error.code == REQUEST_TIMEOUT else ToolCallError
        return kind(name, self._describe(answered, error))

    async def _list_pages(self) -> Tools:
        tools: Tools = {}
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor)
            for tool in page["tools"]:
                description = self._target.secrets.hide(tool["description"] or "")
                # The server itself will check against a schema of an older dialect.
                schema = (
                    ANY_ARGUMENTS if schema_problem(tool["inputSchema"]) else tool["inputSchema"]
                )
                tools[tool["name"]] = ListedTool(description, schema)
            if (cursor := page["nextCursor"]) is None:
                return tools
        raise ValueError(f"its list did not end within {MAX_PAGES} pages")

    def _forget_tools(self) -> None:
        self.tools = None

    async def _keep_open(self) -> None:
        mask_library_logs()
        try:
            with self._opening:
                async with self._client.opened():
                    self._opening.deadline = float("inf")
                    self._has_opened = True
                    self._settled.set()
                    await self.ended.wait()
            if self._opening.cancelled_caught:
                raise TimeoutError
        except Exception as error:
            self._failure = error
        finally:
            self.ended.set()
            self._settled.set()

    def _describe(self, what_happened: str, error: BaseException | None) -> str:
        error = _first_cause(error)
        if isinstance(error, TimeoutError):
            cause = f"no answer within {CONNECT_SECONDS} s"
        elif isinstance(error, FileNotFoundError) and isinstance(self._target, Launch):
            cause = f"there is no command {self._target.command!r}"
        else:
            cause = str(error) or type(error).__name__
        if self._transport.error_status and not self._has_opened:
            cause += f" (HTTP {self._transport.error_status})"
        hide = self._target.secrets.hide
        text = hide(f"The MCP server {self._name!r} {what_happened}: {cause}")
        printed = hide(self._transport.stderr.decode(errors="replace")).strip()
        if printed and self.ended.is_set():
            text += f"\nIt last printed:\n{printed[-SHOWN_STDERR_CHARS:]}"
        if not self._has_opened and (advice := self._transport.advice(error)):
            text += f"\n{advice}"
        return text


def _first_cause(error: BaseException | None) -> BaseException | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _mistake(tools: Tools, name: str, arguments: dict[str, Any]) -> str | None:
    """Return why a call cannot be sent, or None if it can."""
    if name not in tools:
        return f"The server has no tool {name!r}. It has: {', '.join(tools) or 'none'}."
    try:
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:  # The SDK would send NaN as null, and die of a lone surrogate.
        return f"These arguments cannot be sent as JSON: {error}"
    return argument_problem(tools[name].parameters_schema, arguments)


def _text_of(name: str, result: dict[str, Any], secrets: Secrets) -> str:
    """Return a result as the text that Kiln hands to a tool's code."""
    blocks = result["content"]
    texts: list[str] = [block["text"] for block in blocks if block["type"] == "text"]
    if result["isError"]:
        message = secrets.hide(" ".join(texts)) or "The tool failed, and gave no reason."
        raise ToolCallError(name, message, message)
    if result["structuredContent"] is not None:
        return secrets.hide(json.dumps(result["structuredContent"], ensure_ascii=False))
    if len(blocks) != 1 or not texts:
        kinds = ", ".join(block["type"] for block in blocks) or "nothing"
        raise ToolCallError(
            name,
            f"The tool ran and returned {kinds}, not structured content or one text block.",
            secrets.hide("\n".join(texts)) or None,
        )
    return secrets.hide(texts[0])
