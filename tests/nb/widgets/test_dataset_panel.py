"""The dataset form and the review, in this process."""

import threading

import pytest
import xlsxwriter

from kiln_core.llm.providers import PROVIDERS
from kiln_core.report import Report, Review
from kiln_nb.widgets.reviewing import ReviewPage
from tests.core.llm.model_server import ModelServer
from tests.core.scoring.scorers import EXACT, answers, scorer, write_jsonl

SHEET = [["Question", "Model answer", "Gold"], ["2+2?", "4", "4"], ["Café?", "oui", "non"]]
COLUMNS = {"output": "Model answer", 'reference_data["answer"]': "Gold", "task_input": "Question"}
JUDGE = """
from kiln import tools
def score(output):
    return {"exact": float(tools.llm(prompt=output, model="m", provider="ollama"))}
"""


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_NB_STATE", str(tmp_path / "state"))


def fill(form, values):
    """Fill fields one by one, waiting each time for the preview."""
    for label, value in values.items():
        form.fill({label: value})
        form.window.page.panels["dataset"].file.reading.result(60)
        form.look()
    return form


def open_form(bench, file):
    return fill(bench.open("exact", "Score a dataset"), {"Data file": file})


def test_a_spreadsheet_as_people_make_it(bench, project, tmp_path):
    project.scorers.save(scorer())
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name in ("June", "July"):
            sheet = book.add_worksheet(name)
            for number, cells in enumerate([*SHEET, ["Total", "", 1]]):
                sheet.write_row(number, 0, cells)
    form = open_form(bench, "book.xlsx")
    assert "Choose one with “Sheet”" in form.part("Preview")
    assert "“Rows of totals” set to 1" in fill(form, {"Sheet": "July"}).part("Preview")
    assert "Café? oui non" in fill(form, {"Rows of totals": "1"}).part("Preview")
    assert "Choose its column below" in form.click("Score the file").error("Data file")
    report = form.fill(COLUMNS).click("Score the file").part("Report")
    assert "0.500" in report and "book.xlsx, sheet July" in report

    (tmp_path / "old.csv").write_text("\n".join(map(";".join, SHEET)), "cp1252")
    assert "with “Encoding”" in fill(form, {"Data file": "old.csv"}).part("Preview")
    assert "--" not in form.part("Preview")
    fill(form, {"Encoding": "cp1252", "Rows of totals": ""})
    assert "old.csv" in form.click("Score the file").part("Report")


def test_runs_are_kept_compared_and_exported(bench, project, tmp_path):
    project.scorers.save(scorer())
    write_jsonl(tmp_path / "rows.jsonl", answers(18))
    assert "Change from" not in open_form(bench, "rows.jsonl").click("Score the file").text
    project.scorers.save_version(scorer(EXACT.replace("float(", "float(1 or ")))
    bench.restart()
    form = open_form(bench, "rows.jsonl").click("Score the file")
    assert "0.667 1.000 +0.333" in form.part("Report")
    assert "v2" in form.part("Runs") and "exact 0.667" in form.part("Runs")
    form.click("Export").fill({"File for the report": "kept.jsonl"}).click("Export")
    assert "Change from the earlier run" in (tmp_path / "report.html").read_text()
    assert Report.read(tmp_path / "kept.jsonl").scores["exact"].mean == 1
    form.fill({"File for the report": "rows.jsonl"}).click("Export", "Replace it")
    assert "was scored" in form.error("File for the report")
    assert "Out of date" in form.click("Open").part("Report")
    assert bench.run("exact_report.scores['exact'].mean") == 2 / 3


