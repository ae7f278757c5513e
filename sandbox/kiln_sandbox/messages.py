"""Read what a sandboxed process says. It may say anything, so each shape is checked or coerced."""

import base64
import json
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn, Protocol

from kiln_sandbox import failures, refusals, wire
from kiln_sandbox.inside.showing import MOST_FIGURES
from kiln_sandbox.link import ChannelBroken
from kiln_sandbox.outcome import Outcome
from kiln_sandbox.printed import OnPrint
from kiln_sandbox.process_source import ChildProcess
from kiln_sandbox.secrets import mask
from kiln_sandbox.surface import ToolCallError, ToolNotAllowed, ToolTimeout

Arguments = dict[str, Any]
_PNG = b"\x89PNG\r\n\x1a\n"
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
# How many items each kind of note may have, and the shape of one.
_NOTES: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "converted": (64, str),
    "imports": (5000, str),
    "setup": (1, lambda milliseconds: min(abs(int(milliseconds)), 10**9) / 1000),
    "figures": (MOST_FIGURES, base64.b64decode),
    "attempts": (
        64,
        lambda a: refusals.AccessAttempt(str(a[0]), str(a[1])[:4096], int(a[2]), bool(a[3])),
    ),
    "awaiting": (64, lambda frame: (str(frame[0]), int(frame[1]), str(frame[2]))),
}


class WithFiles(Arguments):
    """The arguments of a single call, and files by name that it finds in its folder.

    Large inputs go this way: the channel would copy them four times over.
    """

    def __init__(self, arguments: Arguments, files: dict[str, bytes]) -> None:
        super().__init__(arguments)
        self.files = files


class NestedCallHandler(Protocol):
    """The handler of calls through `kiln.tools`, which answers or raises one of its exceptions.

    If it also has an `on_print` that is not None, that is given what the code prints as it runs.
    """

    def call(self, name: str, arguments: Arguments, positional: bool) -> str | Future[str]:
        """Answer a call without blocking, since this thread also enforces the timeout."""

    def list_tools(self) -> list[dict[str, Any]] | Future[list[dict[str, Any]]]: ...


class NoTools:
    """The handler for code that may call no tools. It notes whether the code tried to."""

    def __init__(self, on_print: OnPrint | None = None) -> None:
        self.on_print, self.was_asked = on_print, False

    def call(self, name: str, arguments: Arguments, positional: bool) -> NoReturn:
        self.was_asked = True
        raise ToolNotAllowed(name, f"{name} cannot be called: this code may call no tools.")

    def list_tools(self) -> list[dict[str, Any]]:
        self.was_asked = True
        return []


def read_notes(text: str) -> dict[str, list[Any]]:
    try:
        notes = json.loads(text).items()
        return {key: list(map(_NOTES[key][1], items[: _NOTES[key][0]])) for key, items in notes}
    except _MALFORMED:
        raise ChannelBroken("junk") from None


def read_question(text: str) -> tuple[int, str, str, Arguments]:
    """Return a question's number, its topic, and a tool's name and arguments."""
    try:
        number, topic, name, arguments = json.loads(text)
        return int(number), str(topic), str(name), dict(arguments or {})
    except _MALFORMED:
        raise ChannelBroken("junk") from None


def read_ending(kind: int, text: str, notes: dict[str, Any], child: ChildProcess) -> Outcome:
    outcome = _read_ending(kind, text, notes, child)
    if notes:
        outcome.figures = tuple(each for each in notes.get("figures", ()) if each.startswith(_PNG))
        outcome.setup_seconds = sum(notes.get("setup", ()))
    return outcome


def _read_ending(kind: int, text: str, notes: dict[str, Any], child: ChildProcess) -> Outcome:
    attempts = notes.get("attempts", [])
    if kind != wire.FAILED:
        outcome = Outcome(text, is_json=kind == wire.JSON)
        if notes:
            outcome.converted = tuple(map(mask, notes.get("converted", ())))
            _note_refusals(outcome, refusals.explain(child.source, child.scratch, attempts)[1])
        return outcome
    try:
        report = json.loads(text)
        raised = refusals.FailureText(
            str(report.get("causes", ""))[:20_000],
            str(report.get("traceback", "")),
            report.get("line"),
            child.stderr.tail[-2000:].decode("latin-1"),
        )
        hints, refused = refusals.explain(child.source, child.scratch, attempts, raised)
        failure = failures.raised(report, tuple(map(str, hints)), child.source.setup.limits)
    except _MALFORMED:
        raise ChannelBroken("junk") from None
    return _note_refusals(Outcome(failure=failure), refused)


def _note_refusals(outcome: Outcome, refused: tuple[refusals.Refusal, ...]) -> Outcome:
    outcome.refusals = tuple(map(str, refused))
    outcome.remedies = tuple(each.remedy for each in refused if each.remedy)
    return outcome


def refusal(name: str, error: Exception) -> tuple[str, tuple[str | None, ...]]:
    """Return the exception to raise in the process, as its name and arguments."""
    if isinstance(error, ToolNotAllowed | ToolTimeout):
        kind = "ToolTimeout" if isinstance(error, ToolTimeout) else "ToolNotAllowed"
        return kind, (str(error.tool), mask(str(error.message)))
    if isinstance(error, ToolCallError):
        raw = None if error.raw is None else mask(str(error.raw))
        return "ToolCallError", (str(error.tool), mask(str(error.message)), raw)
    return "ToolCallError", (name, mask(f"{type(error).__name__}: {error}"))
