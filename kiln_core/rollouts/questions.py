"""Read plain questions from any rows, and play one with the chosen tools."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, ClassVar

from kiln_core.base.chat_messages import Message
from kiln_core.base.errors import KilnError
from kiln_core.batch import Pace
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.added_columns import OWN, PACKED_TOOLS, SUFFIX, pack_tools, record
from kiln_core.rollouts.attempts import Play
from kiln_core.rollouts.conversation import Conversation
from kiln_core.rollouts.models import Begin
from kiln_core.rollouts.simulation import INSTRUCTION
from kiln_core.rollouts.toolbox import ChosenTools, RunnerTools
from kiln_core.rows.arguments import BadArgument
from kiln_core.rows.reading import read_table
from kiln_core.rows.results import ScoredRow
from kiln_core.rows.sinks import RedoneInput
from kiln_core.rows.table import BadRow, Row, within_depth
from kiln_core.scoring.dataset import SAMPLE_ROWS
from kiln_core.scoring.feed import columns_sought, plan_feed
from kiln_core.scoring.needs import Needs
from kiln_core.store import Artifact
from kiln_core.worlds.settings import TurnLimits, call_timeout
from kiln_sandbox import Cancel

TRANSCRIPT_BYTES = 4000
GIVEN = ("task_input", "reference_data")
NEEDS = Needs("", GIVEN, needed=frozenset({"task_input"}))
NEEDS_WITH_A_USER = Needs("", GIVEN, needed=frozenset(), reference_keys=frozenset({INSTRUCTION}))
ROLES = ("system", "user", "assistant")


class QuestionReader:
    """A reader of questions, which names their columns as a rollout's output has them."""

    def __init__(
        self,
        source: Any,
        columns: Mapping[str, str | None],
        file_options: Mapping[str, Any],
        has_user: bool,
    ) -> None:
        needs = NEEDS_WITH_A_USER if has_user else NEEDS
        renames = {**columns, "output": None, "trace": None}  # The model gives those two.
        self.table = read_table(source, columns_sought([needs], renames), **file_options)
        unread = map(within_depth, self.table.rows)
        self.sample = list(islice(unread, SAMPLE_ROWS))
        if not self.sample:
            raise KilnError("There are no questions to ask: the rows are empty.")
        self.feed, _ = plan_feed(self.table, self.sample, [needs], renames)
        self._rows = chain(self.sample, unread)
        self.has_reference = "reference_data" in columns or any(
            self._named(row).keys() - {"task_input"} for row in self.sample
        )

    def first(self) -> Row:
        return self._named(self.sample[0])

    def attempts(self, k: int) -> Iterator[Row]:
        for row in map(self._named, self._rows):
            for number in range(k):
                cells = row | {"attempt": number}
                yield BadRow(cells, row.problem) if isinstance(row, BadRow) else RedoneInput(cells)

    def _named(self, row: Row) -> Row:
        taken = self.feed.columns.values()
        others = {name: cell for name, cell in row.items() if name not in taken}
        try:
            given = self.feed.arguments(row, GIVEN)
        except BadArgument as problem:
            return BadRow({"task_input": "", **_renamed(others)}, str(problem))
        if self.feed.columns["reference_data"] in row:
            others["reference_data"] = given["reference_data"]
        else:
            others = given["reference_data"] or others
        asked = row.get(self.feed.columns["task_input"] or "")
        question = asked if _is_conversation(asked) else given["task_input"] or ""
        return {"task_input": question, **_renamed(others)}


def _renamed(columns: Row) -> Row:
    return {name + SUFFIX if name in OWN else name: cell for name, cell in columns.items()}


def _is_conversation(cell: Any) -> bool:
    return isinstance(cell, list) and all(
        isinstance(each, dict) and each.get("role") in ROLES and each.get("content")
        for each in cell or [None]
    )


@dataclass(frozen=True)
class QuestionTasks:
    """The tasks of a run on plain questions. `config` holds the loop's settings."""

    config: dict[str, Any]
    tools: ChosenTools
    pace: ClassVar = Pace(most_rows=1, result_bytes=TRANSCRIPT_BYTES)

    @property
    def artifacts(self) -> Sequence[Artifact]:
        return self.tools.artifacts

    def toolbox(self, runner: Engine) -> RunnerTools:
        return RunnerTools(runner, self.tools, call_timeout(self.config), self.config.get("reuse"))

    def conversation(
        self, toolbox: RunnerTools, question: str | list[Message], has_user: bool = False
    ) -> Conversation:
        """Make a conversation that is ready to run. The question may be a list of messages."""
        if isinstance(question, list):
            messages = [{"role": each["role"], "content": each["content"]} for each in question]
        elif question and question.strip():
            messages = [{"role": "user", "content": question}]
        elif has_user:
            messages = []
        else:
            raise KilnError("The question is empty, so there is nothing to ask.")
        if system := self.config.get("system_prompt"):
            messages.insert(0, {"role": "system", "content": system})
        return Conversation(messages, toolbox, TurnLimits.of(self.config))

    def player(self, runner: Engine) -> Play:
        return partial(self._play, self.toolbox(runner), pack_tools(self.tools.definitions))

    def _play(
        self,
        toolbox: RunnerTools,
        packed: str,
        row: ScoredRow,
        given: Row,
        begin: Begin,
        cancel: Cancel,
    ) -> None:
        if isinstance(given, BadRow):
            raise KilnError(given.problem)
        speakers = begin(dict(given), cancel)
        conversation = self.conversation(toolbox, given["task_input"], bool(speakers.user))
        conversation.run(speakers, cancel)
        row.outputs = {PACKED_TOOLS: packed} if toolbox.definitions else {}
        record(row, conversation)
