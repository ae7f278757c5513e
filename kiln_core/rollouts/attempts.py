"""The batch job in which each row is one attempt by a model at one task."""

import ctypes
import errno
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception
from typing import Any, ClassVar, Protocol

from msgspec.structs import replace

from kiln_core.base.errors import NotTrusted
from kiln_core.base.faults import RECORDED_AS, Fault, fault_of, fault_of_exception
from kiln_core.base.masking import masked
from kiln_core.batch import Chunk, Pace
from kiln_core.batch.scheduler import Work
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.added_columns import PACKED_TOOLS, record_failure
from kiln_core.rollouts.models import AgentModel, Begin
from kiln_core.rollouts.scorers import ConversationScorers, only_scoring_failed, without_scores
from kiln_core.rollouts.simulation import SimulatedUser
from kiln_core.rows.results import RowError, ScoreColumn, ScoredRow
from kiln_core.rows.sinks import RedoneInput, encode
from kiln_core.store import Artifact
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask, may_be_in

FIRST_WAIT_SECONDS = 0.25
ROWS_BETWEEN_TRIMS = 100

Play = Callable[[ScoredRow, Any, Begin, Cancel], None]
"""A function that plays the task in one input, and fills in the row."""


class PlayableTasks(Protocol):
    """How one kind of task is played: in worlds, or as plain questions. It can be pickled."""

    @property
    def artifacts(self) -> Sequence[Artifact]: ...

    @property
    def pace(self) -> Pace: ...

    def player(self, runner: Engine) -> Play: ...


@dataclass(frozen=True)
class AttemptsJob:
    """The job that plays and scores each row. Only a failure of our machinery is played again."""

    model: AgentModel
    tasks: PlayableTasks
    scorers: ConversationScorers
    settings: object
    verbose: bool = False
    user: SimulatedUser | None = None
    waits: ClassVar = True

    @property
    def scores(self) -> dict[str, ScoreColumn]:
        return self.scorers.columns

    @property
    def artifacts(self) -> Sequence[Artifact]:
        return [*self.tasks.artifacts, *self.scorers.artifacts]

    @property
    def variables(self) -> Sequence[str]:
        return [*self.model.variables, *(self.user.model.variables if self.user else ())]

    @property
    def pace(self) -> Pace:
        return self.tasks.pace

    @contextmanager
    def open(self, runner: Engine) -> Iterator[Work]:
        play, played = self.tasks.player(runner), itertools.count(1)

        def work(chunk: Chunk, cancel: Cancel) -> Iterator[ScoredRow]:
            for number, given in chunk:
                try:
                    row = self._attempt(play, begin, number, given, cancel)
                    score(row, cancel)
                except CancelledError:
                    return
                if next(played) % ROWS_BETWEEN_TRIMS == 0:
                    _give_memory_back()
                yield _without_secrets(row, self.verbose)

        with self._speakers() as begin, self.scorers.open(runner) as score:
            yield work

    @contextmanager
    def _speakers(self) -> Iterator[Begin]:
        with self.model.open() as begin:
            if self.user is None:
                yield begin
                return
            with self.user.open() as meet:
                yield lambda task, cancel: begin(task, cancel)._replace(user=meet(task, cancel))

    def _attempt(
        self, play: Play, begin: Begin, number: int, given: dict[str, Any], cancel: Cancel
    ) -> ScoredRow:
        earlier = given.earlier if isinstance(given, RedoneInput) else None
        if earlier and only_scoring_failed(earlier):
            return without_scores(earlier)
        usage = None
        for tries in range(1, self.model.retries + 2):
            if tries > 1:
                time.sleep(FIRST_WAIT_SECONDS * (tries - 1))
            row = ScoredRow(number, dict(given), {}, usage=usage)
            try:
                play(row, given, begin, cancel)
            except (CancelledError, NotTrusted):
                raise
            except Exception as error:
                record_failure(row, "data", _error_from(error))
            usage, faults = row.usage, set(map(fault_of, row.errors))
            if (cancel.is_set() and row.errors) or Fault.STOPPED in faults:
                raise CancelledError
            if Fault.MACHINERY not in faults:
                break
        row.outputs = (outputs := row.outputs or {}) | {
            "fault": outputs.get("fault"),
            "tries": tries,
        }
        return row


def _error_from(error: Exception) -> RowError:
    name, fault = type(error).__name__, fault_of_exception(error)
    if fault is Fault.MACHINERY:
        return RowError("", "machinery", name, str(error), "".join(format_exception(error)))
    kind, name = RECORDED_AS.get(fault, ("input", name))
    return RowError("", kind, name, str(error))


def _without_secrets(row: ScoredRow, verbose: bool) -> ScoredRow:
    outputs = row.outputs or {}
    packed = {PACKED_TOOLS: outputs.pop(PACKED_TOOLS)} if PACKED_TOOLS in outputs else {}
    # The tools were masked before they were packed.
    row.outputs = (masked(outputs) if may_be_in(encode(outputs)) else outputs) | packed
    row.errors = tuple(
        replace(each, message=mask(_with_advice(each.message)), traceback=mask(each.traceback))
        for each in row.errors
    )
    if verbose:
        print(f"Row {row.row}: {row.error or row.outputs.get('output', '')}")
    return row


def _with_advice(message: str) -> str:
    if os.strerror(errno.EMFILE) not in message:
        return message
    return f"{message}\nUse fewer workers, or allow more files with `ulimit -n`."


def _give_memory_back() -> None:
    """Trim the heap. Databases pass through many threads, and glibc keeps each thread's peak."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
