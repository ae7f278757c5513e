"""The AgentWorldModel environment: reset, the agent's loop, the reward, and clean-up."""

import asyncio
import logging
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Unpack

from strands import Agent
from strands.agent.conversation_manager import ConversationManager
from strands.handlers.callback_handler import PrintingCallbackHandler
from strands.models import Model
from strands.tools.executors import SequentialToolExecutor

from kiln_core.base.threads import in_thread
from kiln_core.calls.engine import Engine
from kiln_core.runner import Runner
from kiln_core.store import Verifier, World
from kiln_core.worlds.agent import AgentWorldModelTool, CutOffReply, LoopLimits, ending, metrics_of
from kiln_core.worlds.changes import Changes
from kiln_core.worlds.datafile import ScenarioFile, data_file
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.folder import verifier_of, world_in
from kiln_core.worlds.results import RolloutResult, TerminationReason
from kiln_core.worlds.reward import AgentWorldModelReward
from kiln_core.worlds.settings import (
    LIMITS,
    SYSTEM_PROMPT,
    AgentWorldModelConfig,
    call_timeout,
    pins_in,
    refuse_bad_numbers,
    refuse_unknown,
    with_verify_timeout,
)
from kiln_core.worlds.shown import brief
from kiln_core.worlds.tasks import AnyTask, WorldTask
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Slot:
    """The episode of one `reset`."""

    env: "AgentWorldModelEnv"
    owner: asyncio.Task[Any] | None
    episode: Episode | None = None
    tools: list[AgentWorldModelTool] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    in_rollout: bool = False


_current: ContextVar[_Slot | None] = ContextVar("episode", default=None)


@cache
def shared_runner(trust: bool) -> Runner:
    """Share one runner, so that worlds stay warm in programs that make an env for each task."""
    return Runner(trust=trust)


