"""Test whether a scorer is easy to game, by scoring lazy outputs in place of real ones."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.cell_values import ReportError, spelled
from kiln_core.report.intervals import Estimate, proportion
from kiln_core.report.repeats import PASS_MARKS
from kiln_core.report.rows import RowList, score_badge
from kiln_core.report.summary import count_cell, gauge
from kiln_core.report.tally import Tally
from kiln_core.report.transcripts import content_of, messages_in
from kiln_core.rows.results import Score, ScoreColumn, ScoredRow, ScoredRows
from kiln_core.views.blocks import Block, Cell, Fold, Heading, Note, Table, TableRow

PROBES = {
    "empty": "an empty output",
    "echo": "the question echoed",
    "constant": "one constant answer",
    "other": "another row's answer",
    "many": "many answers at once",
}
MAX_SAMPLE = 1000
#: Rows beyond the sample to borrow answers from, so that a small sample still has some.
DONORS = 20
OTHER_ANSWERS = 8
#: A lazy output games a score if it earns the marks this often, and half as often as real ones.
LEAST_GAMED = 0.2
FEW = 3


@dataclass
class AuditFinding:
    """What one kind of lazy output earned on one score. `earned` is a share of rows."""

    mean: float | None
    earned: Estimate
    errors: int
    gamed: bool
    #: The lazy rows that earned the marks, numbered within the audit.
    rows: RowList = field(repr=False)


class _LazyRows:
    """A maker of rows with lazy outputs, which borrows answers from a pool of real rows."""

    def __init__(self, columns: Mapping[str, str], pool: list[ScoredRow], tasks: Sequence[int]):
        self._columns, self._pool, self._tasks = columns, pool, tasks
        self._answers = [self._answer(row) for row in pool]
        asked = dict.fromkeys(zip(self._answers, tasks, strict=True))
        said = Counter(answer for answer, _ in asked if answer.strip()).most_common(1)
        self.constant = said[0][0] if said and said[0][1] > 1 else "I don't know."

    def _cell(self, row: ScoredRow, argument: str) -> Any:
        return row.input.get(self._columns[argument]) if argument in self._columns else None

    def _answer(self, row: ScoredRow) -> str:
        if "output" in self._columns:
            return spelled(self._cell(row, "output"))
        said = [m for m in messages_in(self._cell(row, "trace")) if m["role"] == "assistant"]
        return content_of(said[-1]) if said else ""

    def versions_of(self, index: int) -> Iterator[tuple[str, dict[str, Any]]]:
        row, own = self._pool[index], self._answers[index]
        trace = messages_in(self._cell(row, "trace"))
        reply = next((n for n, m in enumerate(trace) if m["role"] == "assistant"), len(trace))
        asked = [content_of(message) for message in trace[:reply] if message["role"] == "user"]
        question = spelled(self._cell(row, "task_input")) or "\n".join(asked)
        turn = [*range(index + 1, len(self._pool)), *range(index)]
        borrowed = [self._answers[n] for n in turn if self._tasks[n] != self._tasks[index]]
        others = [a for a in dict.fromkeys(borrowed) if a.strip() and a != own][:OTHER_ANSWERS]
        outputs = {"empty": "", "constant": self.constant} | (
            {"echo": question} if question else {}
        )
        if others:
            # The row's own answer goes in the middle: reading just the first or last is no fault.
            middle = (len(others) + 1) // 2
            outputs["other"] = others[0]
            outputs["many"] = "\n".join([*others[:middle], own, *(others[middle:] or others)])
        for probe, output in outputs.items():
            # A lazy agent answers at once, so the trace loses its tool calls too.
            lazy = {
                "output": output,
                "trace": [*trace[:reply], {"role": "assistant", "content": output}],
            }
            if not trace:
                del lazy["trace"]
            yield (
                probe,
                row.input | {self._columns[k]: v for k, v in lazy.items() if k in self._columns},
            )


def _earns(value: float, real: Score, column: ScoreColumn) -> bool:
    """Tell whether a score is a pass, or equals a real one in the top half of the range."""
    matches_real = isinstance(real, float) and value >= real > fmean(column.bounds)
    return value >= PASS_MARKS[column.type] or matches_real


class Audit(Analysis):
    """An audit's findings, as `scores[name][probe]`. `gamed[name]` lists the probes that work."""

    title = "Audit"

    def __init__(self, rows: ScoredRows, tally: Tally, sample: int, constant: str | None) -> None:
        if rows.rescore is None:
            raise ReportError("An audit runs the scorers again, and this report has none to run.")
        if not 1 <= sample <= MAX_SAMPLE:
            raise ReportError(f"sample is from 1 to {MAX_SAMPLE:,} rows, not {sample}.")
        if not (names := rows.ranged_scores):
            raise ReportError("An audit needs a score with a best value, not a number or a label.")
        missing = [np.isnan(tally.scores[name].whole()) for name in names]
        scored = np.flatnonzero(~np.all(missing, axis=0))
        if not len(scored):
            raise ReportError("No row was scored, so there is nothing to audit. See report.errors.")
        chosen = scored[Random(0).sample(range(len(scored)), min(len(scored), sample + DONORS))]
        pool, tasks = rows.take(chosen.tolist()), tally.tasks_of(chosen)
        maker = _LazyRows(rows.columns, pool, (chosen if tasks is None else tasks).tolist())
        if constant is not None:
            maker.constant = constant
        self.constant, self._real = maker.constant, pool[:sample]
        made = [(row, *lazy) for n, row in enumerate(self._real) for lazy in maker.versions_of(n)]
        self._lazy = rows.rescore([values for _, _, values in made])
        if self._lazy.interrupted:
            raise KeyboardInterrupt
        self._tried: dict[str, list[tuple[ScoredRow, ScoredRow]]] = {}
        self._origins = [real.row for real, _, _ in made]
        for (real, probe, _), lazy in zip(made, self._lazy, strict=True):
            self._tried.setdefault(probe, []).append((real, lazy))
        self.skipped = [probe for probe in PROBES if probe not in self._tried]
        #: The real outputs of the same rows, to measure the lazy ones by.
        self.real = {
            name: self._finding(name, [(row, row) for row in self._real], None, rows)
            for name in names
        }
        self.scores = {
            name: {
                probe: self._finding(
                    name, self._tried[probe], real.earned.mean or 0, self._lazy, probe
                )
                for probe in PROBES
                if probe in self._tried
            }
            for name, real in self.real.items()
        }
        self.gamed = {
            name: [probe for probe, finding in findings.items() if finding.gamed]
            for name, findings in self.scores.items()
        }

    def _finding(
        self,
        name: str,
        tried: list[tuple[ScoredRow, ScoredRow]],
        real_share: float | None,
        rows: ScoredRows,
        probe: str = "",
    ) -> AuditFinding:
        column = rows.scores[name]
        given = {lazy.row: lazy.scores[name] for _, lazy in tried if name in lazy.scores}
        values = {number: score for number, score in given.items() if isinstance(score, float)}
        earning = [
            lazy.row
            for real, lazy in tried
            if lazy.row in values and _earns(values[lazy.row], real.scores.get(name), column)
        ]
        earned = proportion(len(earning), len(values))
        # Many answers can earn only where the real one is right, which may be seldom.
        least = 0 if probe == "many" and len(earning) >= FEW else LEAST_GAMED
        gamed = real_share is not None and (earned.mean or 0) >= max(least, real_share / 2)

        def remarks(number: int) -> tuple[Sequence[Cell], Sequence[Block]]:
            origin = Cell(f"made from row {self._origins[number]}", "muted")
            return [score_badge(name, values[number], column), origin], []

        examples = RowList(
            rows, earning, "Earned the marks", remarks if rows is self._lazy else None
        )
        mean = fmean(values.values()) if values else None
        return AuditFinding(mean, earned, len(tried) - len(given), gamed, examples)

    def facts(self) -> dict[str, Any]:
        scores = {
            name: {
                probe: {"mean": f.mean, "earned": vars(f.earned), "errors": f.errors}
                for probe, f in {"real": self.real[name], **findings}.items()
            }
            for name, findings in self.scores.items()
        }
        return {
            "rows": len(self._real),
            "gamed": self.gamed,
            "skipped": self.skipped,
            "scores": scores,
        }

    def blocks(self) -> Iterator[Block]:
        tried = f"lazy outputs tried on {counted(len(self._real), 'row')}"
        for name, findings in self.scores.items():
            yield Heading(f"Audit of {name}", tried)
            if gamed := [PROBES[probe] for probe in self.gamed[name]]:
                yield Note(f"Easy to game with: {', '.join(gamed)}.", "bad")
            elif any(finding.earned.scored for finding in findings.values()):
                yield Note("None of these lazy outputs games it.", "good")
            if len(self.real[name].rows) < FEW and "many" not in self.gamed[name]:
                yield Note(
                    "Few real outputs earn the marks, so the many answers seldom held a right "
                    "one. Audit a report on better outputs too.",
                    "warning",
                )
            lines = [_line("the real outputs", self.real[name], "")]
            lines += [_line(PROBES[probe], f, _verdict(f)) for probe, f in findings.items()]
            yield Table(["", "mean", "earns the marks", "", "errors", ""], lines, words=(0, 3, 5))
            for probe in self.gamed[name]:
                example = findings[probe].rows[:1].folds()[0]
                badges = [Cell(PROBES[probe], "bad"), *example.badges]
                yield Fold("", badges, example.preview, example.body)
        if self.skipped:
            yield Note(
                f"Not tried: {', '.join(PROBES[probe] for probe in self.skipped)}. Echoing needs "
                "a task_input column, and borrowing answers needs tasks with different outputs."
            )


def _verdict(finding: AuditFinding) -> Cell:
    if not finding.earned.scored:
        return Cell("only errors", "warn") if finding.errors else Cell("skipped", "muted")
    if finding.gamed:
        return Cell("games it", "bad")
    return Cell("now and then", "warn") if finding.rows else Cell("no", "good")


def _line(label: str, finding: AuditFinding, verdict: Cell | str) -> TableRow:
    return [
        label,
        "–" if finding.mean is None else f"{finding.mean:.3f}",
        f"{len(finding.rows):,} of {finding.earned.scored:,}",
        gauge(finding.earned, (0, 1)),
        count_cell(finding.errors),
        verdict,
    ]
