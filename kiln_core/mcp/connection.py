"""One server's connection: opened at first use, shared by calls, reopened after a failure.

Everything here runs on one event loop.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import Client, ClientSession, MCPError, types

from kiln_core.credentials import Secrets, mask_library_logs
from kiln_core.errors import KilnError
from kiln_core.mcp.target import Address, Launch
from kiln_core.mcp.transport import Transport
from kiln_core.nested.tools import ANY_ARGUMENTS
from kiln_core.validation import argument_problem, schema_problem
from kiln_sandbox.surface import ToolCallError, ToolTimeout

CONNECT_SECONDS = 60
STUCK_SECONDS = 10
MAX_PAGES = 1000
SHOWN_STDERR_CHARS = 2000


class ServerUnavailable(KilnError):
    """A server could not be started, reached or asked for its tools."""


class Connection:
    def __init__(self, name: str, find_target: Callable[[], Launch | Address]) -> None:
        self._name = name
        self.find_target = find_target  # Asked at each opening, since secrets change.
        self._link: _Link | None = None
        self._links: set[_Link] = set()

    @property
    def known_tools(self) -> dict[str, types.Tool] | None:
        """The server's tools, if they are listed and current. Safe from any thread."""
        link = self._link
        return link.tools if link else None

    async def tools(self, refresh: bool = False) -> dict[str, types.Tool]:
        link = await self._open()
        return await link.listed(refresh)

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        try:
            return await (await self._open()).call(name, arguments)
        except _SessionExpired:
            # The server turned the request away unread, so sending it again repeats nothing.
            return await (await self._open()).call(name, arguments)

    async def close(self) -> None:
        for link in self._links:
            link.end()
        if self._links:
            await asyncio.wait([link.holder for link in self._links])

    async def _open(self) -> "_Link":
        if self._link:  # A call that is not yet sent can go to a new server.
            await self._link.wait_out_doubt()
        if self._link is None or self._link.ended.is_set():
            opened = self._link = _Link(self._name, self.find_target())
            self._links.add(opened)
            opened.holder.add_done_callback(lambda _: self._links.discard(opened))
        link = self._link
        await link.wait_until_open()
        return link


class _SessionExpired(ToolCallError):
    pass


