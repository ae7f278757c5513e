"""The report on many episodes: a Report, with what only episodes have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from kiln_core.base.words import counted, percent
from kiln_core.report import Report, ReportError
from kiln_core.report.comparison import Comparison
from kiln_core.report.exports import replacing
from kiln_core.report.groups import Groups
from kiln_core.report.values import masked_json
from kiln_core.rollouts.definitions import PACKED, RowsWithoutTools, unpack
from kiln_core.rollouts.episodes import REWARD
from kiln_core.rollouts.faults import CULPRITS
from kiln_core.rows.results import ScoreColumn, ScoredRows, decode_row
from kiln_core.views.blocks import Block, Heading, Note, Table

TASK = ("world", "task")
SCORER_COLUMNS = ("task_input", "output", "trace")
LINES_SHOWN = 10


@dataclass
class Outcomes:
    """`endings` counts the episodes that have a reward, and `faults` those that lack one."""

    endings: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    retried: int = 0
    tool_calls: int = 0
    #: By "world/tool".
    tool_errors: Counter[str] = field(default_factory=Counter)
    #: As "world/task": those that pass with nothing done, and those whose verifier is broken.
    passes_untouched: list[str] = field(default_factory=list)
    broken_verifiers: list[str] = field(default_factory=list)
    #: Episodes that were not run because their task passes with nothing done.
    left_out: int = 0


def _outcomes(rows: ScoredRows) -> Outcomes:
    found = Outcomes()
    untouched: dict[str, None] = {}
    broken: dict[str, None] = {}
    for row in rows:
        cells, world = row.input, row.input["world"]
        task = f"{world}/{cells['task']}"
        if row.errors:
            found.faults[cells.get("fault", "machinery")] += 1
        elif row.scores:
            found.endings[cells["ended"]] += 1
            found.tool_calls += cells["tool_calls"]
            found.tool_errors.update({f"{world}/{t}": n for t, n in cells["tool_errors"].items()})
        else:
            found.left_out += 1
        found.retried += cells.get("tries", 1) > 1
        if cells.get("passes_untouched"):
            untouched[task] = None
        if cells.get("fault") == "verifier":
            broken[task] = None
    found.passes_untouched, found.broken_verifiers = list(untouched), list(broken)
    return found


class RolloutReport(Report):
    """A row is an episode. Its one score is `reward`, and its transcript is the column `trace`."""

    unit = "episode"
    hint = (
        "More: .by_task(), .row(n), .compare(baseline), .outcomes, .to_trajectories(path), "
        ".to_pandas()"
    )

    def __init__(self, rows: ScoredRows, *, problems: Sequence[str] = ()) -> None:
        rows = self._episodes = RowsWithoutTools.of(rows)
        rows.columns = {column: column for column in SCORER_COLUMNS}
        rows.arguments = lambda row: {column: row.get(column) for column in SCORER_COLUMNS}
        super().__init__(rows, task=(*TASK, "task_input"))
        #: What could not be read.
        self.problems = list(problems)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> RolloutReport:
        """The report on an earlier run's output file, under the file's name. Nothing is run."""
        stored, count = Path(path).expanduser().absolute(), 0
        try:
            with stored.open("rb") as file:
                for line in file:
                    if not line.endswith(b"\n") and count:
                        break  # The run was killed in the middle of this line.
                    row = decode_row(line)
                    if row.row != count or not {*TASK, "attempt"} <= row.input.keys():
                        raise msgspec.DecodeError
                    count += 1
        except OSError as error:
            raise ReportError(f"Cannot read {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeError):
            raise ReportError(
                f"Line {count + 1} of {path} is not the episode that belongs there. Give the file "
                "that out= (--out) wrote, as it wrote it."
            ) from None
        return cls(ScoredRows({REWARD: ScoreColumn("pass_fail", stored.stem)}, stored, count))

    @property
    def reward(self) -> float | None:
        """The mean over the episodes that have one."""
        return self.scores[REWARD].mean

    @cached_property
    def outcomes(self) -> Outcomes:
        return _outcomes(self.rows)

    def by_world(self) -> Groups:
        return self.by("world")

    def by_task(self) -> Groups:
        return self.by(*TASK)

    def compare(
        self,
        baseline: Report | str | PathLike[str],
        *,
        on: str | Sequence[str] = TASK,
        **scores: Any,
    ) -> Comparison:
        """This model minus `baseline`, a report or an output file, task by task."""
        if isinstance(baseline, str | PathLike):
            baseline = self.read(baseline)
        return super().compare(baseline, on=on, **scores)

    def to_trajectories(self, path: str | PathLike[str]) -> Path:
        """JSON Lines of OpenAI-style `messages` and `tools`, for episodes with a `reward`."""
        with replacing(self._spare(path), "utf-8") as file:
            for row in self._episodes.with_tools():
                if row.scores:
                    tools = unpack(packed) if (packed := row.input.get(PACKED)) else None
                    line = {"messages": row.input["trace"], "tools": tools}
                    line |= {**row.scores, "model": self.title}
                    line |= {name: row.input[name] for name in (*TASK, "attempt", "ended")}
                    file.write(masked_json(line) + "\n")
        return Path(path)

    def facts(self) -> dict[str, Any]:
        facts = super().facts() | vars(self.outcomes)
        facts |= {"model": self.title, "problems": self.problems}
        for name, groups in (("worlds", self.by_world), ("by_task", self.by_task)):
            facts[name] = groups().facts()["groups"] if len(self) else []
        return facts

    def _counts(self) -> tuple[int, int]:
        episodes, tasks = super()._counts()
        if left_out := self.outcomes.left_out:
            return episodes - left_out, tasks - len(self.outcomes.passes_untouched)
        return episodes, tasks

    def _remarks(self) -> Iterator[Block]:
        found = self.outcomes
        for problem in self.problems[:LINES_SHOWN]:
            yield Note(f"Not run: {problem}", "warning")
        if found.passes_untouched:
            fate = "left out of the figures" if found.left_out else "counted all the same"
            yield _listed(found.passes_untouched, f"Passing on an untouched database, and {fate}")
        if found.broken_verifiers:
            yield _listed(found.broken_verifiers, "With a broken verifier")

    def _sections(self) -> Iterator[Block]:
        found = self.outcomes
        if found.endings:
            for groups in (self.by_world(), self.by_task()):
                if len(groups) > 1:
                    yield from groups.blocks(most=LINES_SHOWN)
        endings = [(name, count) for name, count in found.endings.most_common()]
        endings += [(f"{CULPRITS[c]} (no reward)", n) for c, n in found.faults.most_common()]
        if played := len(self) - found.left_out:
            again = f"{found.retried:,} needed another try" * bool(found.retried)
            yield Heading("Why episodes ended", again)
            lines = [[name, f"{count:,}", percent(count / played)] for name, count in endings]
            yield Table(["ending", "episodes", "share"], lines)
        if errors := found.tool_errors.total():
            yield Heading("Tool errors", f"{errors:,} in {counted(found.tool_calls, 'call')}")
            worst = found.tool_errors.most_common(LINES_SHOWN)
            yield Table(["tool", "errors"], [[name, f"{count:,}"] for name, count in worst])


def _listed(tasks: list[str], what: str) -> Note:
    more = f", and {len(tasks) - LINES_SHOWN:,} more" * (len(tasks) > LINES_SHOWN)
    return Note(f"{what}: {', '.join(tasks[:LINES_SHOWN])}{more}.", "warning")
