"""One call's whole result: its output or failure, what it printed, and the calls it made."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kiln_core.views.markup import clip, duration, pretty
from kiln_nb.display.card_builder import CardBuilder, CardSection, Tone

if TYPE_CHECKING:
    from kiln_core.calls.results import CallResult, ToolCall

SHOWN_CALLS = 100
SHOWN_CHARS = 10_000
_FIGURES = "It showed a figure. Call it by its name in a cell to see that; a model gets only text."
OUTCOMES = {"timeout": "timed out", "cancelled": "stopped", "machinery": "kiln-nb failed"}


def result(call: CallResult) -> CardBuilder:
    failure = call.failure
    state: tuple[str, Tone] = (
        (OUTCOMES.get(failure.kind, "failed"), "bad") if failure else ("ok", "good")
    )
    if failure:
        outcome = CardSection("", failure.traceback or str(failure), "failure")
    else:
        scores = getattr(call, "scores", None)
        outcome = CardSection(
            "", pretty(scores, None) if scores else clip(call.output, SHOWN_CHARS)
        )
    nested = [_spell(each) for each in call.tool_calls[:SHOWN_CALLS]]
    if more := len(call.tool_calls) - len(nested):
        nested.append(f"… and {more:,} more")
    return CardBuilder(
        call.artifact.key,
        [state, (duration(call.seconds), "muted")],
        facts={
            "Arguments": clip(pretty(call.arguments, None), 500),
            "Tokens": ", ".join(
                f"{count:,} {name.removesuffix('_tokens')}" for name, count in call.usage.items()
            ),
        },
        notes=[_FIGURES] if call.figures else [],
        warnings=call.warnings,
        blocks=[
            outcome,
            CardSection(
                "Printed",
                clip(call.printed_by_tools + call.stdout + call.stderr, SHOWN_CHARS, keep_end=True),
            ),
            CardSection("Tools called", "\n".join(nested)),
        ],
    )


def _spell(call: ToolCall) -> str:
    arguments = ", ".join(f"{key}={pretty(value, None)}" for key, value in call.arguments.items())
    reply = f"{call.error_type}: {call.error}" if call.error else call.output
    return f"{call.name}({clip(arguments, 200)}) → {clip(reply, 200)}  [{duration(call.seconds)}]"
