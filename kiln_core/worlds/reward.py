"""Compute the environment's built-in reward."""

from typing import Protocol

from kiln_core.base.errors import KilnError
from kiln_core.base.threads import in_thread
from kiln_core.store import Verifier, World
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.results import RewardResult, RolloutResult
from kiln_core.worlds.tasks import AnyTask, WorldTask
from kiln_core.worlds.verdict import names


class _Environment(Protocol):
    """The part of an AgentWorldModelEnv that its reward uses."""

    @property
    def episode(self) -> Episode | None: ...

    def verifier_of(self, task: AnyTask, world: World) -> Verifier: ...


class AgentWorldModelReward:
    """The reward is the number that the task's verifier gives, or 1.0 if it says "complete"."""

    def __init__(self, env: _Environment) -> None:
        self._env = env

    async def compute(self, task: AnyTask, result: RolloutResult) -> RewardResult:
        if (episode := self._env.episode) is None:
            raise WorldError("There is no episode to verify. Await env.reset(task) first.")
        verifier, answer = self._env.verifier_of(task, episode.world), result.final_response
        given = {"task": task.data if isinstance(task, WorldTask) else None}
        trace = result.trace if names(verifier, "trace") else None
        try:
            verdict = await in_thread(
                lambda cancel: episode.verify(verifier, answer, cancel, trace=trace, **given)
            )
        except KilnError as error:
            info = {"status": "error", "error": str(error), "error_type": type(error).__name__}
            return RewardResult(reward=0.0, info=info)
        return RewardResult(reward=verdict.reward, info=verdict.info())
