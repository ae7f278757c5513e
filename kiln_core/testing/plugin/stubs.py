"""The `kiln_tools` fixture: Kiln's API, behind the checks that the sandbox makes."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from kiln_sandbox import surface

Arguments = dict[str, Any]
Reply = str | Callable[..., str] | BaseException


class Ask(Protocol):
    """A function that asks an artifact's FixtureHost, in this process or from the sandbox."""

    def __call__(
        self, topic: str, details: Arguments, stubs: Callable[[str, Arguments], Any] | None = None
    ) -> Any: ...


@dataclass
class RecordedToolCall:
    name: str
    arguments: Arguments = field(default_factory=dict)

    def __eq__(self, other: Any) -> bool:
        # A test written for Kiln may compare with Kiln's class of the same name.
        is_call = type(other).__name__ == "RecordedToolCall"
        return is_call and (self.name, self.arguments) == (other.name, other.arguments)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"


class FakeToolBridge:
    """The stubs behind `kiln.tools` and `kiln.async_tools`. `calls` lists refused calls too."""

    def __init__(self, ask: Ask | None = None) -> None:
        self.calls: list[RecordedToolCall] = []
        self.refusals: deque[str] = deque(maxlen=5)
        """Why the last few calls reached no stub. The artifact may have caught the exceptions."""
        self._ask = ask
        self._lock = threading.Lock()
        self._replies: dict[str, Reply] = {}
        self._declarations: dict[str, Arguments] = {}
        self._expected: list[RecordedToolCall] = []
        self._unused: list[tuple[RecordedToolCall, Reply]] = []

    def __repr__(self) -> str:
        return "kiln_tools"

    def set(
        self, name: str, reply: str | Callable[..., str], *, declaration: Arguments | None = None
    ) -> None:
        """Answer every call with this text, or with what this function of its arguments returns."""
        __tracebackhide__ = True
        if not isinstance(reply, str) and not callable(reply):
            raise TypeError(
                f"The reply of {name} must be a str or a callable that returns one, not "
                f"{type(reply).__name__}. Tools always return text: try json.dumps(...)."
            )
        self._register(name, reply, declaration)

    def set_error(
        self, name: str, exc: BaseException, *, declaration: Arguments | None = None
    ) -> None:
        """Raise this exception at every call."""
        __tracebackhide__ = True
        if not isinstance(exc, BaseException):
            raise TypeError(
                f"The error of {name} must be an exception instance, such as "
                f"tools.ToolCallError({name!r}, 'why'), not {exc!r}."
            )
        self._register(name, exc, declaration)

    def _register(self, name: str, reply: Reply, declaration: Arguments | None) -> None:
        self._replies[name] = reply
        self._declarations[name] = {**(declaration or {}), "name": name}

    def expect(self, name: str, arguments: Arguments, reply: Reply) -> None:
        """Answer one call that has exactly these arguments. An exception as `reply` is raised."""
        call = RecordedToolCall(name, _as_sent(arguments))
        self._expected.append(call)
        self._unused.append((call, reply))
        self._declarations.setdefault(name, {"name": name})

    def verify(self) -> None:
        """Fail unless each expected call was made, in any order, and any others were `set`."""
        __tracebackhide__ = True
        missing, problems = list(self._expected), []
        for call in self.calls:
            if (sent := RecordedToolCall(call.name, _as_sent(call.arguments))) in missing:
                missing.remove(sent)
            elif call.name not in self._replies:
                problems.append(f"not expected: {call}")
        if problems := problems + [f"never called: {call}" for call in missing]:
            raise AssertionError("\n".join(["The tool calls differ.", *problems]))

    def reset(self) -> None:
        for kept in (self.calls, self._replies, self._declarations, self._expected, self._unused):
            kept.clear()
        self.refusals.clear()

    def list_tools(self) -> list[Arguments]:
        return [dict(declaration) for declaration in self._declarations.values()]

    def call(self, name: str, args: tuple[Any, ...], kwargs: Arguments) -> str:
        __tracebackhide__ = True
        self.calls.append(RecordedToolCall(name, dict(kwargs)))
        return self._checked(name, args, kwargs)

    async def acall(self, name: str, args: tuple[Any, ...], kwargs: Arguments) -> str:
        import asyncio

        self.calls.append(RecordedToolCall(name, dict(kwargs)))  # In order, unlike the threads.
        return await asyncio.to_thread(self._checked, name, args, kwargs)

    def _checked(self, name: str, args: tuple[Any, ...], kwargs: Arguments) -> str:
        __tracebackhide__ = True
        if self._ask:
            arguments = json.loads(surface.check_json(name, kwargs))
            question = {"name": name, "arguments": arguments, "positional": bool(args)}
            if refusal := self._ask("check", question):
                raise self._refused(from_plain(refusal))
        if args and name in self._declarations:
            surface.refuse_positional(name)
        return self.answer(name, kwargs)

    def answer(self, name: str, arguments: Arguments) -> str:
        """Return the stub's reply to a call that has already been checked."""
        __tracebackhide__ = True
        reply = self._find(name, arguments)
        if isinstance(reply, BaseException):
            raise reply
        text = reply(**arguments) if callable(reply) else reply
        if not isinstance(text, str):
            problem = f"The stub of {name} must return a str, not {type(text).__name__}."
            raise self._refused(TypeError(problem))
        return text

    def _find(self, name: str, arguments: Arguments) -> Reply:
        __tracebackhide__ = True
        with self._lock:
            waiting = [entry for entry in self._unused if entry[0].name == name]
            sent = RecordedToolCall(name, _as_sent(arguments) if waiting else arguments)
            for entry in waiting:
                if entry[0] == sent:
                    self._unused.remove(entry)
                    return entry[1]
        if name in self._replies:
            return self._replies[name]
        if name in self._declarations:
            left = " or ".join(str(call) for call, _ in waiting) or "no more calls to it"
            problem = f"The test expects {left}, and this is {sent}."
        else:
            problem = (
                f"{name} is not registered with kiln_tools. Use kiln_tools.set({name!r}, ...)."
            )
        raise self._refused(surface.ToolNotAllowed(name, problem))

    def _refused(self, error: Exception) -> Exception:
        self.refusals.append(str(error))
        return error


def _as_sent(arguments: Arguments) -> Arguments:
    sent: Arguments = json.loads(json.dumps(arguments, default=repr))
    return sent


def to_plain(error: Any) -> list[Any]:
    """Turn one of the three tool exceptions into a list, which can cross to or from the sandbox."""
    name = next(name for name, kind in surface.EXCEPTIONS.items() if isinstance(error, kind))
    return [name, error.tool, error.message, *([error.raw] if name == "ToolCallError" else [])]


def from_plain(plain: list[Any]) -> Exception:
    return surface.EXCEPTIONS[plain[0]](*plain[1:])
