"""Find endpoints that no agent can reach, and those that fail on the seed."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from kiln_core.store.world_tasks import Call
from kiln_core.worlds.checking.findings import Proof, WorldFinding
from kiln_core.worlds.checking.guessing import GUESS, Guesser, Samples
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.episode_connection import GARBLED, WorldTool
from kiln_core.worlds.errors import WorldFailed
from kiln_core.worlds.shown import brief
from kiln_core.worlds.steps import Step
from kiln_sandbox import Cancel

_OUR_VALUES = re.compile(r"(UNIQUE|CHECK|FOREIGN KEY) constraint failed")
_WHATEVER_THE_VALUE = re.compile(
    r"(Type|Name|Attribute|Operational|Programming|DetachedInstance|Validation)Error|NOT NULL"
)


def unreachable_endpoints(episode: Episode) -> list[WorldFinding]:
    """Ask a running world which of its endpoints are hidden, shadowed or cannot be called."""
    result, outcome = episode.connection.request("kiln/unreachable", {}, episode.timeout)
    if outcome.failure:
        raise WorldFailed("Its routes could not be listed.", outcome.failure)
    try:
        return [WorldFinding(e["kind"], e["subject"], e["message"]) for e in result["endpoints"]]
    except (LookupError, TypeError):
        raise WorldFailed("Its routes could not be listed.", GARBLED) from None


@dataclass
class EndpointTrial:
    """What came of trying one endpoint."""

    has_worked: bool = False
    finding: WorldFinding | None = None
    writes: list[Call] = field(default_factory=list)
    """The calls that changed the database."""


def try_endpoint(
    start: Episode, tool: WorldTool, samples: Samples, cancel: Cancel | None
) -> EndpointTrial:
    """Call an endpoint on the seed, and a write both with and without optional arguments."""
    trial, guesser = EndpointTrial(), Guesser(tool, samples)
    if tool.method == "GET":
        _try_each(trial, start, tool, guesser.for_reading(), cancel)
    else:
        least, most = guesser.for_writing(False), guesser.for_writing(True)
        for attempts in (most, least) if most != least else (most,):
            if not trial.finding:
                _try_each(trial, start, tool, attempts, cancel)
    return trial


def _try_each(
    trial: EndpointTrial,
    start: Episode,
    tool: WorldTool,
    attempts: Iterable[dict[str, Any]],
    cancel: Cancel | None,
) -> None:
    """Note a fault only if no attempt succeeds, since one row may simply not fit."""
    failed, is_read = [], tool.method == "GET"
    for arguments in attempts:
        with start.again(start.random_seed, cancel=cancel) as episode:
            step = episode.try_call(tool.name, arguments, cancel)
        if not step.is_error:
            trial.has_worked = True
            if not is_read and episode.database() != start.database():
                trial.writes.append((tool.name, arguments))
            return
        if (step.failure or (step.status or 0) >= 500) and (is_read or not _is_our_doing(step)):
            failed.append(step)
        if episode.failure:
            break
    if failed:
        step = failed[0]
        message = f"{step.spelled} fails on the seed. {brief(str(step.failure or step.output))}"
        detail = step.failure.traceback if step.failure else step.output
        proof = Proof(start.world.key, start.now, start.random_seed, [(tool.name, step.arguments)])
        kind = "read_fails" if is_read else "write_fails"
        trial.finding = WorldFinding(kind, tool.name, message, detail, proof)


def _is_our_doing(step: Step) -> bool:
    """Return whether a write may have failed only because we made up a value that does not fit."""
    cause = str(step.failure or step.output)
    was_guessed = json.dumps(GUESS) in json.dumps(step.arguments)
    return bool(
        _OUR_VALUES.search(cause) or (was_guessed and not _WHATEVER_THE_VALUE.search(cause))
    )
