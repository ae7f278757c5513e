import csv
import datetime
import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from kiln_core.rows.reading import read_table
from kiln_core.scoring import DataError
from tests.core.scoring.scorers import scorer, scores_of, seen_by_scorer, write_jsonl

TEXTS = ["007", "NA", "1.10", "", 'two\r\nlines, "quoted"; café']
ROWS = [{"output": text, "answer": text or "-"} for text in TEXTS]
SEEN = [[row["output"], {"answer": row["answer"]}] for row in ROWS]


def write_csv(path, rows=ROWS, encoding="utf-8", above="", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(above)
        csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return path


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, cells in enumerate(rows):
                sheet.write_row(number, 0, cells)
    return path


def saved(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


SOURCES = {
    "dicts": lambda _: ROWS,
    "generator": lambda _: (row for row in ROWS),
    "pandas": lambda _: pd.DataFrame(ROWS).replace("", np.nan),
    "polars": lambda _: pl.DataFrame(ROWS).with_columns(pl.col("output").replace("", None)),
    "lazy polars": lambda _: pl.LazyFrame(ROWS),
    "csv from Excel": lambda d: write_csv(d / "a.csv", encoding="utf-8-sig"),
    "semicolons": lambda d: write_csv(d / "a.CSV", delimiter=";", quoting=csv.QUOTE_ALL),
    "utf-16 tsv": lambda d: write_csv(d / "a.tsv", encoding="utf-16", delimiter="\t"),
    "json": lambda d: saved(d / "a.json", json.dumps(ROWS, indent=2), "utf-8-sig"),
    "jsonl": lambda d: saved(d / "a.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS)), "utf-16"),
    "parquet": lambda d: pl.DataFrame(ROWS).write_parquet(d / "a[1].parquet") or d / "a[1].parquet",
    "xlsx": lambda d: write_workbook(
        d / "a.xlsx", empty=[], data=[list(ROWS[0]), *(row.values() for row in ROWS)]
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_text_arrives_as_it_was_written(runner, tmp_path, source):
    assert seen_by_scorer(runner, SOURCES[source](tmp_path)) == SEEN


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;\t|"))
def test_any_text_survives_a_csv(tmp_path_factory, pairs, delimiter):
    rows = [{"output": output, "answer": f"a{answer}"} for output, answer in pairs]
    path = write_csv(tmp_path_factory.mktemp("t") / "a.csv", rows, delimiter=delimiter)
    table = read_table(path, quoting=True)
    assert (list(table.rows), table.total) == (rows, len(rows))


def test_a_parquet_file_is_read_across_slices_and_row_groups(tmp_path):
    frame = pl.DataFrame({"output": [str(n) for n in range(1000)]})
    frame.write_parquet(path := tmp_path / "a.parquet", row_group_size=70)
    assert list(read_table(path).rows) == frame.to_dicts()


def test_the_author_names_what_a_file_does_not_say(runner, tmp_path):
    path = write_csv(tmp_path / "a.csv", encoding="cp1252", above="Results\n\n", delimiter="~")
    with pytest.raises(DataError, match=r"not utf-8 text.*encoding="):
        seen_by_scorer(runner, path)
    with pytest.raises(DataError, match=r"columns are 'Results'.*skip_rows=.*separator="):
        seen_by_scorer(runner, path, encoding="cp1252")
    assert seen_by_scorer(runner, path, encoding="cp1252", separator="~", skip_rows=1) == SEEN


def test_headers_match_in_any_case_and_blank_rows_are_not_rows(runner, tmp_path):
    path = saved(tmp_path / "a.csv", "\n Output , ANSWER ,\n1,1,\n,,\n\n2,3,\n")
    assert scores_of(runner.score_rows([scorer()], path)) == [1.0, 0.0]


def test_spaces_after_separators_are_dropped_only_if_the_header_has_them(runner, tmp_path):
    for header, answer in (("output, answer", "b"), ("output,answer", " b")):
        path = saved(tmp_path / "a.csv", f"{header}\na, b\n")
        assert seen_by_scorer(runner, path) == [["a", {"answer": answer}]]


def test_a_ragged_or_repeated_header_line_is_an_error_in_its_row(runner, tmp_path):
    path = saved(tmp_path / "a.csv", 'output,answer\n"a\nb",c\n1,000,2\nx\noutput,answer\n1,1\n')
    first, long, short, header, last = seen_by_scorer(runner, path)
    assert (first, last) == (["a\nb", {"answer": "c"}], ["1", {"answer": "1"}])
    assert "Line 4 has 3 cells" in long
    assert "Line 5 has 1 cells" in short
    assert "Line 6 repeats the header" in header


def test_a_bad_line_of_json_is_an_error_in_its_row(runner, tmp_path):
    lines = [
        '{"output": "a"',
        "[1]",
        '{"output": 1.10}',
        "[" * 100_000,
        "{}",
        '{"output": {"a": 1}}',
    ]
    seen = seen_by_scorer(runner, saved(tmp_path / "a.jsonl", "\n".join(lines)), "output")
    causes = ["Line 1 is not JSON", "must be a dict", "must be text", "Line 4", "has no 'output'"]
    assert [cause in error for cause, error in zip(causes, seen, strict=False)] == [True] * 5
    assert seen[5] == ['{"a": 1}']


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", 'output,answer\na,b\n"never closed,c\nd,e\n', "starts on line 3"),
        ("a.csv", "output,answer,output\n1,2,3\n", "more than one column named 'output'"),
        ("a.csv", "completion,answer\n1,2\n", "no column 'output'.*'completion', 'answer'"),
        ("a.csv", "output\n1\n", "no column 'reference_data'"),
        ("a.json", '{"output": {"0": "a"}, "answer": {"0": "a"}}', 'orient="records"'),
        ("a.json", '{\n"rows": []\n}', "must hold an array"),
        ("a.json", '[{"output": "a"}, {"out', "not valid JSON"),
        ("a.json", '[{"output": "a"}, {"output": NaN}]', "at row 1,.*NaN"),
        ("a.csv", "output,answer\n1,1\nTotal,1\nMean,1\n", "Line 3 .* totals.*skip_footer=2"),
        ("a.csv", "output,answer\n1,1\nSum,=SUM(B2:B2)\n", "Line 3 .* totals.*skip_footer=1"),
        ("a.csv", "output,answer\n1,1\nTotal:,1.5\n", "Line 3 .* totals.*skip_footer=1"),
        ("a.tsv", 'output\tanswer\n"Hi" he said\t1\n', "line 2.*quoting=False"),
        ("a.jsonl", '{\n"output": "a"\n}', "Line 1 is not JSON"),
        ("a.parquet", "output\n1\n", "not a Parquet file"),
        ("a.xlsx", "output\n1\n", "as a workbook"),
        ("a.pdf", "", r"must end in one of \.csv"),
    ],
)
def test_an_unreadable_file_names_the_cause(runner, tmp_path, name, text, said):
    with pytest.raises(DataError, match=said):
        runner.score_rows([scorer()], saved(tmp_path / name, text))


def test_a_workbook_gives_cells_as_excel_shows_them(runner, tmp_path):
    rows = [["A title"], ["output", "answer"], [42, 0.1 + 0.2], [True, "x"]]
    rows += [[0.00001, -1.5e-7], [1234567890123456, 1e20]]
    path = write_workbook(tmp_path / "a.xlsx", notes=rows[:2], data=rows)
    with pytest.raises(DataError, match="sheets 'notes', 'data'"):
        seen_by_scorer(runner, path)
    seen = seen_by_scorer(runner, path, sheet="data", skip_rows=1)
    assert [(output, reference["answer"]) for output, reference in seen] == [
        ("42", "0.3"),
        ("TRUE", "x"),
        ("0.00001", "-0.00000015"),
        ("1234567890123456", "100000000000000000000"),
    ]


def test_a_workbooks_totals_are_neither_scored_nor_dropped_unasked(runner, tmp_path):
    rows = [["id", "output", "answer"], [1, "a", "a"], [], ["", "Grand Total", 1]]
    path = write_workbook(tmp_path / "a.xlsx", data=rows)
    with pytest.raises(DataError, match=r"Line 4 .*'Grand Total 1'"):
        runner.score_rows(scorer(), path)
    assert scores_of(runner.score_rows(scorer(), path, skip_footer=1)) == [1.0]


@pytest.mark.parametrize(("source", "option"), [("parquet", "skip_rows"), ("json", "skip_footer")])
def test_an_option_that_a_format_cannot_honour_is_refused(tmp_path, source, option):
    with pytest.raises(DataError, match=f"{option} does not apply"):
        read_table(SOURCES[source](tmp_path), **{option: 1})


def test_stray_characters_are_named_and_never_scored(runner, tmp_path):
    path = saved(tmp_path / "a.csv", "output,answer\u200b\n1,1\n\x1a")
    unseen, end_of_file = runner.score_rows(scorer(), path).rows
    assert r"has 'answer\u200b'" in unseen.error and "Line 3 has 1 cells" in end_of_file.error


def test_merged_cells_and_errors_in_a_workbook_are_not_read_as_empty(runner, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["output", "answer"])
        sheet.write("B3", "a")
        sheet.write_formula("B4", "=NA()", None, "#N/A")
        sheet.merge_range("C3:C4", "both")
    assert seen_by_scorer(runner, path) == [["a", {"answer": "both"}], ["#N/A", {"answer": "both"}]]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_numeric_output_column_says_how_to_read_it_as_text(runner, frame):
    with pytest.raises(DataError, match=r"'text' as numbers.*dtype=str"):
        seen_by_scorer(runner, frame({"text": [7], "answer": ["007"]}), columns={"output": "text"})


def test_other_cells_of_a_frame_arrive_plain(runner):
    frame = pd.DataFrame(
        {
            "id": [2**60 + 1, 2],
            "output": ["a", "b"],
            "weight": [0.5, np.nan],
            "day": [pd.Timestamp("2025-01-02"), pd.NaT],
            0: [np.array([1, 2]), datetime.date(2025, 1, 3)],
        }
    )
    assert [reference for _, reference in seen_by_scorer(runner, frame.set_index("id"))] == [
        {"id": 2**60 + 1, "weight": 0.5, "day": "2025-01-02T00:00:00", "0": [1, 2]},
        {"id": 2, "weight": "", "day": "", "0": "2025-01-03"},
    ]


def test_a_cell_nested_past_the_limit_is_an_error_in_its_row(runner, tmp_path):
    endless = []
    endless += [endless, endless]
    cells = [json.loads("[" * depth + "]" * depth) for depth in (100, 101)] + [endless, pd.NA]
    rows = [{"output": "a", "answer": cell} for cell in cells]
    fits, deep, circular, empty = seen_by_scorer(runner, rows, out=tmp_path / "out.jsonl")
    assert (fits, empty) == (["a", {"answer": cells[0]}], ["a", {"answer": ""}])
    assert "more than 100 deep" in deep and deep == circular


def test_json_columns_are_parsed(runner, tmp_path):
    rows = [
        {"output": "[1]", "trace": '[{"role": "user"}]', "reference_data": '{"a": 1}', "note": "n"},
        {"output": "", "trace": "", "reference_data": "1.10", "note": "n"},
        {"output": "", "trace": "[{'role': 'user'}]", "reference_data": "", "note": "n"},
    ]
    path = write_csv(tmp_path / "a.csv", rows)
    parsed, plain, bad = seen_by_scorer(runner, path, "output, trace, reference_data")
    assert (parsed, plain) == (["[1]", [{"role": "user"}], {"a": 1}], ["", None, "1.10"])
    assert "trace is not valid JSON" in bad


def test_columns_renames_arguments_and_reference_keys(runner):
    rows = [{"completion": "a", "output": "old", "gold": "a", "answer": "old", "q": "?"}]
    columns = {"output": "completion", "answer": "gold", "task_input": "q", "trace": None}
    seen = seen_by_scorer(
        runner, rows, "output, task_input, trace, reference_data", columns=columns
    )
    assert seen == [["a", "?", None, {"output": "old", "answer": "a", "answer_original": "old"}]]
    with pytest.raises(DataError, match="no column 'typo'"):
        seen_by_scorer(runner, rows, columns={"output": "typo"})


def test_only_an_argument_that_the_scorer_uses_needs_a_column(runner, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"output": "a", "question": "q"}])
    template = scorer("def score(output, trace, task_input): return {'exact': 1.0}")
    assert scores_of(runner.score_rows([template], path)) == [1.0]
    with pytest.raises(DataError, match=r"no column 'task_input'.*'output', 'question'"):
        seen_by_scorer(runner, path, "output, task_input")


def test_a_missing_reference_key_lists_those_present(runner):
    [row] = runner.score_rows([scorer()], [{"output": "a", "gold": "a"}]).rows
    assert "KeyError: 'answer' (reference_data has 'gold')" in row.error


ONE = {"output": "1,5", "answer": "é"}


@pytest.mark.parametrize(
    ("name", "content", "options", "rows"),
    [
        ("a.csv", "sep=;\r\noutput;answer\r\n1,5;é\r\n", {"skip_rows": 1}, [ONE]),
        ("a.csv", "output ; answer\n1,5    ; é\n", {}, [ONE]),
        ("a.csv", "output ;answer\n1,5 ;é\n", {}, [ONE | {"output": "1,5 "}]),
        ("a.csv", "output;answer\n1,5;é\nTotal;1\n\nNotes\n", {"skip_footer": 2}, [ONE]),
        ("a.csv", "output,n\nSum,1\n", {"skip_footer": 0}, [{"output": "Sum", "n": "1"}]),
        ("a.csv", "output,n\nmean,kind\n", {}, [{"output": "mean", "n": "kind"}]),
        ("a.csv", "\ufeffoutput;answer\n1,5;é\n", {"encoding": "cp1252"}, [ONE]),
        ("a.csv.gz", "output;answer\n1,5;é\n", {}, [ONE]),
        ("a.jsonl.gz", f"\ufeff{json.dumps(ONE)}\n" * 2, {}, [ONE, ONE]),
        (
            "a.tsv",
            'output\tn\n"Hi" he said\t1\n',
            {"quoting": False},
            [{"output": '"Hi" he said', "n": "1"}],
        ),
        ("a.jsonl", json.dumps({"a": 10**30, "b": 1e999}), {}, [{"a": 10**30, "b": 1e999}]),
    ],
)
def test_files_as_other_programs_write_them(tmp_path, name, content, options, rows):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(content.encode()))
    assert list(read_table(tmp_path / name, **options).rows) == rows


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('\ufeff"Output ","answer"\n' * 2, "repeats the header"),
        ("| output | answer |\n|---|:---:|\n", "underlines the header"),
    ],
)
def test_parts_of_a_header_are_never_scored(tmp_path, content, problem):
    (row,) = read_table(saved(tmp_path / "a.txt", content)).rows
    assert problem in row.problem


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv.gz", gzip.compress(b"output\n1\n")[:-9], "cut short"),
        ("a.csv", b"PK\3\4", "is a workbook"),
        ("a.csv", b"output\n" + b"1\n" * 9000 + b"caf\xe9\n", r"caf\\xe9"),
        ("a.tsv", b'output\tn\n"a" b\t1\n"c\td"\t2\n', "line 2"),
    ],
    ids=["truncated", "zip", "late byte", "mixed quoting"],
)
def test_a_refusal_shows_its_cause(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=said):
        read_table(tmp_path / name)
