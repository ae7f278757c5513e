"""Describe an exception as its author would see it, without our frames."""

from __future__ import annotations

import os
import sys
import traceback

from kiln_sandbox import loading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LONGEST_MESSAGE = 10_000
LONGEST_TRACEBACK = 60_000
_OURS = (os.path.dirname(loading.__file__), "<frozen importlib")


def _shortened(text: str, most: int) -> str:
    # Cut between words, so that no half of a secret is left to slip past the mask.
    if len(text) <= most:
        return text
    start, end = text[: most // 2].rpartition(" ")[0], text[-most // 2 :].partition(" ")[2]
    return f"{start} [... {len(text) - len(start) - len(end):,} characters left out ...] {end}"


def _chain(first: traceback.TracebackException) -> list[traceback.TracebackException]:
    chain = [first]
    for link in chain:
        chain += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return chain


def _by_own_names(text: str) -> str:
    """Call carried files what the author calls them, and not by where their copies lie."""
    return text.replace(loading.CARRIED[0] + os.sep, "") if loading.CARRIED else text


def _argument_problem(error: Any, summary: traceback.TracebackException, arguments: object) -> str:
    """Word pydantic's refusal of a tool's arguments, which comes before any line of `run`."""
    if type(error) is not getattr(sys.modules.get("pydantic_core"), "ValidationError", None):
        return ""
    if error.title != "run" or any(frame.filename in loading.SOURCES for frame in summary.stack):
        return ""
    problems = dict.fromkeys(_worded(each, arguments) for each in error.errors()[:5])
    return _shortened("; ".join(problems), LONGEST_MESSAGE)


def _worded(problem: dict[str, Any], value: Any) -> str:
    """Word one of pydantic's errors as the schema's are worded, as in `seats[0].row: ...`."""
    place = ""
    # Pydantic's path also names the choices of a union, which are no part of the arguments.
    for step in problem["loc"]:
        if isinstance(value, list) and step in range(len(value)):
            place, value = f"{place}[{step}]", value[step]
        elif isinstance(value, dict) and step in value:
            place, value = f"{place}.{step}", value[step]
    place = place.removeprefix(".") or str(problem["loc"][0])
    if problem["type"] == "missing":
        return f'{place}: "{problem["loc"][-1]}" is required'
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    return f"{place}: {message} (got {_shortened(repr(problem['input']), 100)})"


def describe(error: BaseException, arguments: object = None) -> dict[str, Any]:
    """Return the fields of a failure. `arguments` are those of the call that raised the error."""
    loading.offer_sources()
    summary = traceback.TracebackException.from_exception(error)
    chain = _chain(summary)
    for link in chain:
        frames = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        authored = [i for i, frame in enumerate(frames) if frame.filename in loading.SOURCES]
        link.stack[:] = frames[authored[0] :] if authored else frames
    if problem := _argument_problem(error, summary, arguments):
        return {"kind": "arguments", "type": "BadArguments", "message": problem}
    lines = [frame.lineno for frame in summary.stack if frame.filename in loading.SOURCES]
    if isinstance(error, SyntaxError) and error.filename in loading.SOURCES:
        if not lines:
            summary.stack.clear()  # They only show who tried to compile it.
        lines.append(error.lineno)
    causes = "".join(text for link in chain for text in link.format_exception_only())
    whole = "".join(summary.format()).rstrip()
    summary.stack[:] = [frame for frame in summary.stack if frame.filename in loading.SOURCES]
    return {
        "kind": "exception",
        "type": type(error).__name__,
        "message": _shortened(_by_own_names(str(summary)), LONGEST_MESSAGE),
        "traceback": _shortened(_by_own_names(whole), LONGEST_TRACEBACK),
        "brief": _shortened("".join(summary.format(chain=False)).rstrip(), LONGEST_TRACEBACK),
        "line": lines[-1] if lines else None,
        "causes": _shortened(_by_own_names(causes), LONGEST_MESSAGE),
    }
