"""What joins an episode to a Strands agent: its tools, the loop's limits, and how it ended."""

import logging
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from strands import Agent
from strands.hooks import BeforeToolCallEvent, HookRegistry, MessageAddedEvent
from strands.types.exceptions import ContextWindowOverflowException, MaxTokensReachedException
from strands.types.tools import AgentTool, ToolGenerator, ToolResultContent, ToolSpec, ToolUse

from kiln_core.base.threads import in_thread
from kiln_core.worlds.connection import CLOSED, WorldTool
from kiln_core.worlds.episode import Episode, Step
from kiln_core.worlds.results import TerminationReason

_BY_TYPE = {
    MaxTokensReachedException: TerminationReason.MAX_TOKENS_REACHED,
    ContextWindowOverflowException: TerminationReason.CONTEXT_WINDOW_OVERFLOW,
    RecursionError: TerminationReason.RECURSION_DEPTH_EXCEEDED,
}
# Providers share no exception classes, so theirs go by name. The first that fits counts.
_BY_NAME = {
    TerminationReason.TIMEOUT: "timeout",
    TerminationReason.CONNECTION_ERROR: "connection disconnected connecterror",
    TerminationReason.AUTH_ERROR: "authentication unauthoriz permissiondenied accessdenied "
    "credential expiredtoken unrecognizedclient",
    TerminationReason.THROTTLED: "throttl ratelimit toomanyrequests",
}


class AgentWorldModelTool(AgentTool):
    """One endpoint of one episode."""

    def __init__(self, episode: Episode, tool: WorldTool, failures: dict[str, str]) -> None:
        super().__init__()
        self._episode: Episode | None = episode
        self.tool, self._failures = tool, failures

    def forget_episode(self) -> None:
        """An episode holds a whole database, and a traceback can keep its agent for long."""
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
        """The content of the result, and "success" or "error"."""
        return _content(await self._call(name, args))

    async def stream(
        self, tool_use: ToolUse, invocation_state: dict[str, Any], **kwargs: Any
    ) -> ToolGenerator:
        step = await self._call(self.tool_name, tool_use["input"])
        if step.failure and step.status:
            self._failures[tool_use["toolUseId"]] = step.failure.traceback
        content, status = _content(step)
        yield {"toolUseId": tool_use["toolUseId"], "status": status, "content": content}


class Conversation(list[Any]):
    """Strands deep-copies all of it twice in each turn. Pickle does that in C."""

    def __deepcopy__(self, memo: object) -> "Conversation":
        return Conversation(pickle.loads(pickle.dumps(list(self))))


class _Spec(dict[str, Any]):
    """An episode's own copy of a spec, which its turns can share."""

    def __deepcopy__(self, memo: object) -> Any:
        return {**self, "inputSchema": dict(self["inputSchema"])}


_normalized: WeakKeyDictionary[WorldTool, bytes] = WeakKeyDictionary()


@contextmanager
def specs_remembered(agent: Agent) -> Iterator[None]:
    """Strands normalizes and deep-copies every spec for each turn. A world's never change."""
    registry = agent.tool_registry
    normalize = registry.get_all_tools_config
    known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def remembered() -> dict[str, Any]:
        tools: tuple[Any, ...] = (*registry.registry.values(), *registry.dynamic_tools.values())
        if tools not in known:
            if any(type(each) is not AgentWorldModelTool for each in tools):
                return normalize()
            if any(each.tool not in _normalized for each in tools):
                valid = normalize()
                _normalized.update({t.tool: pickle.dumps(valid.get(t.tool_name)) for t in tools})
            specs = (pickle.loads(_normalized[each.tool]) for each in tools)
            known[tools] = {spec["name"]: _Spec(spec) for spec in specs if spec}
        return dict(known[tools])

    registry.get_all_tools_config = remembered  # type: ignore[method-assign]
    try:
        yield
    finally:
        del registry.get_all_tools_config  # It makes a cycle.


def _content(step: Step) -> tuple[list[ToolResultContent], str]:
    return [{"text": step.output}], "error" if step.is_error else "success"


class LimitReached(Exception):
    def __init__(self, reason: TerminationReason) -> None:
        super().__init__(reason)
        self.reason = reason


# Strands logs whatever ends its loop as an error, and reaching a limit is none.
logging.getLogger("strands.event_loop.event_loop").addFilter(
    lambda record: "<LimitReached>" not in record.getMessage()
)


@dataclass
class LoopLimits:
    """Stops the loop only after a turn's results are in, so that every call has its answer."""

    max_tool_iters: int | None = None
    max_tool_calls: int | None = None
    max_parallel_tool_calls: int | None = None
    max_messages: int | None = None
    message_count: int = 0
    tool_iter_count: int = 0
    tool_call_count: int = 0
    cancelled_tool_call_count: int = 0
    _calls_this_turn: int = 0

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(MessageAddedEvent, self._count)
        registry.add_callback(BeforeToolCallEvent, self._admit)

    def _count(self, event: MessageAddedEvent) -> None:
        self.message_count += 1
        blocks = event.message["content"]
        if event.message["role"] == "assistant":
            calls = sum("toolUse" in block for block in blocks)
            self.tool_iter_count += bool(calls)
            self.tool_call_count += calls
            self._calls_this_turn = 0
            return
        ended = TerminationReason
        budgets = [(self.message_count, self.max_messages, ended.MAX_MESSAGES_REACHED)]
        if any("toolResult" in block for block in blocks):
            budgets[:0] = [
                (self.tool_iter_count, self.max_tool_iters, ended.MAX_TOOL_ITERATIONS_REACHED),
                (self.tool_call_count, self.max_tool_calls, ended.MAX_TOOL_CALLS_REACHED),
            ]
        for used, most, reason in budgets:
            if most is not None and used >= most:
                raise LimitReached(reason)

    def _admit(self, event: BeforeToolCallEvent) -> None:
        self._calls_this_turn += 1
        if (most := self.max_parallel_tool_calls) is not None and self._calls_this_turn > most:
            self.cancelled_tool_call_count += 1
            event.cancel_tool = f"This call was not made: at most {most} may be made in one turn."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def ending(error: Exception | None) -> tuple[TerminationReason, str | None]:
    """Why the loop ended, and the error's text unless it was one of our limits."""
    if error is None:
        return TerminationReason.TASK_COMPLETE, None
    chain = [e for e in _causes(error) if type(e).__name__ != "EventLoopException"] or [error]
    first = chain[0]
    if isinstance(first, LimitReached):
        return first.reason, None
    names = " ".join(f"{type(each).__name__} {_aws_code(each)}" for each in chain).lower()
    reasons = [reason for kind, reason in _BY_TYPE.items() if isinstance(first, kind)]
    reasons += [r for r, words in _BY_NAME.items() if any(w in names for w in words.split())]
    reason = reasons[0] if reasons else TerminationReason.UNCLASSIFIED_ERROR
    return reason, f"{type(first).__name__}: {first}"


def _aws_code(error: BaseException) -> str:
    response = getattr(error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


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
