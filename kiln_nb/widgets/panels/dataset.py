"""The panel that scores a data file or a task's runs, and keeps each run with its report."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core.base.errors import KilnError
from kiln_core.store import CodeScorer
from kiln_core.views.blocks import Note
from kiln_nb.session.scoring_runs import ScoringRun, ScoringRuns
from kiln_nb.session.unsaved import folder_of
from kiln_nb.widgets.artifact_page import ArtifactPage, Output, Panel
from kiln_nb.widgets.data_file import OPTIONS, PATH, DataFileFields, in_form_words
from kiln_nb.widgets.exporting import export
from kiln_nb.widgets.page import FieldError, Notice, lock
from kiln_nb.widgets.panels.scorer_run import TaskChooser
from kiln_nb.widgets.panels.tests import TestsPanel
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.report import Report
    from kiln_core.report.comparison import Comparison
    from kiln_nb.widgets.reviewing import ReviewControls

TASK, CACHE, EXPORT = "dataset task", "dataset cache", "report file"
DRAW_EVERY_SECONDS = 0.3


@dataclass
class ShownRun:
    """A run with its report, the report's name in the notebook, and the change from a baseline."""

    run: ScoringRun
    report: Report
    variable: str
    comparison: Comparison | None


class DatasetPanel(Panel):
    """The panel that scores a dataset. Its output's value is a `ShownRun`."""

    name, label = "dataset", "Score a dataset"
    option_labels = OPTIONS

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self.file, self.task = DataFileFields(page), TaskChooser(page, TASK)
        page.values |= {CACHE: False, EXPORT: "report.html"}
        #: The rows done and the total, while a run goes on.
        self.progress: tuple[int, int | None] | None = None
        self.is_reviewing = False
        self._controls: ReviewControls | None = None
        self._drawn_at = 0.0

    @property
    def runs(self) -> ScoringRuns:
        return ScoringRuns(folder_of(self.page.project), self.page.key)

    def inputs(self) -> dict[str, Any]:
        return self.file.typed() | {TASK: self.page.values[TASK]}

    def reload(self) -> None:
        self.task.reload()

    def edited(self, field: str) -> None:
        self.task.edited(field)
        self.file.edited(field)
        if self._controls:
            self._controls.edited(field)

    def take_over(self, before: Panel) -> None:
        super().take_over(before)
        self.page.values[CACHE] = before.page.values[CACHE]
        self.file.refresh()

    def offers(self) -> Iterator[Notice]:
        yield from super().offers()
        if self._controls and self.is_reviewing:
            yield from self._controls.notices()

    # Scoring

    def on_score_file(self) -> None:
        if not self.page.values[PATH].strip():
            raise FieldError(PATH, "Give the path of a data file.")
        self.file.refresh()
        self._score(self.runs.new(self.inputs(), False, str(self.file.path)))

    def on_score_task(self) -> None:
        self._score(self.runs.new(self.inputs(), True, self.task.chosen().id))

    def on_continue(self, id: str) -> None:
        self._score(self._recall(id))

    def _score(self, run: ScoringRun) -> None:
        page, runs, field = self.page, self.runs, TASK if run.is_task else PATH
        scorer, is_new = page.artifact(), not runs.output_of(run).exists()
        run.fields[CACHE] = page.values[CACHE]
        options: dict[str, Any] = {"cache": bool(page.values[CACHE]), "out": runs.output_of(run)}
        rows: object = run.source
        if run.is_task:
            rows = page.session.require_project().tasks[run.source]
        else:
            options |= self.file.options() | {"columns": self.file.columns()}
        self.progress = None

        def work(cancel: Cancel) -> Output:
            runs.keep(run)  # So that it can be continued even if the kernel dies.
            try:
                report = page.session.runner.score_rows(
                    [scorer], rows, cancel=cancel, progress=self._advance, **options
                )
                if not (len(report) or report.rows.interrupted):
                    raise KilnError("It holds nothing to score.")
            except (KilnError, OSError) as error:
                if is_new:
                    runs.drop(run)
                if getattr(error, "remedy", None):
                    raise
                raise FieldError(field, _reworded(error, runs.output_of(run))) from None
            run.describe(report)
            runs.keep(run)
            runs.drop_old()
            self._say_if_left(run)
            return self._output(runs, run, report, runs.before(run) if run.is_finished else None)

        self.is_reviewing = False
        self.produce("score", work)

    def _advance(self, done: int, total: int | None) -> None:
        self.progress = done, total
        if time.monotonic() - self._drawn_at > DRAW_EVERY_SECONDS:
            self._drawn_at = time.monotonic()
            self.page.frame.draw()

    def _say_if_left(self, run: ScoringRun) -> None:
        with lock:
            if not (self.page.is_shown or run.is_finished):
                self.page.frame.page.tell(
                    f"Scoring stopped after {run.rows:,} rows, when you left that page. "
                    f"Continue is under “{self.label}” on the page of {self.page.key}.",
                    "warn",
                )

    def _output(
        self, runs: ScoringRuns, run: ScoringRun, report: Report, baseline: ScoringRun | None
    ) -> Output:
        from kiln_core.views.layout import as_html

        if not run.is_task:  # A report that was read back does not know which file to spare.
            report.rows.input_file = Path(run.source).resolve()
        comparison, html = None, Markup(report.html)
        if baseline:
            try:
                comparison = report.compare(runs.output_of(baseline))
                comparison.title = "Change from the earlier run"
                html = comparison.html + Markup('<div class="kf-foot">{}</div>').format(html)
            except KilnError as error:
                cause = str(error).partition(". ")[0].rstrip(".")
                html += as_html([Note(f"It cannot be compared with the earlier run. {cause}.")])
        variable = self.page.session.bind_report(self.page.key, report)
        return Output(ShownRun(run, report, variable, comparison), html)

    # Earlier runs

    def _find(self, id: str) -> ScoringRun:
        if found := next((run for run in self.runs.all() if run.id == id), None):
            return found
        raise KilnError("That run is no longer kept.")

    def _recall(self, id: str) -> ScoringRun:
        """Find a run, and put the fields back as they were for it."""
        run = self._find(id)
        self.file.fill(run.fields)
        return run

    def on_open(self, id: str) -> None:
        from kiln_core.report import Report
        from kiln_core.scoring.work import digest_of

        runs, run = self.runs, self._recall(id)
        is_current = self.page.shown and run.version.endswith(digest_of(self.page.shown))
        inputs = {name: value for name, value in run.fields.items() if name != CACHE}
        made_from = Output(None, Markup(), basis=is_current and self.page.basis(), inputs=inputs)
        self._show(
            made_from,
            lambda: self._output(runs, run, Report.read(runs.output_of(run)), runs.before(run)),
        )

    def on_compare(self, id: str) -> None:
        if self.output:
            shown, baseline = self.output.value, self._find(id)
            self._show(
                self.output, partial(self._output, self.runs, shown.run, shown.report, baseline)
            )

    def _show(self, made_from: Output, make: Callable[[], Output]) -> None:
        """Make an output on a thread, which is as old as `made_from` says."""

        def show(output: Output) -> None:
            self.output = replace(output, basis=made_from.basis, inputs=made_from.inputs)
            self.is_reviewing = False

        self.page.start("read", lambda cancel: partial(show, make()))

    def spell_date(self, run: ScoringRun) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(int(run.id) / 1e9))

    # The report

    def on_summary(self) -> None:
        self.is_reviewing = False

    def on_review(self) -> None:
        from kiln_core.report import Review
        from kiln_nb.widgets.reviewing import ReviewControls

        if self.output is None:
            return
        report = self.output.value.report
        if not (self._controls and self._controls.report is report):
            self._controls = ReviewControls(self.page, Review(report), self._scorer, self._keep)
        self.is_reviewing = True

    @property
    def controls(self) -> ReviewControls | None:
        return self._controls if self.is_reviewing else None

    def _scorer(self, source: str) -> CodeScorer:
        scorer: CodeScorer = self.page.artifact()
        return scorer

    def _keep(self, scorer: CodeScorer, record: Callable[[], str]) -> None:
        if not (tests := self.page.panel(TestsPanel)).can_be_edited:
            raise KilnError("An archived version takes no new tests.")
        tests.add_recorded(record)

    def on_export(self) -> None:
        if self.output is None:
            return
        shown: ShownRun = self.output.value
        path, report = Path(self.page.values[EXPORT].strip()).expanduser(), shown.report
        sections = [shown.comparison] if shown.comparison else []
        writers: dict[str, Callable[[Path], Path]] = {
            ".html": lambda to: report.to_html(to, *sections),
            ".csv": report.to_csv,
            ".jsonl": report.save,
        }
        if (write := writers.get(path.suffix.lower())) is None:
            raise FieldError(EXPORT, "Name the file .html, .csv or .jsonl.")
        export(self.page, EXPORT, "The report is", write)


def _reworded(error: Exception, out: Path) -> str:
    """Word an error for the form, which has fields for options and no output file to speak of."""
    from kiln_core.rows.stamps import START_AFRESH

    cause, was_refused, _ = str(error).partition(START_AFRESH)
    if was_refused:
        return f"{cause.replace(str(out), 'this run')}Score it again from the start."
    return in_form_words(cause)
