"""Why an episode has no reward. None of these is the agent's failure."""

import errno
import os
from dataclasses import dataclass
from traceback import format_exception

from kiln_core.base.errors import KilnError
from kiln_core.rows.results import RowError
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldFailed
from kiln_core.worlds.results import RolloutResult, TerminationReason
from kiln_core.worlds.verdict import Verdict
from kiln_sandbox import Failure
from kiln_sandbox.secrets import mask

CULPRITS = {
    "verifier": "the verifier is broken",
    "world": "the world failed",
    "data": "the task cannot be read",
    "model": "the model's service failed",
    "machinery": "the machinery failed",
}
_SERVICE_FAILED = {
    TerminationReason.TIMEOUT,
    TerminationReason.CONNECTION_ERROR,
    TerminationReason.AUTH_ERROR,
    TerminationReason.THROTTLED,
    TerminationReason.UNCLASSIFIED_ERROR,
}


@dataclass(frozen=True)
class Fault:
    culprit: str
    error: RowError


def is_passing(fault: Fault) -> bool:
    """Whether another try may go better. What looks like a crash may be a kill from outside."""
    return fault.error.kind in ("machinery", "crash") and fault.error.type != "auth_error"


def _with_advice(message: str) -> str:
    is_crowded = os.strerror(errno.EMFILE) in message
    return message + "\nUse fewer workers, or allow more files with `ulimit -n`." * is_crowded


def _sandboxed(culprit: str, summary: str, failure: Failure) -> Fault:
    message = _with_advice(f"{summary} {failure.message}")
    error = RowError("", failure.kind, failure.type, message, failure.traceback)
    return Fault("machinery" if failure.kind == "machinery" else culprit, error)


def fault_of(error: Exception) -> Fault:
    """For an episode that could not be played."""
    if isinstance(error, WorldFailed) and error.failure:
        return _sandboxed("world", error.summary, error.failure)
    name, message = type(error).__name__, _with_advice(mask(str(error)))
    if isinstance(error, KilnError):
        return Fault("data", RowError("", "input", name, message))
    traceback = mask("".join(format_exception(error)))
    return Fault("machinery", RowError("", "machinery", name, message, traceback))


def fault_in(result: RolloutResult, episode: Episode) -> Fault | None:
    """For one that was. Running out of turns, tokens or context is the agent's own doing."""
    if episode.failure:
        return _sandboxed("world", f"The world {episode.world.key} stopped.", episode.failure)
    if result.termination_reason in _SERVICE_FAILED:
        return Fault("model", RowError("", "machinery", "Unavailable", result.error or ""))
    if not episode.verdicts:
        cause = result.reward_result.info["error"] if result.reward_result else ""
        return Fault("world", RowError("", "exception", "WorldError", mask(cause)))
    return verifier_fault(episode.verdicts[-1])


def verifier_fault(verdict: Verdict) -> Fault | None:
    """A verifier that says nothing has not found the task done. Any other odd result is unclear."""
    if verdict.failure:
        summary = f"The verifier {verdict.verifier.key} failed."
        return _sandboxed("verifier", summary, verdict.failure)
    if verdict.warning and verdict.result is not None:
        return Fault("verifier", RowError("", "result", "BadResult", mask(verdict.warning)))
    return None
