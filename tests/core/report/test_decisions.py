"""What a reader needs to act on a report: bounds, changed errors, tasks, and files that last."""

from datetime import date
from pathlib import Path

import pytest

from kiln_core.report import Report, ReportError
from kiln_core.rows.sinks import UNFINISHED
from tests.core.report.made import CRASH, report_of
from tests.core.scoring.scorers import EXACT, answers, scorer, write_jsonl

SKIPPED = {"scores": {"ok": None}}
RELEASED = Path(__file__).parents[1] / "batch/first_format"


def test_the_headline_says_what_the_mean_could_be_with_the_errors():
    report = report_of([1, 1, CRASH, CRASH, SKIPPED], model=list("abbbb"))
    summary = report.scores["ok"]
    assert (summary.mean, summary.bounds, summary.skipped) == (1, (0.5, 1), 1)
    assert "0.500 to 1.000" in str(report).split("Errors")[0]
    assert report.by("model")["b"].scores["ok"].bounds == (1 / 3, 1)
    assert report_of([4, CRASH], kind="five_star").scores["ok"].bounds == (2.5, 4.5)
    assert report_of([CRASH]).scores["ok"].bounds == (0, 1)
    assert report_of([1, 0]).scores["ok"].bounds == (0.5, 0.5)
    assert report_of([7, CRASH], kind="number").scores["ok"].bounds is None


def test_errors_that_became_zeros_are_not_the_same():
    before, after = report_of([1] * 30 + [CRASH] * 10), report_of([1] * 30 + [0] * 10)
    comparison = after.compare(before)
    change = comparison.scores["ok"]
    assert (change.verdict, change.no_longer_failed.numbers) == ("errors differ", [*range(30, 40)])
    assert "ok error → 0" in str(comparison) and "1.000 and this report 0.750" in str(comparison)


def test_an_error_in_one_attempt_and_a_skip_are_told_apart():
    tasks = {"task_input": list("aabbcc")}
    before = report_of([1] * 6, **tasks, output=list("uvwxyz"))
    after = report_of([1, CRASH, SKIPPED, SKIPPED, 1, 1], **tasks)
    change = after.compare(before).scores["ok"]
    assert (change.newly_failed.numbers, change.skipped_on_one_side.numbers) == ([1], [2])


def test_a_stopped_row_is_no_fault_of_the_machinery():
    report = report_of([1, UNFINISHED, 1])
    report.rows.interrupted, report.rows.total = True, 3
    assert "You stopped this run: 2 of 3 rows are finished" in str(report)
    assert "machinery" not in str(report)


def test_the_summary_says_how_it_told_tasks_apart():
    values, tasks, trials = [1] * 10 + [0] * 10, [n // 5 for n in range(20)], [*range(5)] * 4
    by_id = report_of(values, task_id=tasks, trial=trials)
    assert "20 rows of 4 tasks" in str(by_id) and "same task_id" in str(by_id)
    assert by_id.scores["ok"].low < by_id.with_task().scores["ok"].low
    assert "'trial' suggests" in str(report_of(values, case=tasks, trial=trials))
    passages = [f"passage {n}" for n in range(20)]
    one_instruction = report_of(values, task_input=["Sum it up."] * 20, passage=passages)
    assert "task_input and passage, and none is repeated" in str(one_instruction)
    assert "differ in 'passage'" in str(report_of(values, task_input=tasks, passage=passages))
    assert "attempts at one task" in str(report_of(values, task_input=["Sum it up."] * 20))
    assert "Warning" not in str(report_of(values, task_input=tasks, trial=trials))


def test_labels_by_number_or_in_a_list_with_precision_and_recall():
    report = report_of([1, 1, 1, 0, 0])
    for labels in ({0: "pass", 1: "fail", 2: "fail", 3: True}, [1, 0, 0, 1, None]):
        agreement = report.agreement(labels)
        assert (agreement.compared, agreement.precision, agreement.recall) == (4, 1 / 3, 0.5)
    for labels, said in [([1], "1 labels for 5 rows"), ({9: 1}, "no row 9"), ({0: "eh"}, "'eh'")]:
        with pytest.raises(ReportError, match=said):
            report.agreement(labels)


def test_a_report_is_read_back_with_its_data_versions_and_date(runner, project, tmp_path):
    rows = [{"text": row["output"], "Answer": row["answer"]} for row in answers(6)]
    data, out = write_jsonl(tmp_path / "sums.jsonl", rows), tmp_path / "run.jsonl"
    project.scorers.save(scorer(EXACT + "# First."))
    project.scorers.save_version(scorer())
    options = {"columns": {"output": "text"}, "reuse": True}
    live = runner.score_rows("exact", data, out=out, **options)
    saved = runner.score_rows("exact", data, **options).save(tmp_path / "saved.jsonl")
    for path in (out, saved):
        report = Report.read(path)
        assert report.scores == live.scores
        assert report.row(1).arguments["reference_data"] == {"answer": "1"}
        assert live.compare(path).scores["exact"].verdict == "the same"
        page = report.to_html(tmp_path / "report.html").read_text()
        assert all(part in page for part in ("sums.jsonl", "exact (v2, ", str(date.today())))
    saved.write_bytes(saved.read_bytes().replace(b"\n", b"\r\n") + b"\r\n \r\n")
    assert Report.read(saved).scores == live.scores
    saved.write_bytes(saved.read_bytes().replace(b"\n", b"\n\n"))
    out.write_bytes(out.read_bytes()[:-20])
    assert "first 5 of 6 rows" in str(Report.read(out))
    for path, said in [
        (data, "not a saved report"),
        (Report.read(out).to_jsonl(tmp_path / "table.jsonl"), r"report\.save\(\).*to_jsonl"),
        (saved, "Line 2 of"),
        (tmp_path / "absent.jsonl", "Cannot read"),
    ]:
        with pytest.raises(ReportError, match=said):
            Report.read(path)


def test_files_of_the_first_release_are_read():
    summary = Report.read(RELEASED / "scores.jsonl").scores["exact"]
    assert (summary.type, summary.mean, summary.errors) == ("pass_fail", 2 / 3, 2)
    assert Report.read(RELEASED / "episodes.jsonl").scores["reward"].mean == 1


def test_the_html_file_has_every_row_whole_up_to_its_limit(tmp_path):
    outputs = [f"<{n}>" + "x" * 30_000 + f"end {n}." for n in range(15)]
    report = report_of([1] * 13 + [0, CRASH], output=outputs)
    page = report.to_html(tmp_path / "all.html").read_text()
    assert all(f"&lt;{n}&gt;" + "x" * 30_000 + f"end {n}." in page for n in range(15))
    page = report.to_html(tmp_path / "some.html", rows=2).read_text()
    assert "shows 2 rows of 15" in page and "end 13." in page and "end 0." not in page
