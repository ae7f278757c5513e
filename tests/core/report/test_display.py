import json
import shutil
import subprocess
import sys
import tracemalloc

import pytest
from playwright.sync_api import sync_playwright

from kiln_core.report import ReportError
from kiln_core.rows.results import RowError, ScoreColumn
from kiln_sandbox.secrets import remember
from tests.core.report.made import CRASH, report_of

TRACE = [
    {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "forecast", "arguments": "{}"}}]},
    {"role": "tool", "content": "rain"},
]


def raised(line, message):
    traceback = f'Traceback (most recent call last):\n  File "scorer.py", line {line}, in score\n'
    return RowError("judge", "exception", "ValueError", message, traceback + message)


def everywhere(text):
    """A report with `text` in every place that a user's text can reach, and its views."""
    values = [
        {"scores": {text: 0.0}, "printed": text, "warnings": (text,), "usage": {text: 1}},
        RowError(text, "exception", text, text, text),
        1,
    ]
    trace = [[{"role": text, "content": text}]] * 3
    columns = {"output": [text] * 3, text: [text] * 3, "label": [1, 1, 1], "trace": trace}
    report = report_of(values, name=text, nested=[{text: [json.dumps(text)]}] * 3, **columns)
    baseline = report_of([1, 1, 0], name=text, **columns)
    views = [report.by(text), report.agreement("label"), report.compare(baseline), report.row(0)]
    return report, views


def test_errors_are_grouped_by_where_they_arose_and_by_whose_they_are():
    ours = RowError("judge", "machinery", "", "the sandbox did not start")
    unreadable = [RowError("", "input", "", f"line {n} is not JSON") for n in (7, 80)]
    report = report_of(
        [raised(3, "bad x"), raised(3, "bad y"), raised(9, "bad x"), ours, *unreadable, 1]
    )
    assert [(cause.origin, cause.rows.numbers) for cause in report.errors] == [
        ("code", [0, 1]),
        ("input", [4, 5]),
        ("code", [2]),
        ("machinery", [3]),
    ]
    summary = report.scores["ok"]
    assert (summary.mean, summary.errors, summary.machinery_errors, report.failed) == (1, 5, 1, 6)
    assert "machinery errors" in str(report)
    assert 'File "scorer.py", line 9' in str(report)


def test_worst_rows_are_the_lowest_scored_and_never_the_failed():
    worst = report_of([3, 5, CRASH, 1, 3], kind="five_star").worst()
    assert (worst.numbers, worst[0].scores, worst[1:].numbers) == ([3, 0, 4], {"ok": 1}, [0, 4])
    with pytest.raises(ReportError, match="no row 5"):
        report_of([1]).row(5)


def test_one_scorers_error_counts_neither_against_another_nor_as_a_low_score():
    half = {"scores": {"tone": 1.0}, "errors": (CRASH,)}
    report = report_of([half, {"scores": {"ok": 0.0, "tone": 3.0}}], model=["a", "a"])
    report.rows.scores["tone"] = ScoreColumn("five_star", "style")
    for scores in (report.scores, report.by("model")["a"].scores):
        assert (scores["ok"].errors, scores["tone"].errors) == (1, 0)
    assert (report.worst().numbers, report.worst("tone").numbers) == ([1, 0], [0, 1])


def test_rows_need_not_come_from_a_scorer():
    ours = RowError("", "machinery", "", "the model did not answer")
    endings = ["done", "done", "too many steps", "error"]
    episodes = [
        {"world": "shop", "task": number // 2, "ended": ended, "messages": TRACE}
        for number, ended in enumerate(endings)
    ]
    report = report_of([1, 0, 0, ours], episodes, name="reward").with_task("world", "task")
    assert report.repeats()["reward"][1].pass_at_k == 0.25
    assert [len(group.rows) for group in report.by("ended")] == [2, 1, 1]
    shop = report.by("world")["shop"].scores["reward"]
    assert (shop.scored, shop.errors, shop.machinery_errors) == (3, 0, 1)
    assert "→ forecast({})" in report._repr_html_()


def test_tokens_warnings_and_an_interrupt_are_shown():
    row = {
        "scores": {"ok": 1.0},
        "usage": {"input_tokens": 600},
        "warnings": ("Kiln refuses a bool.",),
    }
    report = report_of([row, row, 1])
    report.rows.interrupted, report.rows.total = True, 9
    assert report.usage == {"input_tokens": 1200}
    for phrase in ("1,200", "Kiln refuses a bool. (2 rows)", "first 3 of 9 rows"):
        assert phrase in str(report)
        assert phrase in report._repr_html_()


@pytest.mark.parametrize("trace", [TRACE, json.dumps(TRACE)])
def test_a_trace_reads_as_a_transcript(trace):
    text = str(report_of([0], trace=[trace]).row(0))
    assert all(
        line in text for line in ("user: Weather?", "assistant: → forecast({})", "tool: rain")
    )


@pytest.mark.parametrize("values", [[], [CRASH], [1]])
def test_a_report_with_little_in_it_still_shows(values, tmp_path):
    report = report_of(values)
    assert f"{len(values)} row" in str(report)
    assert f"{len(values)} row" in report.to_html(tmp_path / "report.html").read_text()
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["rows"] == len(values)
    assert len(report.to_pandas()) == len(values)


def test_a_file_and_a_list_give_the_same_report(tmp_path):
    values = [1, 0, CRASH, 0.5] * 150
    assert report_of(values, file=tmp_path / "out")._repr_html_() == report_of(values)._repr_html_()


def test_the_page_stays_small_whatever_the_rows_hold():
    words = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(1000)]
    errors = [RowError("judge", "crash", "", word, "x" * 100_000) for word in words]
    long = {"output": "y" * 1_000_000, "trace": TRACE * 500} | dict.fromkeys(words, "z" * 5000)
    report = report_of([*errors, *[0] * 20], [long] * 1020)
    assert len(report._repr_html_()) < 500_000
    assert sum(cause.count for cause in report.errors) == 1000


