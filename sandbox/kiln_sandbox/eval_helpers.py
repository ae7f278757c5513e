"""`KilnEvalHelpers`, which scorers made in the Kiln app import, without kiln-ai."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

    Message = dict[str, Any]

MODULE = "kiln_ai.adapters.eval.eval_helpers"
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use")


def _arguments(given: Any) -> dict[str, Any]:
    import json

    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _from_assistant(trace: list[Message] | None) -> list[Message]:
    return [message for message in _in_openai_style(trace) if message.get("role") == "assistant"]


def _in_openai_style(trace: list[Message] | None) -> list[Message]:
    """Return the trace with Anthropic's messages converted. Other shapes raise ValueError.

    Kiln's helpers find nothing in such traces, which a scorer would take for a failing agent.
    """
    messages = []
    for message in trace or ():
        if shape := _other_shape(message):
            raise ValueError(
                f"The trace is in {shape}, and KilnEvalHelpers reads the messages of OpenAI's chat "
                "completions or of Anthropic. Convert the trace, or read it in the scorer."
            )
        blocks = _blocks(message)
        is_anthropic = any(block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
        messages += _from_anthropic(message, blocks) if is_anthropic else [message]
    return messages


def _blocks(message: Message) -> list[Message]:
    content = message.get("content")
    return [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []


def _text(content: Any) -> Any:
    """Return content that is a list of parts as its text, or None if it has no text."""
    if not isinstance(content, list):
        return content
    texts = [part["text"] for part in content if isinstance(part, dict) and "text" in part]
    return "".join(texts) if texts else None


def _from_anthropic(message: Message, blocks: list[Message]) -> list[Message]:
    results = [
        {
            "role": "tool",
            "tool_call_id": block.get("tool_use_id"),
            "content": _text(block.get("content")) or "",
            "is_error": block.get("is_error", False),
        }
        for block in blocks
        if str(block.get("type")).endswith("tool_result")
    ]
    calls = [
        {"id": b.get("id"), "function": {"name": b.get("name", ""), "arguments": b.get("input")}}
        for b in blocks
        if str(b.get("type")).endswith("tool_use")
    ]
    return [*results, {"role": message.get("role"), "content": _text(blocks), "tool_calls": calls}]


def _other_shape(message: Message) -> str | None:
    calls = message.get("tool_calls") or ()
    if message.get("type") in ("function_call", "function_call_output"):
        return "the shape of OpenAI's Responses API"
    if message.get("type") in ("ai", "human") or any("args" in call for call in calls):
        return "LangChain's shape"
    if "parts" in message:
        return "the shape of Gemini or Pydantic AI, with parts"
    if any("toolUse" in block or "toolResult" in block for block in _blocks(message)):
        return "the shape of Bedrock or Strands, with toolUse"
    if message.get("function_call") or any("function" not in c and "name" in c for c in calls):
        return 'a shape whose calls are not under "tool_calls" and "function"'
    return None


def _named(calls: list[Message], name: str) -> list[Message]:
    return [call for call in calls if (call.get("name") or call.get("tool_name")) == name]


class KilnEvalHelpers:
    """Helpers that read traces and make scores. `assert_` methods return a bool, never raising."""

    @staticmethod
    def get_tool_calls(trace: list[Message] | None) -> list[Message]:
        return [
            {
                "name": (function := call.get("function") or {}).get("name", ""),
                "arguments": _arguments(function.get("arguments")),
                "id": call.get("id"),
            }
            for message in _from_assistant(trace)
            for call in message.get("tool_calls") or ()
        ]

    @staticmethod
    def get_assistant_messages(trace: list[Message] | None) -> list[str]:
        contents = (_text(message.get("content")) for message in _from_assistant(trace))
        return [content for content in contents if isinstance(content, str)]

    @staticmethod
    def get_tool_results(trace: list[Message] | None) -> list[Message]:
        return [
            message
            for message in _in_openai_style(trace)
            if message.get("role") in ("tool", "tool_result")
            or message.get("type") == "tool_result"
        ]

    @staticmethod
    def has_tool_call(
        tool_calls: list[Message], tool_name: str, expected_args: dict[str, Any] | None = None
    ) -> bool:
        given = (
            call.get("arguments") or call.get("args") or {}
            for call in _named(tool_calls, tool_name)
        )
        expected = (expected_args or {}).items()
        return any(all(each.get(key) == value for key, value in expected) for each in given)

    @staticmethod
    def count_tool_calls(tool_calls: list[Message], tool_name: str | None = None) -> int:
        return len(tool_calls if tool_name is None else _named(tool_calls, tool_name))

    @staticmethod
    def pass_fail(passed: object) -> float:
        return float(bool(passed))

    @staticmethod
    def five_star(rating: object) -> float:
        if isinstance(rating, bool) or not isinstance(rating, int | float) or not 1 <= rating <= 5:
            raise ValueError(f"A five-star rating is a number between 1 and 5, not {rating!r}.")
        return float(rating)

    @staticmethod
    def assert_contains(haystack: Any, needle: Any) -> bool:
        try:
            return needle in haystack
        except Exception:
            return False

    @staticmethod
    def assert_not_contains(haystack: Any, needle: Any) -> bool:
        try:
            return needle not in haystack
        except Exception:
            return False

    @staticmethod
    def assert_matches(text: Any, pattern: Any) -> bool:
        import re

        try:
            return re.search(pattern, text) is not None
        except Exception:
            return False


class _MissingKiln:
    """A finder for Kiln's helpers. It is asked last, so an installed kiln-ai is found first."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not f"{MODULE}.".startswith(f"{name}."):
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, cls, is_package=name != MODULE)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: object) -> None:
        return None

    @staticmethod
    def exec_module(module: Any) -> None:
        if module.__name__ == MODULE:
            module.KilnEvalHelpers = KilnEvalHelpers


def install() -> None:
    """Make Kiln's import of the helpers work where kiln-ai is not installed."""
    if _MissingKiln not in sys.meta_path:
        sys.meta_path.append(_MissingKiln)
