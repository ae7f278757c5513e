"""Join an episode to a Strands agent: give it tools, limit its loop, and say how that ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from strands import Agent
from strands.handlers.callback_handler import PrintingCallbackHandler
from strands.hooks import AfterModelCallEvent, BeforeToolCallEvent, HookRegistry, MessageAddedEvent
from strands.types.tools import AgentTool, ToolGenerator, ToolResultContent, ToolSpec, ToolUse

from kiln_core.base.model_problems import ModelProblem, causes_of, names_of, problem_of_exception
from kiln_core.base.threads import in_thread
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.episode_connection import CLOSED, WorldTool
from kiln_core.worlds.results import TerminationReason
from kiln_core.worlds.settings import TurnLimits
from kiln_core.worlds.steps import Step

_BY_PROBLEM = {
    ModelProblem.CUT_OFF: TerminationReason.MAX_TOKENS_REACHED,
    ModelProblem.TOO_LONG: TerminationReason.CONTEXT_WINDOW_OVERFLOW,
    ModelProblem.BUSY: TerminationReason.THROTTLED,
    ModelProblem.NOT_SET_UP: TerminationReason.AUTH_ERROR,
}
# strands-env tells these apart too, by the names of the exceptions. The first that fits counts.
_BY_NAME = {
    "recursion": TerminationReason.RECURSION_DEPTH_EXCEEDED,
    "timeout": TerminationReason.TIMEOUT,
    "connect": TerminationReason.CONNECTION_ERROR,
}


class AgentWorldModelTool(AgentTool):
    """One endpoint of one episode."""

    def __init__(self, episode: Episode, tool: WorldTool, failures: dict[str, str]) -> None:
        super().__init__()
        self._episode: Episode | None = episode
        self.tool, self._failures = tool, failures

    def forget_episode(self) -> None:
        """Let go of the episode, which holds a database: a traceback can keep this tool."""
        self._episode = None

    @property
    def tool_name(self) -> str:
        return self.tool.name

    @property
    def tool_spec(self) -> ToolSpec:
        tool, schema = self.tool, {"json": self.tool.parameters_schema}
        return ToolSpec(name=tool.name, description=tool.description, inputSchema=schema)

    @property
    def tool_type(self) -> str:
        return "python"

    async def _call(self, name: str, arguments: dict[str, Any]) -> Step:
        if (episode := self._episode) is None:
            return Step(name, arguments, f"Tool call failed: {CLOSED.traceback}", is_error=True)
        return await in_thread(partial(episode.try_call, name, arguments))

    async def call_tool(
        self, name: str, args: dict[str, Any]
    ) -> tuple[list[ToolResultContent], str]:
        """Return the content of a call's result, and "success" or "error"."""
        return _content(await self._call(name, args))

    async def stream(
        self, tool_use: ToolUse, invocation_state: dict[str, Any], **kwargs: Any
    ) -> ToolGenerator:
        step = await self._call(self.tool_name, tool_use["input"])
        if step.failure and step.status:
            self._failures[tool_use["toolUseId"]] = step.failure.traceback
        content, status = _content(step)
        yield {"toolUseId": tool_use["toolUseId"], "status": status, "content": content}


def _content(step: Step) -> tuple[list[ToolResultContent], str]:
    return [{"text": step.output}], "error" if step.is_error else "success"


@dataclass
class LoopLimits(TurnLimits):
    """A hook that counts an agent's turns, and stops it once a turn's results are in."""

    message_count: int = 0
    tool_iter_count: int = 0
    tool_call_count: int = 0
    cancelled_tool_call_count: int = 0
    reached: TerminationReason | None = None
    _calls_this_turn: int = 0

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(MessageAddedEvent, self._count)
        registry.add_callback(BeforeToolCallEvent, self._admit)

    def _count(self, event: MessageAddedEvent) -> None:
        self.message_count += 1
        if calls := sum("toolUse" in block for block in event.message["content"]):
            self.tool_iter_count += 1
            self.tool_call_count += calls
            self._calls_this_turn = 0
            if reached := self.first_reached(self.tool_iter_count, self.tool_call_count):
                self.reached = TerminationReason(reached)
                event.agent.cancel(after_current_tools=True)

    def _admit(self, event: BeforeToolCallEvent) -> None:
        if refusal := self.refusal_of(self._calls_this_turn):
            self.cancelled_tool_call_count += 1
            event.cancel_tool = refusal
        self._calls_this_turn += 1


