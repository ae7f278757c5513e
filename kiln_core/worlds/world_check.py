"""The world check: find bad training data before it is trained on."""

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted
from kiln_core.store import Verifier, World
from kiln_core.views.blocks import Block, Card, Fold, Note, Text
from kiln_core.views.view import View
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.episode_connection import GARBLED, WorldTool
from kiln_core.worlds.errors import WorldError, WorldFailed
from kiln_core.worlds.programs import read_tables
from kiln_core.worlds.shown import badge, brief
from kiln_core.worlds.sources import WorldSource
from kiln_sandbox import Cancel
from kiln_sandbox.sandbox import MOST_LOADED

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

IDLE_ANSWERS = ("", "Done.")
"""What an agent that did nothing might say."""
TRIES = 5
Samples = dict[str, dict[str, list[Any]]]


@dataclass(frozen=True)
class WorldFinding:
    """`kind` is one of: world_fails, passes_untouched, verifier_fails, hidden_endpoint,
    shadowed_endpoint, uncallable_endpoint, read_fails. `subject` names what is at fault.
    """

    kind: str
    subject: str
    message: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}"

    def blocks(self) -> Iterator[Block]:
        yield Note(str(self), "warning")
        if self.detail:
            label = "Its task" if self.kind == "passes_untouched" else "Details"
            yield Fold(label, (), self.detail, [Text("", self.detail, limit=8000)])


@dataclass(repr=False)
class WorldCheck(View):
    world: str
    findings: list[WorldFinding] = field(default_factory=list)
    tools: int = 0
    verifiers: int = 0
    reads: int = 0
    not_tried: list[str] = field(default_factory=list)
    """Read endpoints for which the seed suggested no arguments that they accept."""

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def summary(self) -> str:
        counts = {"tool": self.tools, "read endpoint": self.reads, "verifier": self.verifiers}
        checked = ", ".join(counted(number, noun) for noun, number in counts.items())
        skipped = f" Found no arguments for {', '.join(self.not_tried)}." if self.not_tried else ""
        return f"Checked {checked}.{skipped}"

    @property
    def label(self) -> str:
        return counted(len(self.findings), "finding") if self.findings else "nothing found"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"ok": self.ok}

    def blocks(self) -> Iterator[Block]:
        body = [block for finding in self.findings for block in finding.blocks()]
        yield Card(f"Check of {self.world}", [badge(self.label)], self.summary, body)


def check_world(
    runner: "Engine", world: World, verifiers: Iterable[Verifier] = (), cancel: Cancel | None = None
) -> WorldCheck:
    """Start the world, try its read endpoints, and run each verifier with nothing done."""
    check = WorldCheck(world.key)
    try:
        with Episode(runner, world, cancel=cancel) as untouched:
            check.tools = len(untouched.tools)
            check.findings += unreachable_endpoints(untouched)
        for verifier in verifiers:
            check.verifiers += 1
            check.findings += _check_verifier(untouched, verifier, cancel)
        samples = read_tables(
            runner, world, "samples", cancel, database=untouched.database(), most=TRIES
        )
        for tool in untouched.tools:
            if tool.method == "GET":
                _check_read(check, untouched, tool, samples, cancel)
    except WorldFailed as error:
        cause = f"{error.summary} {brief(str(error.failure or ''))}".strip()
        check.findings.append(WorldFinding("world_fails", world.key, cause, str(error)))
    except WorldError as error:
        check.findings.append(WorldFinding("world_fails", world.key, str(error)))
    if cancel and cancel.is_set():
        raise WorldError("The check was stopped.")
    return check


def check_all(
    runner: "Engine", source: WorldSource, only: Iterable[str] = ()
) -> Iterator[WorldCheck]:
    """Check these worlds or all of them, several at once, and yield the checks in order."""
    cancel = Cancel()

    def check(scenario: str) -> WorldCheck:
        try:
            world, verifiers = source.world(scenario), source.verifiers(scenario)
        except KilnError as error:
            return WorldCheck(scenario, [WorldFinding("world_fails", scenario, str(error))])
        return check_world(runner, world, verifiers, cancel)

    scenarios = [source.require(name) for name in only] or source.scenarios
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_LOADED // 2)) as threads:
        try:
            yield from threads.map(check, scenarios)
        finally:
            cancel.set()


