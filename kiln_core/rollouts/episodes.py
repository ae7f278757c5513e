"""One episode as one row: run it, try again if the fault is ours, and say whose fault it was."""

from __future__ import annotations

import asyncio
import ctypes
import itertools
import random
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from strands.models import Model

from kiln_core.base.background import BackgroundLoop
from kiln_core.base.errors import KilnError, NotTrusted
from kiln_core.base.masking import masked
from kiln_core.batch import Chunk, Pace, cores
from kiln_core.batch.run import Work
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.definitions import PACKED, OfferedTools
from kiln_core.rollouts.endpoint import OpenAIEndpoint
from kiln_core.rollouts.faults import Fault, fault_in, fault_of, is_passing, verifier_fault
from kiln_core.rollouts.gate import Gate, Ticket
from kiln_core.rollouts.plan import Attempt
from kiln_core.rollouts.replies import RefuseMalformed, as_written
from kiln_core.rollouts.resuming import used_by
from kiln_core.rollouts.untouched import CannotVerify, Untouched
from kiln_core.rows.results import ScoreColumn, ScoredRow
from kiln_core.store import Artifact, Verifier
from kiln_core.worlds.env import AgentWorldModelEnv, AnyTask
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.results import RolloutResult
from kiln_core.worlds.tasks import WorldTask
from kiln_sandbox import Cancel

REWARD = "reward"
FIRST_WAIT_SECONDS = 0.5
TRANSCRIPT_BYTES = 20_000
EPISODES_BETWEEN_TRIMS = 100
MakeModel = Callable[[WorldTask], Model]


@dataclass(frozen=True)
class Episodes:
    """The job. `config` is the environment's."""

    name: str
    model: MakeModel | OpenAIEndpoint
    config: dict[str, Any]
    keep_untouched: bool
    retries: int
    artifacts: Sequence[Artifact]
    variables: Sequence[str]
    settings: object
    waits: ClassVar = True
    pace: ClassVar = Pace(
        most_rows=1,
        together="world",
        shared_bytes=Attempt.seed_bytes,
        result_bytes=TRANSCRIPT_BYTES,
    )

    @property
    def scores(self) -> dict[str, ScoreColumn]:
        return {REWARD: ScoreColumn("pass_fail", self.name)}

    @contextmanager
    def open(self, runner: Engine) -> Iterator[Work]:
        """Every episode runs on one event loop, so that models can share their connections."""
        opened, model = AsyncExitStack(), self.model
        with closing(BackgroundLoop("kiln-rollouts")) as loop:
            if isinstance(model, OpenAIEndpoint):
                model = loop.wait(opened.enter_async_context(model.models()))
            player = _Player(self, runner, model)

            def work(chunk: Chunk, cancel: Cancel) -> Iterator[ScoredRow]:
                for number, attempt in chunk:
                    assert isinstance(attempt, Attempt)
                    if (row := loop.wait(player.play_until(cancel, number, attempt))) is None:
                        return
                    yield row

            try:
                yield work
            finally:
                loop.wait(opened.aclose())


class _LeftOut(Exception):
    """The task passes with nothing done."""


class _Env(AgentWorldModelEnv):
    """Keeps its one episode, which knows what its calls printed and what stopped it."""

    before_playing: Callable[[Episode, Verifier], Awaitable[None]]
    hooks: list[Any]
    played: Episode | None = None

    async def reset(self, task: AnyTask) -> None:
        await super().reset(task)
        assert self.episode is not None
        self.played = self.episode
        await self.before_playing(self.played, self.verifier_of(task, self.played.world))

    def get_hooks(self) -> list[Any]:
        return self.hooks

    async def _final_changes(self, episode: Episode) -> None:
        """A row has no place for them."""


