"""Check the settings of an agent's run in a world, which the environment and `rollout` share."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self, TypedDict

from kiln_core.store import Verifier
from kiln_core.store.world_tasks import checked_now
from kiln_core.worlds.errors import WorldError

SYSTEM_PROMPT = "You are an assistant with tools. Use them, step by step, to do what is asked."
MAX_TOOL_ITERS = 50


class AgentWorldModelConfig(TypedDict, total=False):
    envs_path: str | os.PathLike[str]
    """gen_envs.jsonl, in which an AgentWorldModelTask's scenario is found."""
    tool_call_timeout: float
    mcp_timeout: float
    """strands-env's name for `tool_call_timeout`."""
    verify_timeout: int
    system_prompt: str | None
    max_tool_iters: int | None
    max_tool_calls: int | None
    max_parallel_tool_calls: int | None
    max_messages: int | None
    verbose: bool
    reuse: bool
    """Whether a process serves one episode after another, with only the database put back."""
    now: str | None
    """The moment at which each episode starts, in place of its world's own."""
    random_seed: int | None
    """The seed of every episode's random numbers."""


@dataclass
class TurnLimits:
    """Bounds on an agent's loop. It stops only after a turn's results are in."""

    max_tool_iters: int | None = None
    max_tool_calls: int | None = None
    max_parallel_tool_calls: int | None = None
    max_messages: int | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        return cls(*map(config.get, LIMITS))

    def first_reached(self, turns: int, calls: int) -> str | None:
        """Name the ending, if any, that is due after so many turns with so many calls in all."""
        budgets = {
            "max_tool_iterations_reached": (turns, self.max_tool_iters),
            "max_tool_calls_reached": (calls, self.max_tool_calls),
            # As in Strands, the results of one turn's calls are one message.
            "max_messages_reached": (1 + 2 * turns, self.max_messages),
        }
        return next(
            (end for end, (n, most) in budgets.items() if most is not None and n >= most), None
        )

    def refusal_of(self, place: int) -> str | None:
        """Word the refusal of a turn's call at this place, counting from 0, if it is too many."""
        if (most := self.max_parallel_tool_calls) is not None and place >= most:
            return f"This call was not made: at most {most} may be made in one turn."
        return None


LIMITS = [each.name for each in fields(TurnLimits)]


def checked_pins(now: object, random_seed: object) -> tuple[str | None, int | None]:
    """Return an episode's moment, as ISO 8601 text in UTC, and its random seed."""
    if not isinstance(random_seed, Integral | None) or isinstance(random_seed, bool):
        raise WorldError(f"random_seed is a whole number, not {random_seed!r:.60}.")
    try:
        return checked_now(now), None if random_seed is None else int(random_seed)
    except ValueError as error:
        raise WorldError(f"now: {error}.") from None


def pins_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that pin an episode's clock and random numbers."""
    return {name: config.get(name) for name in ("now", "random_seed")}


def call_timeout(config: Mapping[str, Any]) -> float | None:
    """Return the time limit for a tool's call, if one was set under either name."""
    seconds: float | None = config.get("tool_call_timeout") or config.get("mcp_timeout")
    return seconds


def with_verify_timeout(verifier: Verifier, config: Mapping[str, Any]) -> Verifier:
    seconds = config.get("verify_timeout")
    return verifier.model_copy(update={"timeout_seconds": seconds}) if seconds else verifier


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse a setting that is unknown or out of range, and bound the number of turns."""
    refuse_unknown(settings)
    refuse_bad_numbers(settings)
    now, random_seed = checked_pins(**pins_in(settings))
    pins = {"now": now, "random_seed": random_seed}
    given = {name: pins.get(name, value) for name, value in settings.items()}
    return {"max_tool_iters": MAX_TOOL_ITERS, **given}


def refuse_bad_numbers(config: Mapping[str, Any]) -> None:
    checked_pins(**pins_in(config))
    for name, value in config.items():
        if value is None:
            continue
        if name in LIMITS and not (isinstance(value, Integral) and int(value) >= 0):
            raise WorldError(f"{name} is a whole number of 0 or more, or None, not {value!r}.")
        is_seconds = isinstance(value, Real) and 0 < float(value) < math.inf
        if name in ("tool_call_timeout", "mcp_timeout", "verify_timeout") and not is_seconds:
            raise WorldError(f"{name} is a number of seconds above 0, not {value!r}.")


def refuse_unknown(config: Mapping[str, Any]) -> None:
    known = AgentWorldModelConfig.__annotations__
    if unknown := [name for name in config if name not in known]:
        raise WorldError(f"There is no setting {unknown[0]}. There are: {', '.join(known)}.")
