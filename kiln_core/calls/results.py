"""The results of calls."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Fault, fault_of_call
from kiln_sandbox.outcome import Outcome
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.store import Artifact


@dataclass(slots=True)
class ToolCall:
    """One call made through `kiln.tools`. With neither output nor error, it never finished."""

    name: str
    arguments: dict[str, Any]
    output: str | None = None
    error: str | None = None
    error_type: str | None = None
    seconds: float = 0.0
    raw: str | None = None

    def __repr__(self) -> str:
        ending = f"{self.error_type}: {self.error}" if self.error_type else repr(self.output)
        return mask(f"<ToolCall {self.name}({self.arguments!r}) -> {ending}>")


class CallFailed(KilnError):
    """A call failed. IPython shows the author's own traceback in place of ours."""

    def __init__(self, result: "CallResult") -> None:
        assert result.failure is not None
        super().__init__(result.error)
        self.result = result
        self.failure = result.failure

    def _render_traceback_(self) -> list[str]:
        return self.failure.traceback.split("\n")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)


@dataclass(slots=True, repr=False)
class CallResult(Outcome):
    """The result of a call. `output` is the string that a model would get, or None on a failure.

    Printed text, failures and the repr have granted secrets masked.
    """

    artifact: "Artifact" = field(kw_only=True)
    arguments: dict[str, Any] = field(kw_only=True)
    tool_calls: list[ToolCall] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    usage: Counter[str] = field(default_factory=Counter)
    used: tuple[str, ...] = ()
    """The models and servers that the call asked at any depth, as "model:NAME" and "mcp:NAME"."""
    printed_by_tools: str = ""
    """What the code tools that it called printed, each line after the tool's name."""
    needed: dict[Remedy, "Artifact"] = field(default_factory=dict)
    """The remedy for each refusal at any depth, with the artifact that was refused."""
    fault_beneath: Fault | None = None
    """The fault of a model, a server or the sandbox, if one failed a nested call at any depth."""

    @property
    def fault(self) -> Fault | None:
        """Whose fault the failure is, if there was one."""
        return fault_of_call(self.failure, self.fault_beneath) if self.failure else None

    @property
    def error(self) -> str | None:
        return str(self.failure) if self.failure else None

    def raise_for_failure(self) -> None:
        if self.failure:
            raise CallFailed(self)

    def __repr__(self) -> str:
        ending = f"error={self.error!r}" if self.failure else f"output={self.output!r}"
        return mask(f"<CallResult {self.artifact.key} {ending}>")


def refused_by_kiln(converted: tuple[str, ...]) -> str:
    """Word the warning for a tool whose result we had to convert, and Kiln would refuse."""
    changes = {
        "tuple": "list(...)",
        "set": "sorted(...)",
        "pandas.DataFrame": ".to_dict('records')",
        "polars.DataFrame": ".to_dicts()",
        "numpy.ndarray": ".tolist()",
        "numpy.": ".item()",
        "datetime.timedelta": "str(...) or .total_seconds()",
        "datetime.": ".isoformat()",
        "decimal.": "str(...) or float(...)",
    }
    found = []
    for note in converted[:3]:
        place, _, kind = note.rpartition(": ")
        change = next((how for start, how in changes.items() if kind.startswith(start)), None)
        change = change or "a plain value, as from .model_dump(mode='json'), asdict() or str()"
        found.append(f"the {kind}{'' if place == '$' else f' at {place}'} (use {change})")
    return f"This works here, but Kiln would refuse {' and '.join(found)}."