class AgentWorldModelEnv:
    """An environment that runs a Strands agent in a world, with an episode for each asyncio task.

    `runner` gives the grants and limits. `trust` lets a file's code run without confinement.
    """

    def __init__(
        self,
        *,
        model_factory: Callable[[], Model],
        runner: Engine | None = None,
        trust: bool = False,
        http_client: object = None,  # Programs for strands-env may pass one. There is no HTTP.
        **config: Unpack[AgentWorldModelConfig],
    ) -> None:
        if "reward_fn" in config:
            raise WorldError("There is no reward_fn: the reward is that of the task's verifier.")
        self.config: dict[str, Any] = dict(config)
        if type(self) is AgentWorldModelEnv:  # A subclass may have settings of its own.
            refuse_unknown(self.config)
        refuse_bad_numbers(self.config)
        if not callable(model_factory):
            raise WorldError("model_factory is a function that makes a model: `lambda: model`.")
        self.model_factory = model_factory
        self.runner = runner or shared_runner(trust)
        self.envs_path = Path(config["envs_path"]) if config.get("envs_path") else None
        self.tool_call_timeout = call_timeout(config) or 60
        self.system_prompt = config.get("system_prompt") or SYSTEM_PROMPT
        self.max_tool_iters = config.get("max_tool_iters")
        self.max_tool_calls = config.get("max_tool_calls")
        self.max_parallel_tool_calls = config.get("max_parallel_tool_calls")
        self.max_messages = config.get("max_messages")
        self.verbose = config.get("verbose", False)
        self.reward_fn = AgentWorldModelReward(weakref.proxy(self))
        self._by_hand: list[_Slot] = []

    def _own_slot(self) -> _Slot | None:
        slot = _current.get()
        return slot if slot and slot.env is self and (slot.episode or slot.in_rollout) else None

    def _slot(self) -> _Slot | None:
        # A `reset` may have been awaited in another task, as wait_for and notebooks do.
        return self._own_slot() or (self._by_hand[-1] if self._by_hand else None)

    @property
    def episode(self) -> Episode | None:
        """The running episode, or None outside one."""
        slot = self._slot()
        return slot.episode if slot else None

    @property
    def work_db_path(self) -> Path | None:
        return self.episode.connection.path if self.episode else None

    @property
    def temp_dir(self) -> Path | None:
        return self.work_db_path and self.work_db_path.parent

    def get_tools(self) -> list[Any]:
        slot = self._slot()
        return list(slot.tools) if slot else []

    def get_hooks(self) -> list[Any]:
        """Return more hooks for the agent. A subclass may give some."""
        return []

    def get_conversation_manager(self) -> ConversationManager | None:
        """Return a subclass's manager. Without one, no message is ever dropped."""
        return None

    def compute_metrics(self, agent: Agent, loop_limiter: LoopLimits) -> dict[str, Any]:
        return metrics_of(agent, loop_limiter)

    def world_of(self, task: AnyTask) -> World:
        if isinstance(task, WorldTask):
            return task.world
        if self.envs_path is None:
            raise WorldError(f"To find the scenario {task.scenario!r}, give envs_path.")
        envs = data_file(self.envs_path, "full_code")
        _tell_of_bad_lines(envs)
        return world_in(envs, task.scenario, seed_path=Path(task.initial_db_path))

    def verifier_of(self, task: AnyTask, world: World) -> Verifier:
        if isinstance(task, WorldTask):
            verifier = task.verifier
        else:
            verifier = verifier_of(world, task.task_idx, task.verify_code, "")
        return with_verify_timeout(verifier, self.config)

    async def reset(self, task: AnyTask) -> None:
        """Start the task's world on a fresh clone of its database, and discover its tools."""
        slot, owner = self._own_slot(), asyncio.current_task()
        if slot and (slot.in_rollout or slot.owner is owner):
            await self._close([slot])
        if not (slot and slot.in_rollout):
            self._by_hand.append(slot := _Slot(self, owner))
            _current.set(slot)

        def start(cancel: Cancel) -> Episode:
            world, timeout = self.world_of(task), self.tool_call_timeout
            if isinstance(task, WorldTask) and not call_timeout(self.config):
                timeout = world.timeout_seconds
            reuse = bool(self.config.get("reuse"))
            options = {"timeout": timeout, "reuse": reuse, "cancel": cancel, **pins_in(self.config)}
            own = task if isinstance(task, WorldTask) else None
            slot.episode = Episode(self.runner, world, task=own, **options)
            return slot.episode

        try:
            episode = await in_thread(start)
        except BaseException:
            await self._close([slot])
            raise
        slot.tools = [AgentWorldModelTool(episode, tool, slot.failures) for tool in episode.tools]

    async def cleanup(self) -> None:
        """End this task's episode; failing that, those left by tasks that have ended."""
        if own := self._own_slot():
            await self._close([own])
            return
        here = asyncio.current_task()
        had_one = (last := _current.get()) is not None and last.env is self
        await self._close(
            [
                slot
                for slot in self._by_hand
                if not had_one or slot.owner in (None, here) or (slot.owner and slot.owner.done())
            ]
        )

    async def _close(self, slots: list[_Slot]) -> None:
        episodes = [slot.episode for slot in slots if slot.episode]
        for slot in slots:
            for tool in slot.tools:
                tool.forget_episode()
            slot.episode, slot.tools = None, []
            if slot in self._by_hand:
                self._by_hand.remove(slot)

        def close(cancel: Cancel) -> None:
            for episode in episodes:
                episode.close()

        if episodes:
            await in_thread(close)

    async def rollout(self, task: AnyTask) -> RolloutResult:
        """Play one episode. It raises only if there is no model, or the world does not start."""
        slot = _Slot(self, asyncio.current_task(), in_rollout=True)
        token = _current.set(slot)
        try:
            await self.reset(task)
            result = await self._rollout(task)
            if episode := slot.episode:
                result.scenario, result.tool_failures = task.scenario, slot.failures
                result.world_failure = episode.failure
                result.changes = await self._final_changes(episode)
            started = time.perf_counter()
            result.reward_result = await self.reward_fn.compute(task, result)
            result.metrics["reward_latency_s"] = round(time.perf_counter() - started, 4)
            return result
        finally:
            try:
                await self.cleanup()
            finally:
                if slot.episode:  # A subclass's clean-up failed, or left it out.
                    slot.episode.close()
                if _current.get() is slot:
                    _current.reset(token)

    async def _final_changes(self, episode: Episode) -> Changes | None:
        # The world may exit while it is verified, unless someone else's code could still call it.
        is_ours = type(self.reward_fn) is AgentWorldModelReward

        def find(cancel: Cancel) -> Changes:
            if is_ours and type(self).cleanup is AgentWorldModelEnv.cleanup:
                episode.connection.begin_closing()
            return episode.changes()

        return await in_thread(find)

    async def _rollout(self, task: AnyTask) -> RolloutResult:
        limits = LoopLimits(*(getattr(self, name) for name in LIMITS))
        history: list[Any] = task.conversation_history
        system_prompt = self.system_prompt
        if isinstance(task, WorldTask) and system_prompt is SYSTEM_PROMPT:
            system_prompt = task.system_prompt or SYSTEM_PROMPT
        cut_off = CutOffReply(PrintingCallbackHandler() if self.verbose else None)
        agent = Agent(
            model=checked_model(self.model_factory()),
            messages=list(history),
            tools=self.get_tools(),
            system_prompt=system_prompt,
            hooks=[limits, cut_off, *self.get_hooks()],
            conversation_manager=self.get_conversation_manager(),
            context_manager=False,
            callback_handler=cut_off,
            trace_attributes=task.trace_attributes,
            # In the order asked for, so that the same turn always leaves the same database.
            tool_executor=SequentialToolExecutor(),
        )
        prompt = task.message if isinstance(task.message, str) else task.message["content"]
        try:
            await agent.invoke_async(prompt)
            reason, cause = limits.reached or TerminationReason.TASK_COMPLETE, None
        except Exception as error:
            reason, cause = ending(error)
        if cut_off.content is not None:
            agent.messages[-1]["content"] = cut_off.content
        if cause:
            logger.warning("A rollout in %s ended by %s. %s", task.scenario, reason, mask(cause))
        return RolloutResult(
            messages=[dict(message) for message in agent.messages[len(history) :]],
            rollout=getattr(agent.model, "rollout", None),
            metrics=self.compute_metrics(agent, limits),
            termination_reason=reason,
            error=cause and mask(cause),
            system_prompt=system_prompt,
            conversation_history=history,
        )


def checked_model(model: Any) -> Any:
    """Refuse a name or None, for which Strands would call Bedrock with any credentials found."""
    if not (isinstance(model, Model) or hasattr(model, "default_model")):  # A router has that.
        raise WorldError(
            f"A rollout needs a Strands model, not {brief(repr(model), 60)}. Give one such as "
            "ScriptedModel([...]) or strands.models.openai.OpenAIModel(model_id=...)."
        )
    return model


def _tell_of_bad_lines(envs: ScenarioFile) -> None:
    if envs.problems and not envs.has_warned:
        envs.has_warned = True
        logger.warning("Lines that were passed over: %s", " ".join(envs.problems[:10]))
