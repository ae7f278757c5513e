"""A review without its widget: choosing rows, and labels that last."""

import csv

import pytest

from kiln_core.report import ReportError, Review, Selection
from kiln_core.report.saved_labels import labels_file
from tests.core.report.made import CRASH, report_of

VALUES = [1, 0, CRASH, {"scores": {"ok": None}}, {"scores": {"ok": 0.4}, "printed": "Näh"}] * 6
INPUTS = [{"output": f"answer {n}", "model": "ab"[n % 2], "gold": n} for n in range(30)]


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_NB_STATE", str(tmp_path / "state"))


def test_rows_are_filtered_searched_and_paged(tmp_path):
    review = Review(report_of(VALUES, INPUTS, file=tmp_path / "out"))
    review.label(0, "fail")
    review.label(1, "fail")
    for selection, first in [
        (Selection("short"), [1, 4, 6]),
        (Selection("=1", group=("model", "b")), [5, 15, 25]),
        (Selection("errors"), [2, 7, 12]),
        (Selection("skipped"), [3, 8, 13]),
        (Selection("disagree"), [0]),
        (Selection("unlabelled", order="lowest"), [6, 11, 16]),
        (Selection(search="NÄH answer 2"), [24, 29]),
        (Selection(search="absent"), []),
    ]:
        review.select(selection)
        assert [row.row for row in review.page()][:3] == first
    review.go_to(29)
    review.move(5)
    assert (review.number, [row.row for row in review.page()]) == (29, [*range(24, 30)])


def test_labels_follow_content_through_a_new_order_column_and_scorer(tmp_path):
    review = Review(report_of(VALUES, INPUTS))
    for number, label in [(0, "pass"), (1, "pass"), (5, "pass"), (1, "fail"), (5, None)]:
        review.label(number, label)
    assert (review.labels, review.agreement().rate.mean) == ({0: "pass", 1: "fail"}, 1)
    later = [row | {"gold": str(row["gold"]), "note": "new"} for row in reversed(INPUTS)]
    assert report_of([1] * 30, later).labels() == {28: "fail", 29: "pass"}
    assert report_of([1] * 30, later).agreement().precision == 0.5
    assert report_of([1], [INPUTS[0] | {"gold": "other"}]).labels() == {}

    renamed = Review(report_of(VALUES, INPUTS, name="right"))
    assert renamed.labels == {}
    renamed.adopt("ok")
    with renamed.export(tmp_path / "labels.csv").open(encoding="utf-8-sig") as file:
        exported = [(row["output"], row["right_label"]) for row in csv.DictReader(file)]
    assert exported == [("answer 0", "pass"), ("answer 1", "fail")]
    with pytest.raises(ReportError, match="one of 'pass', 'fail'"):
        review.label(0, "4")


def test_a_damaged_line_loses_only_its_own_label():
    first = Review(report_of(VALUES, INPUTS))
    for number in range(3):
        first.label(number, "pass")
    whole, _, last = labels_file().read_bytes().splitlines(keepends=True)
    labels_file().write_bytes(whole + b"\xff\0 junk\n" + last + last[:20])
    second = Review(report_of(VALUES, INPUTS))
    second.label(9, "fail")
    assert second.labels == {0: "pass", 2: "pass", 9: "fail"}
    with pytest.warns(UserWarning, match="2 of the lines"):
        assert second.report.labels() == second.labels


def test_labels_survive_an_editor_that_adds_a_byte_order_mark():
    Review(report_of(VALUES, INPUTS)).label(0, "pass")
    labels_file().write_text(labels_file().read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert report_of(VALUES, INPUTS).labels() == {0: "pass"}


@pytest.mark.parametrize("wrong", [{"order": "worst"}, {"group": ("nothing", "a")}])
def test_a_misspelt_selection_is_refused(wrong):
    with pytest.raises(ReportError, match=r"'worst'|'nothing'"):
        Review(report_of(VALUES, INPUTS)).select(Selection(**wrong))
