"""The controls for browsing and labelling a report's rows, on their own page or in a panel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from markupsafe import Markup

from kiln_core import testing
from kiln_core.base.errors import KilnError
from kiln_core.report import Review, Selection
from kiln_core.report.cell_values import shown
from kiln_core.report.made_from import provenance
from kiln_core.report.review import PAGE_ROWS
from kiln_core.report.rows import row_badges, row_fields, score_badge
from kiln_core.store import CodeScorer
from kiln_core.views.blocks import Cell
from kiln_core.views.layout import as_html, line
from kiln_nb.display.card_builder import CardBuilder
from kiln_nb.options import cell_of_tests
from kiln_nb.widgets.exporting import export
from kiln_nb.widgets.page import Button, FieldError, Frame, Notice, Page
from kiln_sandbox.secrets import mask

FILTERS = ("review score", "review show", "review order", "review column", "review value")
ORDERS = [("input", "In order"), ("lowest", "Lowest first"), ("highest", "Highest first")]
#: Makes a test with the function that it is given, and puts the test somewhere.
KeepTest = Callable[[CodeScorer, Callable[[], str]], object]


class ListedRow(NamedTuple):
    number: int
    badges: list[Cell]
    label: str
    preview: str


class ReviewControls:
    """The handler of a page's actions that start with "review.", and its template's data.

    A select's value is a place in its options, so that no text of the rows has to come back.
    """

    def __init__(
        self,
        page: Page,
        review: Review,
        find_scorer: Callable[[str], CodeScorer],
        keep_test: KeepTest,
    ) -> None:
        self.page, self.review, self.report = page, review, review.report
        self._find_scorer, self._keep_test = find_scorer, keep_test
        self._scores = list(self.report.rows.scores)
        self._columns = list(dict.fromkeys([*self.report.tally.columns, *self._scores]))
        self._last_labelled: int | None = None
        page.parts["review"] = self
        self._reset_fields()
        page.values |= {"review label": "", "review export": "labels.csv"}

    def _reset_fields(self) -> None:
        self.page.values |= dict.fromkeys(FILTERS, "0") | {
            "review score": str(self._scores.index(self.review.score)),
            "review search": "",
        }

    # What the template shows

    def options(self, field: str) -> list[tuple[str, str]]:
        return [(str(place), line(words)) for place, (_, words) in enumerate(self._choices(field))]

    def _choices(self, field: str) -> list[tuple[str, str]]:
        match field.removeprefix("review "):
            case "score":
                return [(name, name) for name in self._scores]
            case "show":
                return list(self.review.filters().items())
            case "order":
                return ORDERS
            case "column":
                return [("", "Any group"), *((name, f"By {name}") for name in self._columns)]
        column = self._chosen("review column")
        groups = self.review.groups(column) if column else {}
        return [(value, f"{line(value, 40) or '(blank)'} ({n:,})") for value, n in groups.items()]

    def _chosen(self, field: str) -> str:
        choices, place = self._choices(field), self.page.values[field]
        return choices[int(place)][0] if place.isdecimal() and int(place) < len(choices) else ""

    def listed(self) -> list[ListedRow]:
        rows, score, listed = self.report.rows, self.review.score, []
        for row in self.review.page():
            badges = [Cell("error", "bad")] if row.errors else []
            if score in row.scores:
                badge = score_badge(score, row.scores[score], rows.scores[score])
                badges.insert(0, Cell(line(badge.text.removeprefix(score), 24), badge.tone))
            first = next(iter(row.input.values()), "")
            output = shown(row.input.get(rows.columns.get("output", ""), first))
            preview = f"{rows.caption(row)} → {output}" if rows.caption else output
            label = line(self.review.labels.get(row.row, ""), 24)
            listed.append(ListedRow(row.row, badges, label, line(preview, 190) or "(empty)"))
        return listed

    def open_row(self) -> tuple[list[Cell], Markup]:
        """Return the badges and the whole content of the row that is open."""
        rows = self.report.rows
        [row] = rows.take([self.review.number or 0])
        return row_badges(rows, row, len(row.scores)), as_html(row_fields(rows, row, full=True))

    def keys(self) -> list[tuple[str, str]]:
        """Pair each label that has a button with its key: a letter for a verdict, else a digit."""
        choices = self.review.choices()
        is_verdict = self.report.rows.scores[self.review.score].type.startswith("pass_fail")
        return [(each[0] if is_verdict else str(n), each) for n, each in enumerate(choices, 1)]

    @property
    def takes_typed_label(self) -> bool:
        return not self.report.rows.scores[self.review.score].has_range

    def agreement(self) -> Markup | None:
        found = self.review.agreement()
        return as_html(found.tables()) if found else None

    @property
    def row_for_test(self) -> int | None:
        """The open row if it has a label, or else the row that was labelled last."""
        rows = (self.review.number, self._last_labelled)
        return next((number for number in rows if number in self.review.labels), None)

    def notices(self) -> Iterator[Notice]:
        review = self.review
        if review.saved.problem:
            yield Notice(review.saved.problem, "warn")
        for score, labels in review.saved.others(review.score).items():
            if count := len(labels.keys() - review.labels.keys()):
                adopt = Button(mask(f"Use them for {review.score}"), partial(review.adopt, score))
                text = f"{count:,} of these rows were labelled for another score, {score}."
                yield Notice(text, "warn", [adopt])

    # Input

    def edited(self, field: str) -> None:
        if field == "review score":
            self.review.select(Selection(), self._chosen(field))
            self.page.values["review show"], self._last_labelled = "0", None
        elif field == "review column":
            self.page.values["review value"] = "0"
        # A search reads every row, so it waits for Enter, unless it has been emptied.
        if field in FILTERS or (field == "review search" and not self.page.values[field]):
            self.on_select()

    def on_select(self) -> None:
        column = self._chosen("review column")
        selection = Selection(
            self._chosen("review show") or "all",
            (column, self._chosen("review value")) if column else None,
            self.page.values["review search"],
            self._chosen("review order") or "input",
        )
        self.review.select(selection)

    def on_move(self, rows: str) -> None:
        self.review.move(int(rows))

    def on_turn(self, pages: str) -> None:
        review = self.review
        review.move(review.page_start + int(pages) * PAGE_ROWS - review.place)

    def on_open(self, number: str) -> None:
        selection = self.review.selection
        self.review.go_to(int(number))
        if self.review.selection != selection:
            self._reset_fields()

    def on_label(self, place: str) -> None:
        self._label(self.review.choices()[int(place)])

    def on_type_label(self) -> None:
        try:
            self._label(self.page.values["review label"].strip() or None)
        except KilnError as error:
            raise FieldError("review label", str(error)) from None
        self.page.values["review label"] = ""

    def on_clear(self) -> None:
        self._label(None)

    def _label(self, label: str | None) -> None:
        if (number := self.review.number) is not None:
            self.review.label(number, label)
            if label is not None:
                self._last_labelled = number
                self.review.move(1)

    def on_test(self) -> None:
        if (number := self.row_for_test) is None:
            raise KilnError("Label the row first. The test expects the score that you give it.")
        review, row = self.review, self.report.row(number)
        scorer = self._find_scorer(self.report.rows.scores[review.score].source)
        expected = {review.score.rpartition(".")[2]: review.value_of(review.labels[number])}
        runner = self.page.session.runner
        self._keep_test(scorer, partial(testing.from_row, runner, scorer, row, expected))

    def on_export(self) -> None:
        export(self.page, "review export", "The labelled rows are", self.review.export)


class ReviewPage(Page):
    """The page that `report.review()` shows."""

    template = "review_page.html"

    def __init__(self, frame: Frame, review: Review) -> None:
        super().__init__(frame)
        self.title, self.made_from = review.report.title, provenance(review.report.rows)
        self.controls = ReviewControls(self, review, self._scorer, self._put_in_cell)

    def static(self) -> CardBuilder:
        notes = ["Run this cell to read and label the rows."]
        return CardBuilder(self.title, [("review", "muted")], notes=notes)

    def banners(self) -> Iterator[Notice]:
        return self.controls.notices()

    def catch_up(self) -> bool:
        return self.controls.review.saved.catch_up()

    def edited(self, name: str) -> None:
        self.controls.edited(name)

    def _scorer(self, source: str) -> CodeScorer:
        """Find what a scorer's name means now, or else the version that made the report."""
        ran = self.controls.report.rows.scorers.get(source)
        with suppress(KilnError):
            if isinstance(
                found := self.session.find(source.partition("#")[0], "scorer"), CodeScorer
            ):
                return found
        if ran is None:
            raise KilnError(f"This notebook has no scorer {source} to make a test for.")
        return ran

    def _put_in_cell(self, scorer: CodeScorer, record: Callable[[], str]) -> None:
        def insert(test: str) -> None:
            cell = cell_of_tests(scorer.key, test)
            if self.frame.insert_cell(cell):
                self.tell("The test is in a new cell below.")
            else:
                self.tell(f"Copy this test into a cell:\n\n{cell}")

        self.start("keep", lambda cancel: partial(insert, record()))
