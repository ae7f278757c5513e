"""The columns that a rollout adds to each row, and how a conversation fills them."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from kiln_core.base.chat_messages import Message
from kiln_core.base.faults import Fault, fault_of
from kiln_core.base.masking import masked
from kiln_core.rollouts.conversation import Conversation
from kiln_core.rows.results import RowError, ScoredRow
from kiln_core.rows.sinks import encode

REWARD = "reward"
PACKED_TOOLS = "packed_tools"
"""The tools on offer, which any row needs for an export. They are compressed, being large."""
RUN = "run"
"""The kind of task and the scores' types, so that an output file can be read by itself."""
LAST_WORDS = "user_last_words"
"""How a simulated user stopped, which the agent never saw. Only rows with a user have it."""
HIDDEN = (PACKED_TOOLS, RUN)
OWN = {
    *("task_input", "attempt", "output", "trace", "replies", "ended", "fault", "tries"),
    *("tool_calls", "tool_errors", "bad_arguments", LAST_WORDS, *HIDDEN),
}
SUFFIX = "_original"
"""The suffix for a user's column whose name is also one of ours."""
CULPRITS = {
    "verifier": "the verifier is broken",
    "world": "the world failed",
    "data": "the task cannot be read",
    "too_long": "the task is too long for the model",
    "model": "the model's service failed",
    "user": "the simulated user failed",
    "tool": "a tool's service failed",
    "machinery": "the machinery failed",
}
TOOL_SETS_KEPT = 16


def record(row: ScoredRow, conversation: Conversation) -> None:
    """Put a conversation into its row."""
    errors: Counter[str] = Counter()
    bad_arguments: Counter[str] = Counter()
    usage = Counter(row.usage) + conversation.usage  # What a failed try spent is spent.
    for call, answer in conversation.calls:
        errors[call["function"]["name"]] += answer.is_error
        bad_arguments[call["function"]["name"]] += answer.has_bad_arguments
        row.printed += answer.printed
        row.used += answer.used
        if answer.result:
            row.warnings += tuple(
                each for each in answer.result.warnings if each not in row.warnings
            )
            usage.update({f"tool_{name}": count for name, count in answer.result.usage.items()})
    if user := conversation.user:
        usage.update({f"user_{name}": count for name, count in user.usage.items()})
        row.outputs = (row.outputs or {}) | {LAST_WORDS: user.last_words}
    row.usage = dict(usage) or None
    row.outputs = {
        "output": conversation.answer,
        "trace": conversation.messages,
        "ended": conversation.ended and str(conversation.ended),
        "tool_calls": len(conversation.calls),
        "tool_errors": dict(+errors),
        "bad_arguments": dict(+bad_arguments),
        **(row.outputs or {}),
        "replies": conversation.replies,
    }
    if conversation.explanation:
        row.outputs["replies"] = [*conversation.replies, {"error": conversation.explanation}]
    if conversation.error:
        record_failure(row, conversation.culprit or "machinery", conversation.error)


def record_failure(row: ScoredRow, culprit: str, error: RowError) -> None:
    """Note why a row has no scores. `culprit` is a key of CULPRITS."""
    is_ours = fault_of(error) is Fault.MACHINERY
    row.outputs = (row.outputs or {}) | {"fault": "machinery" if is_ours else culprit}
    row.errors = (error,)


def is_finished(cells: Mapping[str, Any]) -> bool:
    """Tell whether a row's conversation came to an end that counts, so that it can be scored."""
    return bool(cells.get("ended")) and not cells.get("fault")


def scorer_arguments(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a scorer is offered for a row. The user's other columns are `reference_data`."""
    others = {_users_name(name): value for name, value in cells.items() if name not in OWN}
    arguments = {name: cells.get(name) for name in ("task_input", "output", "trace")}
    return arguments | {"reference_data": cells.get("reference_data", others or None)}


def _users_name(column: str) -> str:
    return name if (name := column.removesuffix(SUFFIX)) in OWN else column


def pack_tools(definitions: Sequence[Message]) -> str:
    return _packed(encode(definitions))


@lru_cache(TOOL_SETS_KEPT)
def _packed(tools: bytes) -> str:
    return base64.b64encode(zlib.compress(encode(masked(json.loads(tools))))).decode()


@lru_cache(TOOL_SETS_KEPT)
def unpack_tools(packed: str) -> list[Message]:
    tools: list[Message] = json.loads(zlib.decompress(base64.b64decode(packed)))
    return tools