@dataclass
class CutOffReply:
    """A hook and callback handler that keeps a reply which was cut off at `max_tokens`.

    Strands puts a sentence of its own in place of each tool call in such a reply.
    """

    printer: PrintingCallbackHandler | None
    content: list[Any] | None = None
    _arguments: dict[str, str] = field(default_factory=dict)

    def __call__(self, **event: Any) -> None:
        match event:
            case {"current_tool_use": {"toolUseId": id, "input": str(so_far)}}:
                self._arguments[id] = so_far
        if self.printer:
            self.printer(**event)

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(AfterModelCallEvent, self._keep)

    def _keep(self, event: AfterModelCallEvent) -> None:
        if event.stop_response and event.stop_response.stop_reason == "max_tokens":
            self.content = list(map(self._as_written, event.stop_response.message["content"]))

    def _as_written(self, block: Any) -> Any:
        if (use := block.get("toolUse")) and not use["input"]:  # Strands could not parse it.
            return {"toolUse": use | {"input": self._arguments.get(use["toolUseId"], "")}}
        return block


def ending(error: Exception) -> tuple[TerminationReason, str]:
    """Say why an error ended the loop, in strands-env's terms and as text."""
    first = next((e for e in causes_of(error) if type(e).__name__ != "EventLoopException"), error)
    names = names_of(first).lower()
    by_name = (reason for word, reason in _BY_NAME.items() if word in names)
    reason = next(by_name, None) or _BY_PROBLEM.get(problem_of_exception(first))
    if reason is TerminationReason.AUTH_ERROR and getattr(first, "status_code", 401) not in (
        401,
        403,
    ):
        reason = None
    return reason or TerminationReason.UNCLASSIFIED_ERROR, f"{type(first).__name__}: {first}"


def metrics_of(agent: Agent, limits: LoopLimits) -> dict[str, Any]:
    loop = agent.event_loop_metrics
    usages: list[Any] = [cycle.usage for each in loop.agent_invocations for cycle in each.cycles]
    read, written, cached = (
        [usage.get(name, 0) for usage in usages]
        for name in ("inputTokens", "outputTokens", "cacheReadInputTokens")
    )
    unparsed = getattr(agent.model, "tool_parse_errors", None) or {}
    by_tool = {
        name: {
            "is_known": name in agent.tool_registry.registry,
            "calls": tool.call_count,
            "successes": tool.success_count,
            "errors": tool.error_count,
            "parse_errors": unparsed.get(name, 0),
            "latency_s": round(tool.total_time, 4),
        }
        for name, tool in loop.tool_metrics.items()
    }
    return {
        "message_count": limits.message_count,
        "model_calls": loop.cycle_count,
        "model_latency_s": _spread(loop.cycle_durations, 4),
        "input_tokens": _spread(read),
        "output_tokens": _spread(written),
        "cache_read_input_tokens": _spread(cached) if any(cached) else None,
        "cache_hit_rate": round(sum(cached) / sum(read), 4) if any(read) else None,
        "tool_iters": limits.tool_iter_count,
        "tool_calls": limits.tool_call_count,
        "cancelled_tool_calls": limits.cancelled_tool_call_count,
        "per_tool_metrics": by_tool or None,
    }


def _spread(values: Sequence[float], digits: int = 1) -> dict[str, float] | None:
    if not values:
        return None
    total = sum(values)
    figures = {"total": total, "max": max(values), "mean": total / len(values), "min": min(values)}
    return {name: round(figure, digits) for name, figure in figures.items()}
