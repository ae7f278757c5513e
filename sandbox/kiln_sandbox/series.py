"""Let a series of calls share a slow top level: it runs once, and each call is forked from it."""

import ast
import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kiln_sandbox.ahead import called_at_once, syntax_trees
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.loaded import CannotFork, load_template
from kiln_sandbox.outcome import Outcome
from kiln_sandbox.process import Process
from kiln_sandbox.process_source import ProcessSource
from kiln_sandbox.program import Program

if TYPE_CHECKING:
    from kiln_sandbox.linux.templates import LoadedTemplate

WORTH_FORKING = 0.25
"""The seconds that slow top levels must have taken in all, so that one hiccup decides nothing."""
# What these return would be out of date in a fork, and what they start would not be inherited.
_OF_THE_MOMENT = frozenset(
    """time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time now utcnow
    today getpid uuid1 alarm setitimer""".split()  # noqa: SIM905
)
# SQLite has a clock and a generator of its own, and every fork would draw the same numbers.
_IN_SQL = re.compile(r"random(blob)?\(\)?|'now'|current_(timestamp|time|date)|unixepoch\(\)", re.I)


@dataclass(eq=False)
class Series:
    """The calls to one program in one run. Give it to each `Sandbox.run`, and then close it."""

    setup_seconds: float = math.inf
    """The least time that the top level has taken, or 0 once it has been quick."""
    obstacle: str | None = None
    """Why the top level has to run for every call, once that is known."""
    _template: ProcessSource | None = None
    _spent: float = 0.0

    @property
    def wants_forks(self) -> bool:
        return self._spent >= WORTH_FORKING and self.setup_seconds > 0 and not self.obstacle

    def note(self, outcome: Outcome) -> None:
        """Learn from a call that ran the top level for itself."""
        if outcome.setup_seconds or not outcome.failure:
            self.setup_seconds = min(self.setup_seconds, outcome.setup_seconds)
            self._spent += outcome.setup_seconds

    def load(
        self, base: ProcessSource, program: Program, timeout: float, cancel: Cancel | None
    ) -> ProcessSource:
        """Return a template that lasts until the series is closed, or raise CannotFork."""
        try:
            if self.obstacle:  # Another thread has just found it.
                raise CannotFork(self.obstacle)
            if use := _passing_value_in(program):
                raise CannotFork(f"it {use}")
            self._template = load_template(base, program, timeout, cancel, is_strict=True)
        except CannotFork as obstacle:
            self.obstacle = str(obstacle)
            raise
        return self._template

    def close(self) -> None:
        if self._template:
            self._template.retire()


def as_if_fresh(outcome: Outcome, fork: Process, template: "LoadedTemplate") -> Outcome:
    """Add what the top level printed and was refused to a fork's outcome, if that can stand.

    A fork can neither write to the folder in which the top level ran, nor make a symbolic link.
    """
    said = " ".join([*outcome.refusals, outcome.failure.traceback if outcome.failure else ""])
    if template.root in said.replace(str(fork.scratch), ""):
        raise CannotFork("its calls use the folder in which it ran")
    if "symlink" in said or fork.has_started_program:
        raise CannotFork("its calls start programs or make links")
    first = template.loaded
    outcome.stdout, outcome.stderr = first.stdout + outcome.stdout, first.stderr + outcome.stderr
    outcome.refusals = tuple(dict.fromkeys(first.refusals + outcome.refusals))
    outcome.remedies = first.remedies + outcome.remedies
    return outcome


def _passing_value_in(program: Program) -> str | None:
    """Say how the top level may read a clock, or the like, through its own code."""
    trees, uses_sql = syntax_trees(program), any("sql" in name for name in program.packages)
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    unreached = [node for tree in trees for node in ast.walk(tree) if isinstance(node, kinds)]
    called = {name for tree in trees for name in called_at_once(tree)}
    while reached := [node for node in unreached if node.name in called]:
        unreached = [node for node in unreached if node.name not in called]
        parts = (part for node in reached for part in ast.walk(node) if isinstance(part, ast.Call))
        called.update(name for part in parts for name in called_at_once(part))
    texts = (
        node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    in_sql = (_IN_SQL.search(text) for text in texts if isinstance(text, str))
    found = [f"calls {name}()" for name in sorted(called & _OF_THE_MOMENT)]
    found += [f"may use {match[0]} in SQL" for match in in_sql if match and uses_sql]
    return found[0] if found else None