def test_secrets_are_masked_in_all_that_is_shown_or_written(tmp_path):
    secret = 'hunter2-"Report"_\\<key>  ' + "0123456789" * 8
    remember("REPORT_KEY", secret)
    report, views = everywhere(secret)
    report.to_csv(tmp_path / "rows.csv")
    report.to_jsonl(tmp_path / "rows.jsonl")
    report.to_html(tmp_path / "report.html", *views)
    shown = [path.read_text() for path in tmp_path.iterdir()]
    shown += [str(view) + json.dumps(view.to_dict()) for view in (report, *views)]
    with pytest.raises(ReportError) as refusal:
        report.agreement(secret)
    for text in (*shown, str(refusal.value)):
        assert "hunter2" not in text
        assert "REPORT_KEY" in text


def test_control_characters_do_not_reach_the_terminal():
    report, views = everywhere("a\x1b[2Jb")
    for view in (report, *views):
        assert "\x1b" not in str(view)
        assert "a\\x1b[2Jb" in str(view)


def test_a_text_summary_loads_no_plotting_or_pandas():
    code = (
        "import sys; from tests.core.report.made import report_of; str(report_of([1, 0]));"
        "assert not {'matplotlib', 'pandas', 'polars', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_in_a_browser_text_stays_text_in_both_themes_with_no_requests(tmp_path):
    text = '"><img src=x><script>1</script>{{ 7*7 }}'
    report, views = everywhere(text)
    path = report.to_html(tmp_path / "report.html", *views)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, inks = browser.new_page(), [], set()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            inks.add(page.locator("td").first.evaluate("cell => getComputedStyle(cell).color"))
        assert inks == {"rgb(0, 0, 0)", "rgb(255, 255, 255)"}
        assert (page.locator("script").count(), page.locator("img").count()) == (0, 1)
        assert page.locator("img").evaluate("image => image.naturalWidth") > 0
        assert page.locator("td").first.inner_text() == text
        worst = page.locator("details", has_text="row 0").first
        worst.locator("summary").first.click()
        assert worst.locator("pre").first.inner_text() == text
        assert requests == [path.as_uri()]


def test_slices_and_blocks_change_no_figure(tmp_path, monkeypatch):
    def figures():
        values, tasks = [1, 0, CRASH, 0.5, 0] * 30, [n // 3 for n in range(150)]
        columns = {"task_input": tasks, "label": [1, 0, 0] * 50, "model": list("ab") * 75}
        report = report_of(values, file=tmp_path / "out", **columns)
        baseline = report_of(values[::-1], **columns)
        views = [report, report.by("model"), report.agreement("label"), report.compare(baseline)]
        return [*map(str, views), [(row.number, row.input) for row in report.worst()]]

    whole = figures()
    monkeypatch.setattr("kiln_core.report.arrays.BATCH", 7)
    monkeypatch.setattr("kiln_core.report.arrays.SLICE", 20)
    monkeypatch.setattr("kiln_core.rows.results.BLOCK_BYTES", 500)
    assert figures() == whole


def test_a_summarys_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    def peak(count):
        report = report_of([1, 0, 0, 1, 1] * (count // 5), file=tmp_path / "out")
        tracemalloc.start()
        try:
            str(report)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr("kiln_core.report.arrays.SLICE", 2000)
    peak(5)
    assert peak(50_000) - peak(10_000) < 2 * 40_000
