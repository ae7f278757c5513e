"""Answer and record the nested calls of one running call."""

import textwrap
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Fault, fault_for_callers, fault_of_exception
from kiln_core.calls.allowed import AllowedTools, remedy_to_use
from kiln_core.calls.catalog import Catalog
from kiln_core.calls.nested_tools import Reply
from kiln_core.calls.printing import NestedPrinter
from kiln_core.calls.reply_cache import CachedReplies, replies_in_use
from kiln_core.calls.results import CallResult, ToolCall, refused_by_kiln
from kiln_core.store import Artifact
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.outcome import Failure, Outcome
from kiln_sandbox.policy import Limits
from kiln_sandbox.printed import OnPrint, PrintedText
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.surface import EXCEPTIONS, ToolCallError, ToolNotAllowed, ToolTimeout

MOST_LEVELS = 10
RUNNING_PER_CALL = 16
RUNNING_PER_TREE = 256
MOST_PENDING = 1024
MOST_REMEDIES = 10
MOST_RECORDED = 10_000
MOST_RECORDED_CHARS = 64_000_000

_printing = threading.Lock()
_outcome_fields = attrgetter(*(field.name for field in fields(Outcome)))
T = TypeVar("T")
Stubs = Callable[[str, dict[str, Any]], str]


class RunsArtifacts(Protocol):
    """The part of the engine that nested calls need."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def limits(self) -> Limits: ...

    def run(
        self, artifact: Artifact, arguments: dict[str, Any], *, cancel: Cancel, parent: "Caller"
    ) -> CallResult: ...


class Caller:
    """The handler of one running call's nested calls.

    Each has threads of its own, so that no call waits on a limit that it shares with its callers.
    """

    def __init__(
        self,
        engine: RunsArtifacts,
        artifact: Artifact,
        timeout: float,
        from_disk: bool,
        stubs: Stubs | None = None,
        parent: "Caller | None" = None,
        on_print: OnPrint | None = None,
    ) -> None:
        self._engine, self.artifact, self.stubs = engine, artifact, stubs
        self._above = parent.top if parent else None
        self.root: Artifact = parent.root if parent else artifact
        self.level: int = parent.level + 1 if parent else 1
        self.from_disk: bool = from_disk or bool(parent and parent.from_disk)
        self.usage: Counter[str] = parent.usage if parent else Counter()
        self.remedies: dict[Remedy, Artifact] = parent.remedies if parent else {}
        self.on_print: OnPrint | None = on_print
        if parent and parent.top.on_print:
            self.on_print = NestedPrinter(artifact.key, parent.top.on_print)
        self.used: set[str] = parent.used if parent else set()
        self.replies: CachedReplies | None = parent.replies if parent else replies_in_use.get()
        self.deadline = time.monotonic() + timeout
        self.calls: list[ToolCall] = []
        self.warnings: list[str] = []
        self._recorded_chars = 0
        self._printed: PrintedText | None = None
        self._failures: dict[str, Failure] = {}
        self._is_closed = self._left_a_service = False
        self.fault_beneath: Fault | None = None

    @property
    def top(self) -> "Caller":
        return self._above or self

    # Most calls call nothing, so these are made on first use.
    @cached_property
    def _allowed(self) -> AllowedTools:
        return AllowedTools(self._engine.catalog, self.artifact)

    @cached_property
    def _pending(self) -> set[Future[Any]]:
        return set()

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(RUNNING_PER_CALL, "kiln-nested")

    @cached_property
    def _cancel(self) -> Cancel:
        return Cancel()

    @cached_property
    def _room(self) -> threading.Semaphore:
        return threading.Semaphore(RUNNING_PER_TREE)

    def call(self, name: str, arguments: dict[str, Any], positional: bool) -> str | Future[str]:
        record = ToolCall(name, arguments)
        if len(self.calls) < MOST_RECORDED and self._recorded_chars < MOST_RECORDED_CHARS:
            self.calls.append(record)
            self._recorded_chars += len(str(arguments))
        started = time.monotonic()
        reply = self._noting(record, started, lambda: self._dispatch(name, arguments, positional))
        if isinstance(reply, str):
            return reply
        # The answer is sent when this second future ends, and so after the record is complete.
        answer: Future[str] = Future()

        def follow(reply: Reply) -> None:
            if isinstance(reply, str):
                answer.set_result(reply)
                return
            self._pending.add(reply)
            reply.add_done_callback(finish)
            if self._is_closed:
                reply.cancel()

        def finish(done: Future[Any]) -> None:
            self._pending.discard(done)
            if not done.cancelled():
                try:
                    follow(self._noting(record, started, done.result))
                except Exception as error:
                    answer.set_exception(error)

        follow(reply)
        return answer

    def _noting(self, record: ToolCall, started: float, work: Callable[[], T]) -> T:
        try:
            reply = work()
        except Exception as raised:
            error: Any = raised
            # Any other exception may be a stub's, which is the author's code.
            if isinstance(raised, KilnError) and (fault := fault_of_exception(raised)).is_outside:
                self.top.fault_beneath = fault
            if isinstance(raised, ToolNotAllowed):
                self._note_remedy(remedy_to_use(record.name))
            elif isinstance(raised, KilnError) and raised.remedy:
                self._note_remedy(raised.remedy)
            if not isinstance(raised, tuple(EXCEPTIONS.values())):
                kind = "" if isinstance(raised, KilnError) else f"{type(raised).__name__}: "
                error = ToolCallError(record.name, f"{kind}{raised}")
            record.error, record.raw = error.message, error.raw
            record.error_type = type(error).__name__
            raise error from None
        finally:
            record.seconds = time.monotonic() - started
        if isinstance(reply, str):
            record.output = reply
            self._recorded_chars += len(reply)
        return reply

    def _note_remedy(self, remedy: Remedy) -> None:
        if len(self.remedies) < MOST_REMEDIES:
            self.remedies.setdefault(remedy, self.artifact)

    def _dispatch(
        self, name: str, arguments: dict[str, Any], positional: bool
    ) -> str | Future[str]:
        tool = self._allowed.check(name, arguments, positional)
        if len(self._pending) >= MOST_PENDING:
            raise ToolCallError(name, f"Over {MOST_PENDING:,} nested calls are waiting at once.")
        reply = self.stubs(name, arguments) if self.stubs else tool.invoke(arguments, self)
        if not isinstance(reply, str | Future):
            raise ToolCallError(name, f"{name} must reply with a str, not {type(reply).__name__}.")
        if isinstance(reply, str):
            return str.__str__(reply)
        if tool.is_service:
            reply.add_done_callback(self._note_if_left)
        return reply

    def _note_if_left(self, reply: Future[str]) -> None:
        if reply.cancelled():
            self._left_a_service = True

    def list_tools(self) -> list[dict[str, Any]] | Future[list[dict[str, Any]]]:
        if self.stubs:
            return self._allowed.declarations()
        return self.in_thread(partial(self._allowed.declarations_from_servers, self.from_disk))

    def in_thread(self, work: Callable[[], T]) -> Future[T]:
        return self._threads.submit(work)

    def call_code(self, tool: Artifact, arguments: dict[str, Any]) -> Future[str]:
        if self.level >= MOST_LEVELS:
            raise ToolCallError(
                tool.key, f"Tools may call tools to a depth of {MOST_LEVELS}, and this is deeper."
            )
        return self.in_thread(
            partial(self._run_code, tool, arguments, self._cancel, self.top._room)
        )

    def _run_code(
        self, tool: Artifact, arguments: dict[str, Any], cancel: Cancel, room: threading.Semaphore
    ) -> str:
        if not room.acquire(blocking=False):  # Waiting for room could wait for ourselves.
            raise ToolCallError(
                tool.key, f"One call has led to over {RUNNING_PER_TREE} others running at once."
            )
        try:
            result = self._engine.run(tool, arguments, cancel=cancel, parent=self)
        finally:
            room.release()
        self.warnings += [f"{tool.key}: {warning}" for warning in result.warnings]
        self._keep_printed(result)
        if (failure := result.failure) is None:
            return result.output or ""
        error: ToolTimeout | ToolCallError
        if failure.kind == "timeout":
            error = ToolTimeout(tool.key, f"{tool.key}: {failure.message}")
        else:
            error = ToolCallError(tool.key, f"{tool.key} failed: {failure}", failure.traceback)
        if len(self._failures) < MOST_RECORDED:
            self._failures[error.message] = failure
        raise error

    def _keep_printed(self, result: CallResult) -> None:
        own = "".join(f"{text.rstrip()}\n" for text in (result.stdout, result.stderr) if text)
        self.add_printed(
            textwrap.indent(own, f"[{result.artifact.key}] ") + result.printed_by_tools
        )

    def add_printed(self, text: str) -> None:
        if text:
            with _printing:  # Nested calls end on threads of their own.
                self._printed = self._printed or PrintedText(self._engine.limits.printed_chars)
                self._printed.add(text.encode(errors="replace"))

    def _with_cause(self, failure: Failure) -> Failure:
        """Add the traceback of the nested tool whose failure ended this call, if one did."""
        for message, cause in self._failures.items():
            if f": {message}\n" in f"{failure.traceback}\n" and cause.line is not None:
                joint = f"\n\nThat failure reached its caller, {self.artifact.key}:\n\n"
                return replace(failure, traceback=cause.traceback + joint + failure.traceback)
        return failure

    def result(self, outcome: Outcome, arguments: dict[str, Any], stale: list[str]) -> CallResult:
        warnings = [*stale, *dict.fromkeys(self.warnings)]
        if outcome.converted and self.artifact.kind == "tool":
            warnings.append(refused_by_kiln(outcome.converted))
        if outcome.refusals:
            said = outcome.failure.message if outcome.failure else ""
            warnings += [refusal for refusal in outcome.refusals if refusal not in said]
        result = CallResult(*_outcome_fields(outcome), artifact=self.artifact, arguments=arguments)
        result.tool_calls, result.warnings, result.usage = self.calls, warnings, self.usage
        result.printed_by_tools = self._printed.take() if self._printed else ""
        for remedy in outcome.remedies:
            self._note_remedy(remedy)
        result.needed = self.remedies
        if isinstance(self.on_print, NestedPrinter):
            self.on_print.close()
        if failure := result.failure:
            result.failure = self._with_cause(failure)
            if fault := fault_for_callers(failure, self._left_a_service):
                self.top.fault_beneath = fault
        for name in outcome.editable_imports:
            self.used.add(f"module:{name}")
        result.fault_beneath, result.used = self.top.fault_beneath, tuple(self.used)
        return result

    def close(self) -> None:
        """Stop whatever the call was still waiting for."""
        self._is_closed = True
        made = vars(self)
        if "_pending" in made:
            for future in list(self._pending):
                future.cancel()
        if "_cancel" in made:
            self._cancel.set()
        if "_threads" in made:
            self._threads.shutdown(wait="_cancel" in made, cancel_futures=True)