def test_progress_stop_continue_and_the_cache(bench, project, tmp_path, monkeypatch):
    write_jsonl(tmp_path / "rows.jsonl", answers(5))
    bench.run(f"%%kiln_scorer exact --uses llm\n{JUDGE}")
    go_on = threading.Event()
    with ModelServer() as model:
        model.answer = lambda request: str(int(request.prompt != "4" or go_on.wait(60)))
        monkeypatch.setenv(PROVIDERS["ollama"].url_variable, model.url)
        form = open_form(bench, "rows.jsonl").fill({"Reuse model replies": True})
        job = form.click("Score the file", wait=False).window.page.job
        while "4 of 5 rows" not in form.look(wait=False).text:
            assert not job.drawn.wait(0.05)
        form.click("Back to the workbench")
        job.drawn.wait(60)
        assert "Scoring stopped after 4 rows" in form.look().notices
        go_on.set()
        assert "stopped at 4 of 5 rows" in form.click("exact", "Score a dataset").text
        assert "Resumed: 4 rows" in form.click("Continue").part("Report")
        assert "5 model replies were reused" in form.click("Score the file").part("Report")
        assert ("Continue" in form.buttons, len(model.requests)) == (False, 6)


def test_label_rows_and_keep_one_as_a_test(bench, project, tmp_path):
    saved = project.scorers.save(scorer())
    write_jsonl(tmp_path / "rows.jsonl", answers(30))
    form = open_form(bench, "rows.jsonl").click("Score the file", "Review rows", "pass", "pass")
    assert "Row 2" in form.part("Open row") and "1 of 2" in form.part("Agreement")
    assert "1 to 1 of 1" in form.fill({"Show": "Score and label disagree"}).part("Place")
    form.click("Make a test of row 0", "Export labels")
    assert 'scores["exact"] == 1.0' in (saved.folder / "test_recorded.py").read_text()
    assert "exact_label" in (tmp_path / "labels.csv").read_text()
    form.fill({"Show": "All", "Group by": "By answer"}).click("Next page")
    assert "1 to 10 of 10" in form.part("Place")
    assert "No row fits" in form.fill({"Search": "absent"}).click("Find").text
    assert "2 labelled" in form.click("Score the file", "Review rows").part("Labels")


def test_a_review_of_labels_in_a_cell(bench):
    bench.run("%%kiln_scorer kind --scores kind:label\ndef score(output): return output[0]")
    bench.run("report = kind.score_rows([{'output': '<b>'}, {'output': 'x'}])")
    form = bench.open()
    form.window.show(ReviewPage(form.window, Review(bench.shell.user_ns["report"])))
    form.look().click("<").fill({"Another label": "new"}).click("Set", "Make a test of row 1")
    assert form.page.find("b") is None and "labelled new" in form.part("Agreement")
    [cell] = form.cells
    assert cell.startswith("%%kiln_test kind") and 'scores["kind"] == "new"' in cell


def test_a_title_hides_no_column_and_each_sheet_has_its_own_earlier_run(bench, project, tmp_path):
    project.scorers.save(scorer())
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name, rows in {"June": SHEET, "July": [SHEET[0], ["3+3?", "6", "6"]]}.items():
            sheet = book.add_worksheet(name)
            for number, cells in enumerate([["Results"], *rows]):
                sheet.write_row(number, 0, cells)
    form = fill(open_form(bench, "book.xlsx"), {"Sheet": "June"})
    assert "Question Model answer Gold" in form.part("Preview")
    form.fill(COLUMNS).click("Score the file")
    assert "earlier run" not in fill(form, {"Sheet": "July"}).click("Score the file").part("Report")
    report = fill(form, {"Sheet": "June"}).click("Score the file").part("Report")
    assert "Change from the earlier run" in report


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Results\n\nReply,Gold\n4,4\n", ["Reply", "Gold"]),
        ("Results;\nReply;Gold\n4;4\n", ["Reply", "Gold"]),
        ("Reply\nYes, sir\nNo, sir\n", ["Reply"]),
        (",Reply\n0,Yes\n1,No\n", ["column_1", "Reply"]),
    ],
)
def test_the_columns_on_offer_are_never_a_title(bench, project, tmp_path, text, columns):
    project.scorers.save(scorer())
    (tmp_path / "rows.csv").write_text(text)
    form = open_form(bench, "rows.csv")
    assert form.window.page.panels["dataset"].file.preview.columns == columns
