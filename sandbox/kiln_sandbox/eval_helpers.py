"""`KilnEvalHelpers`, which scorers made in the Kiln app import, without kiln-ai."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

    Message = dict[str, Any]

MODULE = "kiln_ai.adapters.eval.eval_helpers"


def _arguments(given: Any) -> dict[str, Any]:
    import json

    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _from_assistant(trace: list[Message] | None) -> list[Message]:
    return [message for message in trace or () if message.get("role") == "assistant"]


def _named(calls: list[Message], name: str) -> list[Message]:
    return [call for call in calls if (call.get("name") or call.get("tool_name")) == name]


class KilnEvalHelpers:
    """Reads traces and makes scores. The `assert_` methods return a bool and never raise."""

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
        contents = (message.get("content") for message in _from_assistant(trace))
        return [content for content in contents if isinstance(content, str)]

    @staticmethod
    def get_tool_results(trace: list[Message] | None) -> list[Message]:
        return [
            message
            for message in trace or ()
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
    """The last finder asked, so an installed kiln-ai is always found first."""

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
