"""What worlds raise."""

from typing import Any

from kiln_core.base.errors import WorldError as WorldError
from kiln_sandbox.outcome import Failure


class UnknownScenario(WorldError, ValueError):
    """A data file has no world of that name."""


class WorldFailed(WorldError):
    """A world did not start, or one of its tools failed. `failure` says how, if its code did."""

    def __init__(self, summary: str, failure: Failure | None = None) -> None:
        super().__init__(f"{summary}\n{failure.traceback}" if failure else summary)
        self.summary = summary
        self.failure = failure

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.summary, self.failure)