class _Player:
    def __init__(self, job: Episodes, runner: Engine, make_model: MakeModel) -> None:
        self._job, self._runner, self._make_model = job, runner, make_model
        self._untouched = Untouched()
        self._gate = Gate(cores())
        self._played = itertools.count(1)

    async def play_until(self, cancel: Cancel, number: int, attempt: Attempt) -> ScoredRow | None:
        """None if it was stopped, which it has been, and cleaned up, by the time this returns."""
        playing = asyncio.ensure_future(self._play(number, attempt))
        stop = partial(asyncio.get_running_loop().call_soon_threadsafe, playing.cancel)
        cancel.attach(stop)
        try:
            return await playing
        except asyncio.CancelledError:
            return None
        finally:
            cancel.detach(stop)

    async def _play(self, number: int, attempt: Attempt) -> ScoredRow | None:
        usage: Counter[str] = Counter()
        for tries in range(1, self._job.retries + 2):
            if tries > 1:
                await asyncio.sleep(FIRST_WAIT_SECONDS * 2 ** (tries - 2) * random.uniform(0.5, 1))
            row = ScoredRow(number, dict(attempt), {})
            async with self._gate.passed(attempt["world"]) as ticket:
                fault = await self._try(attempt, row, ticket)
            usage.update(row.usage or {})  # What a failed try spent is spent.
            if not (fault and is_passing(fault)):
                break
        if next(self._played) % EPISODES_BETWEEN_TRIMS == 0:
            _give_memory_back()
        if fault and fault.error.kind == "cancelled":
            return None  # The runner was closed.
        notes = {"fault": fault and fault.culprit, "tries": tries}
        outputs = row.outputs or {}
        packed = {PACKED: outputs.pop(PACKED)} if PACKED in outputs else {}  # Masked already.
        row.outputs = masked(outputs | notes) | packed
        row.errors, row.usage = (fault.error,) if fault else (), dict(usage) or None
        return row

    async def _try(self, attempt: Attempt, row: ScoredRow, ticket: Ticket) -> Fault | None:
        if isinstance(task := attempt.task, str):
            return fault_of(KilnError(task))
        env = _Env(
            model_factory=partial(self._make_model, task), runner=self._runner, **self._job.config
        )

        offered, refused = OfferedTools(), RefuseMalformed()

        async def before_playing(episode: Episode, verifier: Verifier) -> None:
            untouched = await self._untouched.passes(attempt["version"], episode, verifier)
            row.outputs = {"passes_untouched": untouched}
            if untouched and not self._job.keep_untouched:
                raise _LeftOut

        env.before_playing, env.hooks = before_playing, [ticket, offered, refused]
        try:
            result = await env.rollout(task)
        except _LeftOut:
            return None
        except CannotVerify as error:
            return verifier_fault(error.verdict)
        except NotTrusted:
            raise
        except Exception as error:
            return fault_of(error)
        finally:
            episode, env.played = env.played, None  # A traceback can keep the env for long.
        assert episode is not None
        row.outputs = _outputs(result, refused.by_tool) | (row.outputs or {})
        row.usage, row.used = _usage(result.metrics), used_by(episode)
        row.printed = "".join(step.stdout for step in episode.steps)
        row.printed += "".join(verdict.stdout for verdict in episode.verdicts)
        row.warnings = tuple(v.warning for v in episode.verdicts if v.warning)
        if not (fault := fault_in(result, episode)) and result.reward_result:
            row.scores[REWARD] = result.reward_result.reward
            row.outputs[PACKED] = offered.packed
        return fault


def _give_memory_back() -> None:
    """Databases pass through many threads, and glibc keeps each thread's most for ever."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _outputs(result: RolloutResult, refused: Counter[str]) -> dict[str, Any]:
    by_tool = result.metrics["per_tool_metrics"] or {}
    errors = Counter({name: tool["errors"] for name, tool in by_tool.items()}) + refused
    info = result.reward_result.info if result.reward_result else {}
    return {
        "output": result.final_response or "",
        "trace": as_written(result.trace),
        "ended": str(result.termination_reason),
        "verdict": info.get("verification_result"),
        "tool_calls": result.metrics["tool_calls"],
        "tool_errors": dict(errors),
    }


def _usage(metrics: dict[str, Any]) -> dict[str, float] | None:
    counts = {
        name: metrics[name]["total"] for name in ("input_tokens", "output_tokens") if metrics[name]
    }
    total = sum(counts.values())
    return counts | {"total_tokens": total} if total else None
