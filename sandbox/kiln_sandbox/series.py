"""Let a series of calls share a slow top level: it runs once, and each call is forked from it."""

import ast
import math
from dataclasses import dataclass

from kiln_sandbox.ahead import called_at_once, syntax_trees
from kiln_sandbox.outcome import Outcome
from kiln_sandbox.process_source import ProcessSource
from kiln_sandbox.program import Program

WORTH_FORKING = 0.25
"""The seconds that slow top levels must have taken in all, so that one hiccup decides nothing."""
# What these return would be out of date in a fork, and what they start would not be inherited.
_OF_THE_MOMENT = frozenset(
    """time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time now utcnow
    today getpid uuid1 alarm setitimer""".split()  # noqa: SIM905
)


@dataclass(eq=False)
class Series:
    """The calls to one program in one run. Give it to each `Sandbox.run`, and then close it."""

    setup_seconds: float = math.inf
    """The least time that the top level has taken, where none counts as quick."""
    obstacle: str | None = None
    """Why the top level has to run for every call, once that is known."""
    template: ProcessSource | None = None
    _spent: float = 0.0

    @property
    def is_slow(self) -> bool:
        return self._spent >= WORTH_FORKING and self.setup_seconds > 0

    def note(self, outcome: Outcome) -> None:
        """Learn from a call that ran the top level for itself."""
        if outcome.setup_seconds or not outcome.failure:
            self.setup_seconds = min(self.setup_seconds, outcome.setup_seconds)
            self._spent += outcome.setup_seconds

    def close(self) -> None:
        if self.template:
            self.template.retire()


def passing_value_in(program: Program) -> str | None:
    """Return the name of a clock, or the like, that the top level may read through its own code."""
    trees = syntax_trees(program)
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    unreached = [node for tree in trees for node in ast.walk(tree) if isinstance(node, kinds)]
    called = {name for tree in trees for name in called_at_once(tree)}
    while reached := [node for node in unreached if node.name in called]:
        unreached = [node for node in unreached if node.name not in called]
        parts = (part for node in reached for part in ast.walk(node) if isinstance(part, ast.Call))
        called.update(name for part in parts for name in called_at_once(part))
    return min(called & _OF_THE_MOMENT, default=None)
