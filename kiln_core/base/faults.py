"""Decide whose fault a failure is. Retries, resumes, giving up and reports all follow from that."""

from enum import StrEnum, auto
from typing import Literal, Protocol

from kiln_core.base.errors import KilnError, Misconfigured, NotTrusted, Unavailable
from kiln_core.base.model_problems import ModelProblem
from kiln_sandbox.surface import ToolCallError, ToolNotAllowed, ToolTimeout


class Fault(StrEnum):
    AGENT = auto()
    """The model under test did it. Its attempt is scored as it stands, and never played again."""
    CODE = auto()
    """The author's tool, scorer, world or verifier failed."""
    DATA = auto()
    """The row or the task cannot be read, or is too long for the model."""
    SERVICE = auto()
    """A model's service or an MCP server failed. Many in a row stop a run."""
    SETUP = auto()
    """A key, a model's name, a setting or trust is wrong for every row. One stops a run."""
    MACHINERY = auto()
    """The sandbox, Ray or our own code failed, so the work may be tried again at once."""
    STOPPED = auto()
    """The user stopped the work."""

    @property
    def is_outside(self) -> bool:
        """Whether the failure says nothing of the row or the code, so that a resume redoes it."""
        return self not in (Fault.AGENT, Fault.CODE, Fault.DATA)


class RecordedFailure(Protocol):
    """The fields that a sandbox's `Failure` shares with the `RowError` of an output file."""

    @property
    def kind(self) -> str: ...

    @property
    def type(self) -> str: ...


RECORDED_AS = {
    Fault.SERVICE: ("machinery", "Unavailable"),
    Fault.SETUP: ("machinery", "Misconfigured"),
    Fault.MACHINERY: ("machinery", "SandboxError"),
}
"""The kind and type under which a row records a failure that came from outside its own code."""
_BY_RECORD = {record: fault for fault, record in RECORDED_AS.items()}
_BY_KIND = {
    "input": Fault.DATA,
    "arguments": Fault.DATA,
    "machinery": Fault.MACHINERY,
    "cancelled": Fault.STOPPED,
}


def fault_of(failure: RecordedFailure) -> Fault:
    """Say whose fault a recorded failure is."""
    return _BY_RECORD.get((failure.kind, failure.type)) or _BY_KIND.get(failure.kind, Fault.CODE)


def fault_of_exception(error: BaseException) -> Fault:
    """Say whose fault an exception is. Any but a KilnError or a tool error is our machinery's."""
    if isinstance(error, ToolCallError | ToolTimeout | ToolNotAllowed):
        return Fault.CODE
    if isinstance(error, Misconfigured | NotTrusted):
        return Fault.SETUP
    if isinstance(error, Unavailable):
        return Fault.SERVICE
    return Fault.CODE if isinstance(error, KilnError) else Fault.MACHINERY


def fault_of_call(failure: RecordedFailure, beneath: Fault | None) -> Fault:
    """Say whose fault a failed call is. `beneath` is an outside fault that a nested call met."""
    own = fault_of(failure)
    return own if own is Fault.STOPPED else beneath or own


def fault_for_callers(failure: RecordedFailure, was_waiting: bool) -> Fault | None:
    """Return the outside fault, if any, that a failed call passes to the calls that led to it.

    `was_waiting` is whether a model or a server had yet to answer when the call ended.
    """
    if was_waiting and failure.kind in ("timeout", "cancelled"):
        return Fault.SERVICE
    return Fault.MACHINERY if fault_of(failure) is Fault.MACHINERY else None


def fault_after_agent(fault: Fault) -> Fault:
    """Say whose fault it is when code fails on an agent's call, or on what the agent left.

    The agent could have caused that, and leaving such attempts out would flatter it.
    """
    return fault if fault.is_outside else Fault.AGENT


Asker = Literal["code", "opening", "agent"]
"""Who wrote a request: a tool or scorer, the run that opens a conversation, or the agent in it."""


def fault_of_request(problem: ModelProblem, asker: Asker) -> Fault:
    """Say whose fault it is that a model gave no whole reply."""
    if problem is ModelProblem.NOT_SET_UP:
        return Fault.SETUP
    if problem in (ModelProblem.BUSY, ModelProblem.DOWN, ModelProblem.FILTERED):
        return Fault.SERVICE
    if asker == "code":
        return Fault.CODE
    if asker == "opening" and problem is ModelProblem.TOO_LONG:
        return Fault.DATA  # The agent has done nothing yet, and no further try can help.
    if asker == "opening" and problem is ModelProblem.BAD_REQUEST:
        return Fault.SERVICE  # The agent has done nothing yet, and another server may take it.
    return Fault.AGENT
