"""How a model used its tools in one run."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kiln_core.base.chat_messages import arguments_of
from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted, percent
from kiln_core.report.analysis import Analysis
from kiln_core.report.rows import RowList
from kiln_core.report.summary import count_cell
from kiln_core.rollouts.added_columns import PACKED_TOOLS, is_finished, unpack_tools
from kiln_core.rollouts.conversation import Ending
from kiln_core.rollouts.report_rows import RolloutRows
from kiln_core.views.blocks import Block, Heading, Note, Table, TableRow

TOOLS_SHOWN = 15
ROWS_SHOWN = 5
NO_CALLS = (
    "No tool was called at all. If that is unexpected, the server may be dropping the tools: its "
    "chat template must support them, llama.cpp needs --jinja, and vLLM and SGLang need "
    "--tool-call-parser."
)


@dataclass
class ToolFigures:
    """One tool's calls. `errors` are those that failed although their arguments fitted."""

    calls: int = 0
    bad_arguments: int = 0
    errors: int = 0
    first_error: str = ""
    """What the model was told when a call first went wrong."""


def answered_calls(cells: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the tool's name and its message for each call that the model made in a row."""
    names: dict[str, str] = {}
    answered = []
    for message in cells["trace"]:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        if message["role"] == "tool":
            answered.append((names.get(message["tool_call_id"], ""), message))
    # Any before those are in a history that the task came with.
    yield from answered[max(0, len(answered) - cells["tool_calls"]) :]


def call_in(cells: Mapping[str, Any], number: int) -> tuple[str, dict[str, Any]]:
    """Return the tool's name and the arguments of a row's call, counting from 1."""
    asked = [call for message in cells.get("trace") or () for call in message.get("tool_calls", ())]
    if not 1 <= number <= len(asked):
        raise KilnError(f"There is no call {number}: the model made {len(asked)} in that row.")
    if (arguments := arguments_of(call := asked[number - 1])) is None:
        raise KilnError(f"The arguments of call {number} are not a JSON object, so it never ran.")
    return call["function"]["name"], arguments


def ends_in_a_broken_call(cells: Mapping[str, Any]) -> bool:
    """Tell whether the model's last reply was a call that was cut off or could not be read."""
    is_unanswered = any(message.get("tool_calls") for message in cells["trace"][-1:])
    return is_unanswered or cells["ended"] == Ending.UNREADABLE_TOOL_CALL


class ToolUse(Analysis):
    """Each tool's figures, as in `tool_use["weather"]`. In worlds a tool is called "world/tool"."""

    title = "Tool use"

    def __init__(self, rows: RolloutRows, in_worlds: bool, unit: str) -> None:
        self._unit, self._in_worlds = unit, in_worlds
        tools: defaultdict[str, ToolFigures] = defaultdict(ToolFigures)
        idle, failing = array("I"), array("I")
        self.conversations = 0
        for row in rows.with_hidden():
            cells = row.input
            if not is_finished(cells) or not (in_worlds or PACKED_TOOLS in cells):
                continue
            if not (in_worlds or self.conversations):  # Tools that are never called are listed too.
                offered = unpack_tools(cells[PACKED_TOOLS])
                tools.update({each["function"]["name"]: ToolFigures() for each in offered})
            self.conversations += 1
            _count(tools, f"{cells['world']}/" if in_worlds else "", cells)
            if any(cells["tool_errors"].values()) or ends_in_a_broken_call(cells):
                failing.append(row.row)
            elif not cells["tool_calls"]:
                idle.append(row.row)
        self.tools = dict(tools)
        self.without_a_call = RowList(rows, idle, "No tool was called", show=ROWS_SHOWN)
        self.with_a_failed_call = RowList(rows, failing, "A call went wrong", show=ROWS_SHOWN)

    def __getitem__(self, tool: str) -> ToolFigures:
        return self.tools[tool]

    @property
    def is_unused(self) -> bool:
        """Whether tools were offered, and no conversation called one."""
        return 0 < self.conversations == len(self.without_a_call)

    def facts(self) -> dict[str, Any]:
        return {
            "tools": {name: vars(figures) for name, figures in self.tools.items()},
            "without_a_call": self.without_a_call.facts(),
            "with_a_failed_call": self.with_a_failed_call.facts(),
        }

    def blocks(self) -> Iterator[Block]:
        if not self.conversations:
            return
        calls, idle = sum(each.calls for each in self.tools.values()), len(self.without_a_call)
        aside = f"{counted(calls, 'call')} in {counted(self.conversations, self._unit)}"
        if idle:
            aside += f"; {idle:,} ({percent(idle / self.conversations)}) called no tool"
        yield Heading(self.title, aside)
        ranked = sorted(self.tools.items(), key=lambda item: _trouble(item[1]), reverse=True)
        if lines := [_line(name, figures) for name, figures in ranked[:TOOLS_SHOWN]]:
            header = ["tool", "calls", "bad arguments", "errors", "first error"]
            yield Table(header, lines, words=(0, 4))
        if len(ranked) > TOOLS_SHOWN:
            yield Note(f"And {len(ranked) - TOOLS_SHOWN:,} more, in .tool_use.tools.")
        if not self._in_worlds:
            for rows in (self.with_a_failed_call, self.without_a_call):
                if rows:
                    yield from rows.blocks()


def _count(tools: defaultdict[str, ToolFigures], prefix: str, cells: Mapping[str, Any]) -> None:
    for name, message in answered_calls(cells):
        figures = tools[prefix + name]
        figures.calls += 1
        if message.get("is_error") and not figures.first_error:
            figures.first_error = message["content"]
    for name, errors in cells["tool_errors"].items():
        bad = cells.get("bad_arguments", {}).get(name, 0)
        tools[prefix + name].bad_arguments += bad
        tools[prefix + name].errors += errors - bad


def _trouble(figures: ToolFigures) -> tuple[int, int]:
    return figures.bad_arguments + figures.errors, figures.calls


def _line(name: str, figures: ToolFigures) -> TableRow:
    counts = map(count_cell, (figures.bad_arguments, figures.errors))
    return [name, f"{figures.calls:,}", *counts, " ".join(figures.first_error[:200].split())]
