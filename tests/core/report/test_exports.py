import csv
import json
import os
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core.report import ReportError
from tests.core.report.made import CRASH, report_of


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_frame_has_the_input_the_scores_and_the_error():
    frame = report_of([1, CRASH], output=["007", "NA"], id=[2**60 + 1, None], n=[1, 2]).to_pandas()
    assert list(frame.columns) == ["output", "id", "n", "ok", "error"]
    assert (list(frame.output), frame.id[0], frame.n.dtype) == (["007", "NA"], 2**60 + 1, "int64")
    assert (frame.ok.mean(), list(frame.error)) == (1, [None, "judge: KeyError: 'answer'"])


def test_no_column_hides_another():
    frame = report_of([1], ok=["label"], error=["theirs"], input_ok=["also theirs"]).to_pandas()
    assert frame.iloc[0].to_dict() == {
        "output": "answer 0",
        "input_input_ok": "label",
        "input_error": "theirs",
        "input_ok": "also theirs",
        "ok": 1,
        "error": None,
    }
    assert list(report_of([1], name="error").to_pandas()) == ["output", "error", "row_error"]


def test_no_cell_or_header_can_become_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    plain = ["-5", "+1.5e3", "a = b", "007", "two\nlines", "한국"]
    outputs = formulas + plain
    report = report_of([-1] * 13, kind="pass_fail_critical", output=outputs, **{"=x": outputs})
    rows = read_csv(report.to_csv(tmp_path / "rows.csv"))
    assert [row["'=x"] for row in rows] == ["'" + formula for formula in formulas] + plain
    assert rows[0]["ok"] == "-1.0"


@given(outputs=st.lists(st.text(), min_size=1, max_size=5))
def test_json_lines_keep_text_exactly(tmp_path_factory, outputs):
    report = report_of([1] * len(outputs), output=outputs)
    lines = report.to_jsonl(tmp_path_factory.mktemp("out") / "rows.jsonl").read_bytes().splitlines()
    assert list(map(json.loads, lines)) == [{"output": o, "ok": 1, "error": None} for o in outputs]


@pytest.mark.parametrize("export", ["to_csv", "to_jsonl", "to_html"])
def test_an_export_spares_the_reports_own_file_and_names_a_bad_path(tmp_path, export):
    report = report_of([1, 0], file=tmp_path / "out.jsonl")
    with pytest.raises(ReportError, match="own rows"):
        getattr(report, export)(tmp_path / "out.jsonl")
    (tmp_path / "folder").mkdir()
    with pytest.raises(ReportError, match=r"Cannot write .*folder"):
        getattr(report, export)(tmp_path / "folder")
    assert len(report.to_pandas()) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "out.jsonl"]


def test_an_export_keeps_a_private_file_private_and_replaces_no_pipe(tmp_path):
    (tmp_path / "rows.csv").touch(0o600)
    assert report_of([1]).to_csv(tmp_path / "rows.csv").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ReportError, match="not a plain file"):
        report_of([1]).to_csv(tmp_path / "pipe")


def test_cells_of_any_type_are_shown_grouped_and_written(tmp_path):
    cells = [np.arange(2), date(2020, 1, 2), {"cut": "short \ud83d"}, np.bool_(True)]
    report = report_of([0] * 4, cell=cells)
    written = [row["cell"] for row in read_csv(report.to_csv(tmp_path / "rows.csv"))]
    assert written == ["[0,1]", "2020-01-02", '{"cut":"short ?"}', "True"]
    assert len(report.to_jsonl(tmp_path / "rows.jsonl").read_text().splitlines()) == 4
    assert (len(report.by("cell")), report.compare(report).pairs) == (5, 4)
    assert "[0, 1]" in report._repr_html_()


def test_chosen_rows_keep_their_numbers():
    frame = report_of([1, 0.5, 0]).worst().to_pandas()
    assert frame.ok.to_dict() == {2: 0, 1: 0.5}