class _Link:
    """One life of a connection. The SDK must be entered and left in one task: `holder`."""

    def __init__(self, name: str, target: Launch | Address) -> None:
        self.tools: dict[str, types.Tool] | None = None
        self.ended = asyncio.Event()
        self.probe: asyncio.Task[None] | None = None
        self._calls: set[asyncio.Task[Any]] = set()
        self._command = target.command if isinstance(target, Launch) else None
        self._output_schemas: dict[str, dict[str, Any] | None] = {}
        self._name = name
        self._transport = Transport(target, on_close=self.ended.set)
        self._secrets: Secrets = target.secrets
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._listing = asyncio.Lock()
        self._failure: BaseException | None = None
        self.holder = asyncio.create_task(self._hold())

    def end(self) -> None:
        self.ended.set()
        if self._client is None:
            self._scope.cancel()

    async def wait_out_doubt(self) -> None:
        """After an abandoned call, wait to learn whether the server is stuck in it."""
        if abandoned := [task for task in self._calls if task.cancelling()]:
            await asyncio.wait(abandoned, timeout=STUCK_SECONDS)  # It starts the probe as it ends.
        if self.probe:
            await asyncio.wait([self.probe])

    async def wait_until_open(self) -> None:
        if not self._settled.is_set():
            await self._settled.wait()
        if self._client is None:
            raise ServerUnavailable(self._describe("could not be opened", self._failure))

    async def listed(self, refresh: bool = False) -> dict[str, types.Tool]:
        if self.tools is not None and not refresh:
            return self.tools
        async with self._listing:
            if refresh or self.tools is None:
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        self.tools = await self._list_pages()
                except Exception as error:
                    self.end()
                    raise ServerUnavailable(self._describe("listed no tools", error)) from None
            return self.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        if mistake := _mistake(await self.listed(), name, arguments):
            # Not every server says when its tools change, so look again before refusing.
            mistake = _mistake(await self.listed(refresh=True), name, arguments)
        if mistake:
            raise ToolCallError(name, self._secrets.hide(mistake))
        task = asyncio.current_task()
        assert self._client and task
        self._calls.add(task)
        try:
            result = await self._client.call_tool(name, arguments)
        except asyncio.CancelledError:
            if self._command and not self.probe:
                self.probe = asyncio.create_task(self._end_if_stuck(self._client))
            raise
        except MCPError as error:
            raise await self._call_error(name, error) from None
        except Exception as error:  # The reply broke the protocol, or the tool's output schema.
            raise ToolCallError(name, self._describe("gave a bad reply", error)) from None
        finally:
            self._calls.discard(task)
        return _text_of(name, result, self._secrets)

    async def _end_if_stuck(self, client: Client) -> None:
        """A server that is blocked in an abandoned call would time every later one out."""
        try:
            async with asyncio.timeout(STUCK_SECONDS):
                await client.list_tools()  # The stateless protocol has no ping.
        except Exception as error:
            if isinstance(error, TimeoutError) and not self._calls:
                self.end()
        finally:
            self.probe = None

    async def _check_output(self, name: str, result: types.CallToolResult) -> None:
        """In place of the SDK's check, whose import can take a second of the first call's time."""
        assert self._client
        if name not in self._output_schemas:
            await ClientSession.validate_tool_result(self._client.session, name, result)
        elif (schema := self._output_schemas[name]) is not None and (
            problem := argument_problem(schema, result.structured_content)
        ):
            raise ValueError(f"it does not fit the tool's output schema: {problem}")

    async def _call_error(self, name: str, error: MCPError) -> Exception:
        if self._transport.session_expired and error.code == types.INVALID_REQUEST:
            self.end()
            return _SessionExpired(name, self._describe("ended the session", error))
        if self.ended.is_set():
            await asyncio.wait([self.holder])  # For the cause, and the server's last words.
        # Servers use this code for errors of their own too, so it does not end the link.
        if error.code == types.CONNECTION_CLOSED:
            lost = "did not finish the call, which may have taken effect and was not sent again"
            return ToolCallError(name, self._describe(lost, self._failure or error))
        if self._transport.session_expired or self._transport.refusal in (401, 403):
            self.end()  # The next link has a new session, and reads the secrets again.
        kind = ToolTimeout if error.code == types.REQUEST_TIMEOUT else ToolCallError
        return kind(name, self._describe(f"answered with error {error.code}", error))

    async def _list_pages(self) -> dict[str, types.Tool]:
        assert self._client
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                if schema_problem(tool.input_schema):  # An older dialect: the server will check.
                    tool.input_schema = ANY_ARGUMENTS
                tool.description = self._secrets.hide(tool.description or "")
                tools[tool.name] = tool
                self._output_schemas[tool.name] = tool.output_schema
                if tool.output_schema and schema_problem(tool.output_schema):
                    del self._output_schemas[tool.name]  # The SDK knows the older dialects.
            if (cursor := page.next_cursor) is None:
                return tools
        raise ValueError(f"its list did not end within {MAX_PAGES} pages")

    async def _hold(self) -> None:
        mask_library_logs()
        self._scope.deadline = anyio.current_time() + CONNECT_SECONDS
        try:
            with self._scope:
                client = Client(
                    self._transport.open(), message_handler=self._on_message, cache=None
                )
                async with client, anyio.create_task_group() as tasks:
                    self._scope.deadline = float("inf")
                    client.session.validate_tool_result = self._check_output  # type: ignore[method-assign]
                    self._client, self._transport.refusal = client, None
                    self._settled.set()
                    tasks.start_soon(self._listen, client)
                    await self.ended.wait()
                    tasks.cancel_scope.cancel()
            if self._scope.cancelled_caught:
                raise TimeoutError
        except Exception as error:
            self._failure = error
        finally:
            self.ended.set()
            self._settled.set()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools = None

    async def _listen(self, client: Client) -> None:
        """From protocol 2026-07-28 on, a server tells of changes only when asked to."""
        offered = client.server_capabilities.tools
        if offered and offered.list_changed:
            with suppress(Exception):  # An older server refuses, and tells `_on_message`.
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self.tools = None

    def _describe(self, what_happened: str, error: BaseException | None) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            cause = f"no answer within {CONNECT_SECONDS} s"
        elif isinstance(error, FileNotFoundError) and self._command:
            cause = f"there is no command {self._command!r}"
        else:
            cause = str(error) or type(error).__name__
        if self._transport.refusal and self.ended.is_set():
            cause += f" (HTTP {self._transport.refusal})"
        text = self._secrets.hide(f"The MCP server {self._name!r} {what_happened}: {cause}")
        printed = self._secrets.hide(self._transport.stderr.decode(errors="replace")).strip()
        if printed and self.ended.is_set():
            text += f"\nIt last printed:\n{printed[-SHOWN_STDERR_CHARS:]}"
        if self._client is None and (advice := self._transport.advice(error)):
            text += f"\n{advice}"
        return text


def _mistake(tools: dict[str, types.Tool], name: str, arguments: dict[str, Any]) -> str | None:
    if name not in tools:
        return f"The server has no tool {name!r}. It has: {', '.join(tools) or 'none'}."
    try:
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:  # The SDK would send NaN as null, and die of a lone surrogate.
        return f"These arguments cannot be sent as JSON: {error}"
    return argument_problem(tools[name].input_schema, arguments)


def _text_of(name: str, result: types.CallToolResult, secrets: Secrets) -> str:
    """A result as Kiln hands it to a tool's code."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        message = secrets.hide(" ".join(texts)) or "The tool failed, and gave no reason."
        raise ToolCallError(name, message, message)
    if result.structured_content is not None:
        return secrets.hide(json.dumps(result.structured_content, ensure_ascii=False))
    if len(result.content) != 1 or not texts:
        kinds = ", ".join(block.type for block in result.content) or "nothing"
        raise ToolCallError(
            name,
            f"The tool ran and returned {kinds}, not structured content or one text block.",
            secrets.hide("\n".join(texts)) or None,
        )
    return secrets.hide(texts[0])
