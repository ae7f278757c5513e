"""How a call ended."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from kiln_sandbox.errors import KilnError
from kiln_sandbox.remedies import Remedy

FailureKind = Literal[
    "exception", "timeout", "crash", "limit", "result", "arguments", "cancelled", "machinery"
]


class SandboxError(KilnError):
    """The sandbox cannot do what was asked."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a call gave no result. The kind "machinery" means that the fault is ours."""

    kind: FailureKind
    type: str
    message: str
    traceback: str = ""
    line: int | None = None

    def __post_init__(self) -> None:
        if not self.traceback:
            object.__setattr__(self, "traceback", str(self))

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class StartFailed(SandboxError):
    """No process could be had for a program."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.traceback)
        self.failure = failure


def machinery_failure(message: str) -> Failure:
    return Failure("machinery", "SandboxError", message)


CANCELLED = Failure("cancelled", "Cancelled", "The call was stopped.")


@dataclass(slots=True)
class Outcome:
    """How a call ended. `output` is a returned string as it is, or any other value as JSON."""

    output: str | None = None
    failure: Failure | None = None
    is_json: bool = False
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    converted: tuple[str, ...] = ()
    """Values that plain JSON would have refused, such as "$.count: numpy.int64"."""
    refusals: tuple[str, ...] = ()
    """What the sandbox refused during the call, even if the code carried on."""
    remedies: tuple[Remedy, ...] = ()
    """The grants that would lift those refusals."""
    editable_imports: tuple[str, ...] = ()
    """The editable packages that the program has imported, also through installed libraries."""
    figures: tuple[bytes, ...] = ()
    """The Matplotlib figures that the code showed, as PNG files."""
    setup_seconds: float = 0.0
    """How long the top level took in this call, if that was longer than a fork takes."""

    @property
    def value(self) -> Any:
        return json.loads(self.output) if self.is_json and self.output is not None else self.output
