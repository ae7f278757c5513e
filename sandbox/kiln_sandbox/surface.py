"""`kiln.tools` and `kiln.async_tools`, the same in the sandbox and under pytest.

Needs only the standard library, and imports next to none of it: this is in every template.
"""

from __future__ import annotations

import sys

from kiln_sandbox.inside.result_text import dumps

__tracebackhide__ = True  # Keeps these frames out of pytest's reports.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, Protocol

    class Bridge(Protocol):
        """Carries a call to whoever answers it."""

        def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str: ...

        async def acall(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str: ...

        def list_tools(self) -> list[dict[str, Any]]: ...


def _describe(error: Any, tool: str, message: str, raw: str | None = None) -> None:
    Exception.__init__(error, message)
    error.tool, error.message, error.raw = tool, message, raw


# As in Kiln, none of the three derives from another, so `except ToolCallError` misses a timeout.
class ToolNotAllowed(Exception):
    """The name is not among the tools that this code may call."""

    tool: str
    message: str
    raw: str | None

    def __init__(self, tool: str, message: str) -> None:
        _describe(self, tool, message)


class ToolTimeout(Exception):
    """The called tool ran out of time."""

    tool: str
    message: str
    raw: str | None

    def __init__(self, tool: str, message: str) -> None:
        _describe(self, tool, message)


class ToolCallError(Exception):
    """The call was malformed, or the called tool failed; then `raw` is its whole output."""

    tool: str
    message: str
    raw: str | None

    def __init__(self, tool: str, message: str, raw: str | None = None) -> None:
        _describe(self, tool, message, raw)


EXCEPTIONS = {kind.__name__: kind for kind in (ToolNotAllowed, ToolTimeout, ToolCallError)}


def check_json(name: str, kwargs: dict[str, Any]) -> str:
    """Return the arguments as JSON text, or refuse the call."""
    try:
        return dumps(kwargs)
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolCallError(name, f"The arguments of {name} must be JSON values: {error}") from None


def refuse_positional(name: str) -> None:
    raise ToolCallError(name, f"Tools take keyword arguments only: call {name}(parameter=value).")


_bridge: Bridge | None = None


def use_bridge(bridge: Bridge | None) -> Bridge | None:
    """Send all later calls to `bridge`, and return the one that it replaces."""
    global _bridge
    previous, _bridge = _bridge, bridge
    return previous


def _connected(name: str) -> Bridge:
    if _bridge is None:
        raise ToolNotAllowed(
            name, f"{name} can be called only in the sandbox, or in a test that uses kiln_tools."
        )
    return _bridge


def _proxy(name: str) -> Callable[..., str]:
    def call(*args: Any, **kwargs: Any) -> str:
        return _connected(name).call(name, args, kwargs)

    return call


def _async_proxy(name: str) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> str:
        return await _connected(name).acall(name, args, kwargs)

    return call


def _list_tools() -> list[dict[str, Any]]:
    return _bridge.list_tools() if _bridge is not None else []


async def _async_list_tools() -> list[dict[str, Any]]:
    return _list_tools()


def _module(name: str, **members: Any) -> ModuleType:
    module = type(sys)(name)
    vars(module).update(members)
    return module


def _tools_module(name: str, proxy: Callable[[str], Any], list_tools: Any) -> ModuleType:
    def look_up(tool: str) -> Any:
        if tool.startswith("_"):
            raise AttributeError(f"module {name!r} has no attribute {tool!r}")
        call = proxy(tool)
        call.__name__ = call.__qualname__ = tool
        return call

    return _module(name, __getattr__=look_up, list_tools=list_tools, **EXCEPTIONS)


_tools = _tools_module("kiln.tools", _proxy, _list_tools)
_async_tools = _tools_module("kiln.async_tools", _async_proxy, _async_list_tools)
MODULES = {
    "kiln": _module("kiln", __path__=[], tools=_tools, async_tools=_async_tools),
    "kiln.tools": _tools,
    "kiln.async_tools": _async_tools,
}
for _exception in EXCEPTIONS.values():
    _exception.__module__ = "kiln.tools"


def install() -> None:
    sys.modules.update(MODULES)
