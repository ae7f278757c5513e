"""The report on a rollout: a Report, with what only conversations have."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from kiln_core.base.words import percent
from kiln_core.batch.job import Options, output_path, run_job
from kiln_core.calls.engine import Engine
from kiln_core.calls.reply_cache import cached_run
from kiln_core.report import Report, ReportError
from kiln_core.report.cell_values import masked_json
from kiln_core.report.comparison import Comparison
from kiln_core.report.exports import replacing
from kiln_core.report.groups import Groups
from kiln_core.report.rows import RowList
from kiln_core.rollouts.added_columns import (
    CULPRITS,
    LAST_WORDS,
    OWN,
    PACKED_TOOLS,
    REWARD,
    is_finished,
    unpack_tools,
)
from kiln_core.rollouts.conversation import ENDINGS_IN_WORDS
from kiln_core.rollouts.outcomes import Outcomes, count_outcomes, was_played
from kiln_core.rollouts.report_rows import RolloutRows, read_rows
from kiln_core.rollouts.scorers import ConversationScorers, Rescoring, as_input
from kiln_core.rollouts.simulation import INSTRUCTION
from kiln_core.rollouts.solving import keep_solutions
from kiln_core.rollouts.tool_use import NO_CALLS, ToolUse, answered_calls, ends_in_a_broken_call
from kiln_core.rows.results import ScoreColumn, ScoredRow, ScoredRows
from kiln_core.rows.sinks import encode
from kiln_core.views.blocks import Block, Heading, Note, Table
from kiln_core.worlds.keeping import KeptSolutions

WORLD_TASK = ("world", "task")
LINES_SHOWN = 10
CALLED_ANY, NO_FAILED_CALL = "called a tool", "no call went wrong"


class RolloutReport(Report):
    """A report in which each row is one attempt at a task, with its transcript in `trace`.

    In worlds its first score is `reward`. `runner` is the one that `rescore` uses.
    """

    hint = (
        "More: .review(), .row(n), .by_task(), .tool_use, .compare(baseline), .rescore(scorers), "
        ".to_trajectories(path), .to_pandas()"
    )
    rows: RolloutRows

    def __init__(
        self,
        rows: ScoredRows,
        name: str,
        *,
        in_worlds: bool,
        problems: Sequence[str] = (),
        runner: Engine | None = None,
    ) -> None:
        view = RolloutRows.of(rows, in_worlds)
        super().__init__(view, task=(*WORLD_TASK, "task_input") if in_worlds else _task(rows))
        self.title, self.in_worlds, self.runner = name, in_worlds, runner
        self.unit = "episode" if in_worlds else "answer"
        #: What could not be read.
        self.problems = list(problems)

    @classmethod
    def read(cls, path: str | PathLike[str], runner: Engine | None = None) -> RolloutReport:
        """Return the report on an earlier run's output file, under the file's name."""
        rows, in_worlds = read_rows(path)
        return cls(rows, Path(path).stem, in_worlds=in_worlds, runner=runner)

    @property
    def reward(self) -> float | None:
        """The mean reward of the episodes that have one. Plain questions have only `scores`."""
        return self.scores[REWARD].mean if REWARD in self.scores else None

    @cached_property
    def outcomes(self) -> Outcomes:
        return count_outcomes(self.rows, self.in_worlds)

    @cached_property
    def tool_use(self) -> ToolUse:
        """Each tool's calls, bad arguments and errors, and the rows that called no tool."""
        return ToolUse(self.rows, self.in_worlds, self.unit)

    def by(self, column: str, *more: str) -> Groups:
        """Give each score for each value of these columns, over the episodes that were played."""
        rows, played = self.rows, len(self) - self.outcomes.left_out
        if 0 < played < len(self):
            rows = rows.only(was_played, played)
        return Groups(rows, self.tally, self.group_columns([column, *more]))

    def by_world(self) -> Groups:
        return self.by("world")

    def by_task(self) -> Groups:
        if self.in_worlds:
            return self.by(*WORLD_TASK)
        return self.by("task_input", *(name for name in self.task if name == INSTRUCTION))

    def compare(
        self,
        baseline: Report | str | PathLike[str],
        *,
        on: str | Sequence[str] = (),
        **scores: Any,
    ) -> Comparison:
        """Give this run minus `baseline`, a report or an output file, task by task.

        For plain questions, the use of the tools is compared too.
        """
        if isinstance(baseline, str | PathLike):
            baseline = self.read(baseline)
        if self.in_worlds or not isinstance(baseline, RolloutReport):
            return super().compare(
                baseline, on=on or (WORLD_TASK if self.in_worlds else ()), **scores
            )
        shared = [column for column in self.task if column in baseline.task]
        new, old = self._tool_reports(baseline) if not scores else (self, baseline)
        return Report.compare(new, old, on=on or shared, **scores)

    def _tool_reports(self, baseline: RolloutReport) -> tuple[Report, Report]:
        """Return both reports with scores added that say how each row used the tools."""
        ours, theirs = self.tool_use, baseline.tool_use
        if not (ours.conversations and theirs.conversations):
            return self, baseline
        both = {**theirs.tools, **ours.tools}
        called = [
            name
            for name in both
            if any(name in use.tools and use[name].calls for use in (ours, theirs))
        ]
        tools = called[:LINES_SHOWN] if len(both) > 1 else []
        names = [CALLED_ANY, *(f"called {name}" for name in tools), NO_FAILED_CALL]
        columns = dict.fromkeys(names, ScoreColumn("pass_fail", "tool use"))
        score = partial(_tool_scores, tools)
        new, old = (Report(r.rows.scored_by(columns, score), task=r.task) for r in (self, baseline))
        return new, old

    def rescore(
        self,
        scorers: Any,
        *,
        out: str | PathLike[str] | None = None,
        reuse: bool | None = None,
        cache: bool = False,
        **options: Any,
    ) -> RolloutReport:
        """Score these conversations with other scorers. The model is asked nothing.

        The options are `workers`, `overwrite`, `progress` and `cancel`, as for `score_rows`.
        """
        if (runner := self.runner) is None:
            raise ReportError("Scorers need a runner: use RolloutReport.read(path, runner).")
        kind = "worlds" if self.in_worlds else "questions"
        chosen = ConversationScorers.of(runner, scorers, kind, self.title, reuse)
        conversations = hashlib.sha256()
        for row in self.rows if out else ():
            conversations.update(encode(row.input.get("trace")))
        given = Options(out=output_path(out, self.rows.stored), **options)
        inputs = map(as_input, self.rows.as_stored())
        warnings: list[str] = []
        with cached_run(cache, given.out, given.overwrite, warnings) as cache_run:
            job = Rescoring(chosen.cached_as(cache_run), conversations.hexdigest())
            rows = run_job(
                runner, job, inputs, len(self), given, chosen.conditions, about=self.rows.about
            )
        rows.cautions += warnings
        return RolloutReport(rows, self.title, in_worlds=self.in_worlds, runner=runner)

    def keep_solutions(self, *rows: int, replace: bool = False) -> KeptSolutions:
        """Save passing episodes in the project, as the solutions of tasks that have none.

        Given rows' numbers, it keeps just those. They, or `replace`, replace a task's solution.
        """
        if not (self.in_worlds and self.runner):
            raise ReportError("Solutions need a run in worlds, and a runner: read(path, runner).")
        chosen = [self.rows.take([self.row(number).number])[0] for number in rows]
        return keep_solutions(self.runner, chosen or self.rows, replace or bool(rows))

    def to_trajectories(self, path: str | PathLike[str]) -> Path:
        """Write JSON Lines of OpenAI-style `messages` and `tools`, for the rows that count."""
        named = (*WORLD_TASK, "attempt") if self.in_worlds else (*self.task, "attempt")
        with replacing(self.export_path(path), "utf-8") as file:
            for row in self.rows.with_hidden():
                if is_finished(cells := row.input):
                    tools = unpack_tools(packed) if (packed := cells.get(PACKED_TOOLS)) else None
                    line: dict[str, Any] = {
                        "messages": list(map(_as_sent, cells["trace"])),
                        "tools": tools,
                    }
                    line |= {**row.scores, "model": self.title}
                    for name in (*named, "ended", "replies"):
                        if name != INSTRUCTION or LAST_WORDS not in cells:  # Then it is private.
                            line[f"{name}_original" if name in line else name] = cells.get(name)
                    file.write(masked_json(line) + "\n")
        return Path(path)

    def facts(self) -> dict[str, Any]:
        facts = super().facts() | vars(self.outcomes)
        facts |= {"model": self.title, "problems": self.problems, "tool_use": self.tool_use.facts()}
        if self.in_worlds:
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
        if self.tool_use.is_unused:
            yield Note(NO_CALLS, "warning")
        if found.passes_untouched:
            fate = "left out of the figures" if found.left_out else "counted all the same"
            yield _listed(found.passes_untouched, f"Passing on an untouched database, and {fate}")
        if found.beyond_solution:
            numbers = [f"row {number}" for number in found.beyond_solution]
            yield _listed(numbers, "Rewarded, but changed more than the task's solution does")
        if found.broken_verifiers:
            yield _listed(found.broken_verifiers, "With a broken verifier")
        if zeros := found.verifier_errors.total():
            what = f"Counted as 0, since the verifier failed on what the agent left ({zeros:,})"
            yield _listed(list(found.verifier_errors), what)

    def _sections(self) -> Iterator[Block]:
        if self.in_worlds and self.outcomes.endings:
            for groups in (self.by_world(), self.by_task()):
                if len(groups) > 1:
                    yield from groups.blocks(most=LINES_SHOWN)
        yield from self._ending_blocks()
        yield from self.tool_use.blocks()
        if len(self) and not self.scores:
            yield from RowList(self.rows, range(len(self)), "Answers").blocks()

    def _ending_blocks(self) -> Iterator[Block]:
        numeric = [name for name, column in self.rows.scores.items() if not column.is_label]
        found, first_score = self.outcomes, numeric[:1]
        if not (played := found.endings.total() + found.faults.total()):
            return
        again = f"{found.retried:,} needed another try" if found.retried else ""
        yield Heading("How they ended", again)
        sums: defaultdict[str, tuple[float, int]] = defaultdict(lambda: (0, 0))
        said: dict[str, str] = {}
        for row in self.rows:
            ended = row.input.get("ended") or ""
            if first_score and isinstance(score := row.scores.get(first_score[0]), float | int):
                sums[ended] = sums[ended][0] + score, sums[ended][1] + 1
            if ended and (last := (row.input.get("replies") or [{}])[-1]).get("error"):
                said.setdefault(ended, last["error"])
        lines = []
        for ended, count in found.endings.most_common():
            total, scored = sums[ended]
            mean = [f"{total / scored:.3f}" if scored else "–" for _ in first_score]
            lines.append(
                [ENDINGS_IN_WORDS.get(ended, ended), f"{count:,}", percent(count / played), *mean]
            )
        for culprit, count in found.faults.most_common():
            words = f"{CULPRITS[culprit]} (not counted)"
            lines.append(
                [words, f"{count:,}", percent(count / played), *("–" for _ in first_score)]
            )
        yield Table(["ending", f"{self.unit}s", "share", *first_score], lines)
        for ended, words in said.items():
            yield Note(f"Where {ENDINGS_IN_WORDS[ended]}, the server said: {words}")


def _task(rows: ScoredRows) -> list[str]:
    """List the columns that tell questions apart: the question, and the user's others."""
    columns = {name: None for row in rows for name in row.input}
    return ["task_input", *(name for name in columns if name not in OWN)]


def _tool_scores(tools: list[str], row: ScoredRow) -> dict[str, float]:
    if not is_finished(row.input):
        return {}
    called = {name for name, _ in answered_calls(row.input)}
    scores = {f"called {name}": float(name in called) for name in tools}
    is_broken = ends_in_a_broken_call(row.input)
    return scores | {
        CALLED_ANY: float(bool(called) or is_broken),
        NO_FAILED_CALL: float(not (row.input["tool_errors"] or is_broken)),
    }


def _as_sent(message: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in message.items() if name != "is_error"}


def _listed(tasks: list[str], what: str) -> Note:
    more = f", and {len(tasks) - LINES_SHOWN:,} more" if len(tasks) > LINES_SHOWN else ""
    return Note(f"{what}: {', '.join(tasks[:LINES_SHOWN])}{more}.", "warning")
