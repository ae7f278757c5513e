"""Count how a run's conversations ended, and why some have no score."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from kiln_core.base.faults import Fault, fault_of
from kiln_core.rollouts.added_columns import is_finished
from kiln_core.rows.results import ScoredRow


@dataclass
class Outcomes:
    """Counts of conversations: `endings` for those that are scored, and `faults` for the rest."""

    endings: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    #: Those in which a request, or the whole attempt, needed another try.
    retried: int = 0
    tool_calls: int = 0
    #: By the tool's name, which in worlds is "world/tool".
    tool_errors: Counter[str] = field(default_factory=Counter)
    #: As "world/task": those that pass with nothing done, and those whose verifier is broken.
    passes_untouched: list[str] = field(default_factory=list)
    broken_verifiers: list[str] = field(default_factory=list)
    #: By "world/task", the episodes that earned 0 because the verifier failed on what they left.
    verifier_errors: Counter[str] = field(default_factory=Counter)
    #: The numbers of the rewarded rows that changed more than their task's solution does.
    beyond_solution: list[int] = field(default_factory=list)
    #: Episodes that were not run because their task passes with nothing done.
    left_out: int = 0


def was_played(row: ScoredRow) -> bool:
    return bool(row.errors or row.input.get("ended"))


def count_outcomes(rows: Iterable[ScoredRow], in_worlds: bool) -> Outcomes:
    found = Outcomes()
    untouched: dict[str, None] = {}
    broken: dict[str, None] = {}
    for row in rows:
        cells = row.input
        prefix = f"{cells['world']}/" if in_worlds else ""
        if is_finished(cells):
            found.endings[cells["ended"]] += 1
            found.tool_calls += cells["tool_calls"]
            found.tool_errors.update({prefix + t: n for t, n in cells["tool_errors"].items()})
        elif not row.errors:
            found.left_out += 1
        elif fault_of(row.errors[0]) is not Fault.STOPPED:
            found.faults[cells.get("fault") or "machinery"] += 1
        replies = cells.get("replies") or ()
        found.retried += cells.get("tries", 1) > 1 or any("tries" in each for each in replies)
        if in_worlds:
            task = prefix + cells["task"]
            if cells.get("passes_untouched"):
                untouched[task] = None
            if cells.get("fault") == "verifier":
                broken[task] = None
            if cells.get("beyond_solution"):
                found.beyond_solution.append(row.row)
            if cells.get("verifier_error"):
                found.verifier_errors[task] += 1
    found.passes_untouched, found.broken_verifiers = list(untouched), list(broken)
    return found
