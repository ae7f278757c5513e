"""The interface of any tool behind `kiln.tools`, and the tools that are built in."""

import operator
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from kiln_core.calls.reply_cache import CachedReplies
from kiln_core.store import Artifact
from kiln_core.store.tool_ids import built_in_tool_id
from kiln_sandbox.surface import ToolCallError

ANY_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}}
Reply = str | Future[Any]
"""A tool's text, or a Future whose result is itself a Reply."""


class CallContext(Protocol):
    """What a nested tool can know of, and ask of, the call that is using it."""

    artifact: Artifact
    root: Artifact
    from_disk: bool
    """Whether this call, or any that led to it, runs code from the project's files."""
    usage: Counter[str]
    used: set[str]
    """The models and servers asked so far. A source adds "KIND:NAME", and can `identify` NAME."""
    warnings: list[str]
    deadline: float
    replies: CachedReplies | None
    """The cache of models' replies, if the run uses it."""

    def add_printed(self, text: str) -> None:
        """Add to what the call's tools have printed."""

    def call_code(self, tool: Artifact, arguments: dict[str, Any]) -> Future[str]: ...

    def in_thread(self, work: Callable[[], Reply]) -> Future[Any]: ...


@dataclass(frozen=True)
class NestedTool:
    """A tool that sandboxed code can call through `kiln.tools`.

    `invoke` must not block. A Future that it returns is cancelled when the caller ends.
    """

    id: str
    name: str
    description: str
    parameters_schema: dict[str, Any]
    invoke: Callable[[dict[str, Any], CallContext], Reply]
    is_service: bool = False
    """Whether a model or a server answers it, so a caller that times out on it is not at fault."""


def _arithmetic(name: str, description: str, operation: Callable[[Any, Any], Any]) -> NestedTool:
    def invoke(arguments: dict[str, Any], context: CallContext) -> str:
        try:
            return str(operation(arguments["a"], arguments["b"]))
        except (ArithmeticError, ValueError) as error:
            raise ToolCallError(name, f"{name} failed: {error}") from None

    schema = {
        "type": "object",
        "properties": {"a": {"type": "number"}, "b": {"type": "number"}},
        "required": ["a", "b"],
    }
    return NestedTool(built_in_tool_id(f"{name}_numbers"), name, description, schema, invoke)


ARITHMETIC = (
    _arithmetic("add", "Add b to a.", operator.add),
    _arithmetic("subtract", "Subtract b from a.", operator.sub),
    _arithmetic("multiply", "Multiply a by b.", operator.mul),
    _arithmetic("divide", "Divide a by b.", operator.truediv),
)


def needs_the_app(id: str, name: str) -> NestedTool:
    def invoke(arguments: dict[str, Any], context: CallContext) -> NoReturn:
        raise ToolCallError(
            name,
            f"{name} ({id}) runs only in the Kiln app. In a test, stub it with "
            f"kiln_tools.set({name!r}, reply).",
        )

    return NestedTool(id, name, "Runs only in the Kiln app.", ANY_ARGUMENTS, invoke)
