"""Run a verifier on copies of the databases, so that it can change none of them."""

import contextlib
import json
import math
import os
import re
import reprlib
import sqlite3
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from kiln_core.guest.worlds import ALWAYS_OFFERED, SUFFIXES, comparing
from kiln_sandbox import loading

DEEPEST = 32
LAST_LINES = 3
_TAKES_ANY_NAME = 0x08  # inspect.CO_VARKEYWORDS, without the weight of inspect.


def verify(
    code: str,
    filename: str,
    first_line: int,
    compiled: CodeType | None,
    offered: dict[str, Any],
    pins: dict[str, Any],
    unsteady: dict[str, Any],
    clock_gap: float,
    explain: bool,
) -> dict[str, Any]:
    """Call the verifier. The caller has put initial.db, final.db and perhaps solution.db here."""
    names = filter(os.path.exists, ("initial.db", "final.db", "solution.db"))
    paths = {name.replace(".db", "_db_path"): os.path.abspath(name) for name in names}
    comparing.unsteady, comparing.clock_gap = unsteady, clock_gap
    try:
        if pins:
            _pin(**pins)
        source, given = loading.padded(code, first_line), {"sqlite3": sqlite3, "json": json}
        namespace = vars(loading.run_module(compiled, source, filename, "verifier", given))
        if "verify_task_completion" not in namespace:
            raise NameError("The code defines no function named verify_task_completion.")
        function = namespace["verify_task_completion"]
        ending = _Ending(filename, source)
        with ending.watched() if explain else contextlib.nullcontext():
            result = function(**_wanted(function, paths | offered))
            if hasattr(result, "__await__"):
                import asyncio

                result = asyncio.run(result)
        return {"result": _plain(result), "lines": ending.lines, "values": ending.values}
    finally:
        # The folder is used again, and a journal that was left would be played into the next copy.
        for path in paths.values():
            for suffix in SUFFIXES:
                with contextlib.suppress(OSError):
                    os.remove(path + suffix)


def _pin(clock: float | None, is_utc: bool, random_seed: int | None) -> None:
    from kiln_core.guest.worlds.pins import of_this_process

    pins = of_this_process()
    if is_utc:
        pins.use_utc()
    pins.set_clock(clock)
    if random_seed is not None:
        pins.seed(random_seed)


def _wanted(function: Any, offered: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that a function names. `**kwargs` gets those that are always offered."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    names: tuple[str, ...] = ALWAYS_OFFERED
    if code := getattr(function, "__code__", None):
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        names = named + names if code.co_flags & _TAKES_ANY_NAME else named
    return {name: value for name, value in offered.items() if name in names}


class _Ending:
    """The last lines that the verifier's function ran, and the values that they name."""

    def __init__(self, filename: str, source: str) -> None:
        self._filename, self._source = filename, source
        self._numbers: list[int] = []
        self.lines: list[tuple[int, str]] = []
        self.values: dict[str, str] = {}

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        place = frame.f_code.co_filename, frame.f_code.co_name
        return self._on_step if place == (self._filename, "verify_task_completion") else None

    def _on_step(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "line":
            earlier = [number for number in self._numbers if number != frame.f_lineno]
            self._numbers = [*earlier[1 - LAST_LINES :], frame.f_lineno]
        elif event == "return":
            source = loading.source_lines(self._source)
            self.lines = [(number, source[number - 1].strip()) for number in self._numbers]
            named = re.findall(r"\w+", " ".join(text for _, text in self.lines))
            known = {name: frame.f_locals[name] for name in named if name in frame.f_locals}
            brief = reprlib.Repr()
            brief.maxlist = brief.maxtuple = brief.maxdict = 12
            brief.maxstring, brief.maxlevel = 60, 2
            self.values = {
                name: brief.repr(each)
                for name, each in known.items()
                if not (callable(each) or isinstance(each, ModuleType) or name.endswith("_path"))
            }
        return self._on_step


def _plain(value: Any, depth: int = 0) -> Any:
    """Convert a verdict to JSON. What a verifier adds is only shown, so no value is an error."""
    if depth < DEEPEST and isinstance(value, dict):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < DEEPEST and isinstance(value, list | tuple | set | frozenset | sqlite3.Row):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    with contextlib.suppress(Exception):  # A Fraction, a Decimal or one of NumPy's numbers.
        if hasattr(value, "__round__") and math.isfinite(number := float(value)):
            return number
    return repr(value)
