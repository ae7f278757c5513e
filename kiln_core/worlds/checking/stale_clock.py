"""Find a world whose clock has left its seed behind."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from kiln_core.authoring.parsing import CodeError, parse
from kiln_core.store import Artifact, Verifier, World
from kiln_core.store.world_tasks import asked_in, timestamp_of
from kiln_core.worlds.checking.findings import WorldFinding
from kiln_core.worlds.seed_dates import moment_of
from kiln_core.worlds.shown import brief
from kiln_sandbox.loading import source_lines

MOST_BEHIND = timedelta(days=30)
_READS_CLOCK = {"now", "utcnow", "today", "time", "current_date", "current_timestamp"}
_SQL_CLOCK = (
    r"((date|datetime|julianday|unixepoch|strftime)\(('[^']*',\s*)?'now'|current_(date|timestamp))"
)
_IN_SQL = re.compile(rf"(?i)'now',\s*'-|([<>]=?|between)\s*{_SQL_CLOCK}|{_SQL_CLOCK}\)?\s*[-<>]")
_IN_WORDS = re.compile(
    r"(?i)\b(today|tonight|tomorrow|yesterday|overdue|upcoming|\w+ ago|"
    r"(last|past|next|this|previous) (\w+ )?(hour|day|week|weekend|month|quarter|year)s?)\b"
)


def stale_clock(
    world: World, verifiers: Iterable[Verifier], seed: bytes, clock: float
) -> list[WorldFinding]:
    """Return a finding if the seed ends long before the clock, and something depends on that."""
    if not (proposed := moment_of(seed)):
        return []
    if (behind := timedelta(seconds=clock - timestamp_of(proposed))) <= MOST_BEHIND:
        return []
    if not (reasons := list(_dependence(world, list(verifiers)))):
        return []
    clock_name = f"Its clock, {world.now}," if world.now else "The real clock"
    day = datetime.fromisoformat(proposed).date()
    message = (
        f"{clock_name} is {behind.days:,} days past the seed, whose records end on {day}. "
        f"{reasons[0]} Give the world --now {proposed}."
    )
    return [WorldFinding("stale_clock", world.key, message, "\n".join(reasons[:20]))]


def _dependence(world: World, verifiers: list[Verifier]) -> Iterator[str]:
    for artifact in (world, *verifiers):
        lines = source_lines(artifact.code)
        for number in sorted(set(_comparing_lines(artifact, lines))):
            place = f"Line {number + artifact.origin.first_line - 1} of {artifact.key}"
            yield f"{place} measures from it: `{brief(lines[number - 1], 100)}`."
    for verifier in verifiers:
        for task in verifier.all_tasks:
            if found := _IN_WORDS.search(asked_in(task)):
                yield f'The task {verifier.name_of(task)} says "{found[0]}".'


def _comparing_lines(artifact: Artifact, lines: list[str]) -> Iterator[int]:
    """Yield the lines that compare with the clock or count back from it, not just store it."""
    yield from (number for number, line in enumerate(lines, 1) if _IN_SQL.search(line))
    with suppress(CodeError):
        nodes = list(ast.walk(parse(artifact.code)))
        readings = {
            target.id
            for node in nodes
            if isinstance(node, ast.Assign) and _reads_clock(node.value, set())
            for target in node.targets
            if isinstance(target, ast.Name)
        }
        for node in nodes:
            counts_back = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)
            if (counts_back or isinstance(node, ast.Compare)) and _reads_clock(node, readings):
                yield node.lineno  # type: ignore[attr-defined]


def _reads_clock(node: ast.AST, readings: set[str]) -> bool:
    """Return whether a value is a reading of the clock, and not just an object holding one."""
    match node:
        case ast.Name(name):
            return name in readings
        case ast.Call(ast.Attribute(ast.Name() | ast.Attribute(), name)) if name in _READS_CLOCK:
            return name != "time" or ast.unparse(node) == "time.time()"
        case ast.Call(ast.Attribute(inner)):
            return _reads_clock(inner, readings)
        case ast.BinOp(left, _, right):
            return _reads_clock(left, readings) or _reads_clock(right, readings)
        case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE(), *_], others):
            return any(_reads_clock(each, readings) for each in (left, *others))
    return False