def unreachable_endpoints(episode: Episode) -> list[WorldFinding]:
    result, outcome = episode.connection.request("kiln/unreachable", {}, episode.timeout)
    if outcome.failure:
        raise WorldFailed("Its routes could not be listed.", outcome.failure)
    try:
        return [WorldFinding(e["kind"], e["subject"], e["message"]) for e in result["endpoints"]]
    except (LookupError, TypeError):
        raise WorldFailed("Its routes could not be listed.", GARBLED) from None


def _check_verifier(
    episode: Episode, verifier: Verifier, cancel: Cancel | None
) -> list[WorldFinding]:
    passed = []
    for answer in IDLE_ANSWERS:
        verdict = episode.verify(verifier, answer, cancel)
        if verdict.failure:
            message = f"It fails on an untouched database. {brief(str(verdict.failure))}"
            return [
                WorldFinding("verifier_fails", verifier.key, message, verdict.failure.traceback)
            ]
        if verdict.warning:
            return [WorldFinding("verifier_fails", verifier.key, verdict.warning)]
        if verdict.complete:
            passed.append(f'the answer "{answer}"' if answer else "an empty answer")
    message = f"With {' or '.join(passed)}, it passes on an untouched database."
    return (
        [WorldFinding("passes_untouched", verifier.key, message, verifier.task)] if passed else []
    )


def _check_read(
    check: WorldCheck, untouched: Episode, tool: WorldTool, samples: Samples, cancel: Cancel | None
) -> None:
    """Try a read endpoint, and report it if it gives a server error for every value in the seed."""
    failed = []
    for arguments in _attempts(tool, samples):
        with Episode(untouched.runner, untouched.world, cancel=cancel) as episode:
            step = episode.try_call(tool.name, arguments, cancel)
        if not step.is_error:
            check.reads += 1
            return
        if step.failure or (step.status or 0) >= 500:
            failed.append(step)
        if episode.failure:
            break
    if not failed:
        check.not_tried.append(tool.name)
        return
    check.reads += 1
    step = failed[0]
    message = f"{step.spelled} fails on the seed. {brief(str(step.failure or step.output))}"
    detail = step.failure.traceback if step.failure else step.output
    check.findings.append(WorldFinding("read_fails", tool.name, message, detail))


def _attempts(tool: WorldTool, samples: Samples) -> Iterator[dict[str, Any]]:
    schema = tool.parameters_schema
    choices = {
        name: _candidates(name, schema["properties"][name], tool.path, samples)
        for name in schema.get("required", ())
    }
    if all(choices.values()):
        for turn in range(min(TRIES, max(map(len, choices.values()), default=1))):
            yield {name: values[turn % len(values)] for name, values in choices.items()}


def _candidates(name: str, schema: dict[str, Any], path: str, samples: Samples) -> list[Any]:
    """Return values from the table that the argument's name or its place in the path points to."""
    if "enum" in schema or schema.get("type") == "boolean":
        return list(schema.get("enum", [True, False]))
    stem, _, column = name.rpartition("_")
    segments = re.findall(r"[^/{}]+(?=/|$)", path.partition(f"{{{name}}}")[0].replace("-", "_"))
    places = [
        (table, wanted)
        for noun, wanted in [(stem, name), (stem, column), ("".join(segments[-1:]), name)]
        for table in samples
        if noun and _singular(table) == _singular(noun)
    ]
    places += [(table, name) for table in samples if name != "id"]
    places += [(t, column) for t in samples if stem and _singular(t).endswith(_singular(stem))]
    kind = int if schema.get("type") in ("integer", "number") else str
    for table, wanted in places:
        values = samples[table].get(wanted, [])
        if fitting := [kind(v) for v in values if kind is str or isinstance(v, int)]:
            return fitting
    return []


def _singular(noun: str) -> str:
    """Return a stem that a noun shares with its plural, which is not always a word."""
    return re.sub("(ies|ie|y|es|s|e)$", "", noun.lower()).rstrip("s")
