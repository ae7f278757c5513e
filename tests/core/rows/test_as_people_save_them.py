"""Files with titles, comments, extra sheets and the like give the rows of a clean file."""

import csv
import datetime
import io
import json
import zipfile
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from kiln_core.rows.header import SoughtColumns
from kiln_core.rows.reading import read_table
from kiln_core.scoring import DataError
from tests.core.rows.test_reading import saved, write_workbook
from tests.core.scoring.scorers import scorer, scores_of

SOUGHT = SoughtColumns(frozenset({"output"}), frozenset({"answer"}))
ROW = {"output": "1,5", "answer": "é"}


def rows_of(path, sought=SOUGHT, **options):
    table = read_table(path, sought, **options)
    rows = list(table.rows)
    assert len(rows) == table.total
    return [getattr(row, "problem", row) for row in rows]


@pytest.mark.parametrize(
    ("name", "text", "skipped"),
    [
        ("a.csv", 'Results, "final" run\n\noutput;answer\n1,5;é\n', "Results"),
        ("a.csv", '12" screens\noutput;answer\n1,5;é\n', "screens"),
        ("a.csv", "Output\noutput;answer\n1,5;é\n", "'Output'"),
        ("a.csv", "# columns: id;output;answer\noutput;answer\n1,5;é\n", "# columns"),
        ("a.csv", "Model;Reference\noutput;answer\n1,5;é\n", "Model;Reference"),
        ("a.csv", "Output;Answer\noutput;answer\n1,5;é\n", "Output;Answer"),
        ("a.csv", "Here:\n```csv\noutput;answer\n1,5;é\n```\nEnjoy!\n", "Enjoy!"),
        ("a.csv", "\ufeffsep=~\r\noutput~answer\r\n1,5~é\r\n", "sep=~"),
        ("a.csv", ";\n" * 150 + "output;answer\n1,5;é\n", ""),
        ("a.json", json.dumps(ROW) + "\n", ""),
        ("a.json", f"// run 3\n```json\n{json.dumps([ROW], indent=1)}\n```\n", "// run 3"),
        ("a.jsonl", json.dumps([ROW]), ""),
        ("a.jsonl", json.dumps([ROW], indent=2), ""),
        ("a.jsonl", f"```json\n# run 3\n{json.dumps(ROW)}\n```\n", "# run 3"),
    ],
)
def test_what_is_not_data_is_skipped_and_named(tmp_path, name, text, skipped):
    path = saved(tmp_path / name, text)
    assert rows_of(path) == [ROW]
    assert skipped in " ".join(read_table(path, SOUGHT).notes)


def test_the_separator_is_the_one_that_gives_the_columns(tmp_path):
    path = saved(tmp_path / "a.csv", "output;answer;cost, EUR, net, total\n1,5;é;2,50\n")
    assert rows_of(path) == [ROW | {"cost, EUR, net, total": "2,50"}]


@pytest.mark.parametrize(
    "body", ['"Run it.\nOutput\n42",1\nb,2\n', "input,1\nhidden,2\noutput,3\nb,4\n"]
)
def test_a_value_is_not_taken_for_the_header(tmp_path, body):
    table = read_table(saved(tmp_path / "a.csv", f"completion,gold\n{body}"), SOUGHT)
    assert (table.header, table.notes) == (["completion", "gold"], [])


def test_the_report_says_what_was_skipped(runner, tmp_path):
    rows = [["Run 3"], [], ["Text", "Answer"], ["a", "a"], ["a", "b"]]
    readme = [["text", "What the model said"], ["answer", "The right one"]]
    path = write_workbook(tmp_path / "a.xlsx", Readme=readme, data=rows)
    report = runner.score_rows(scorer(), path, columns={"output": "text"})
    assert scores_of(report) == [1.0, 0.0]
    assert "Read the sheet 'data', and skipped 'Readme'" in str(report)
    assert report.to_dict()["notes"][1] == "Skipped above the header: 'Run 3'."


@pytest.mark.parametrize(
    "units", ["(text),(text),(ms)", ",,ms", ",,-", "-,kg,per call", "str,str,int"]
)
def test_a_row_of_units_is_neither_scored_nor_dropped_unasked(tmp_path, units):
    path = saved(tmp_path / "a.csv", f"output,answer,time\n{units}\na,a,1.5\nb,c,2\n")
    with pytest.raises(DataError, match=r"Line 2 .* units.*skip_units=1"):
        rows_of(path)
    assert [len(rows_of(path, skip_units=n)) for n in (0, 1)] == [3, 2]


@pytest.mark.parametrize("body", ["(A),(A)\n(B),(C)", "kg,kg\nm,s", "kg,Paris\nx,y", "no,no\n1,1"])
def test_data_that_resembles_units_is_read(tmp_path, body):
    assert len(rows_of(saved(tmp_path / "a.csv", f"output,answer\n{body}\n"))) == 2


@pytest.mark.parametrize(
    ("separator", "outputs"),
    [
        ("\t", ['"Well', "b", 'he is 6"', "d"]),
        (",", ['"Well', "b", 'he is 6"', "d"]),
        ("\t", ['"Paris"', "b"]),
    ],
)
def test_quotes_in_a_joined_file_never_merge_rows_or_vanish(tmp_path, separator, outputs):
    lines = (f"{output}{separator}x\n" for output in ["output", *outputs])
    path = saved(tmp_path / "a.txt", "".join(lines))
    with pytest.raises(DataError, match=r"line 2.*quoting=False.*quoting=True"):
        rows_of(path)
    assert [row["output"] for row in rows_of(path, quoting=False)] == outputs


awkward = st.text('ab ,;|\t\n"é', max_size=6)
titles = st.lists(st.text('Run 3:,;#\t"', max_size=12), max_size=3)


@settings(max_examples=200)
@given(st.lists(st.tuples(awkward, awkward), min_size=1), st.sampled_from(",;\t|"), titles)
def test_a_written_table_is_read_exactly_or_asked_about(tmp_path_factory, pairs, separator, above):
    rows = [{"output": output, "answer": f"a{answer}"} for output, answer in pairs]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    saved(path, "".join(f"{line}\n" for line in above) + text.getvalue())
    assert rows_of(path, quoting=True) == rows
    try:
        assert rows_of(path) == rows
    except DataError as error:
        assert "quoting=True" in str(error)


@settings(max_examples=200)
@given(st.lists(st.tuples(*[st.text('ab "', max_size=3)] * 2), min_size=1))
def test_a_tab_joined_table_never_loses_a_row_silently(tmp_path_factory, pairs):
    lines = ["id\toutput\tanswer", *(f"{n}\t{a}\t{b}" for n, (a, b) in enumerate(pairs))]
    path = saved(tmp_path_factory.getbasetemp() / "joined.tsv", "\n".join(lines))
    assert [(row["output"], row["answer"]) for row in rows_of(path, quoting=False)] == pairs
    try:
        assert len(rows_of(path)) == len(pairs)
    except DataError as error:
        assert "quoting=False" in str(error)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


@given(
    st.lists(st.fixed_dictionaries({"output": st.text(), "answer": json_values}), min_size=1),
    st.sampled_from([".json", ".jsonl"]),
    st.sampled_from(["lines", None, 1]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_json_is_read_whatever_its_layout_and_name(
    tmp_path_factory, rows, suffix, indent, encoding
):
    if indent == "lines":
        text = "\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    else:
        text = json.dumps(rows, indent=indent, ensure_ascii=False)
    assert rows_of(saved(tmp_path_factory.getbasetemp() / f"a{suffix}", text, encoding)) == rows


def test_padded_numbers_keep_their_zeros_and_uncalculated_formulas_are_errors(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["output", "answer", "length"])
        sheet.write_row("A2", [7, 7], book.add_format({"num_format": "000"}))
        sheet.write("C2", "=LEN(A2)")
        sheet.write_row("A3", ["a", "=A3"])
        sheet.write("A4", "b")
        sheet.write_formula("B4", "=A4", None, "b")
    padded, uncalculated, calculated = rows_of(path)
    assert (padded["output"], calculated["answer"]) == ("007", "b")
    assert "B3 is a formula that was saved without its value" in uncalculated


def test_a_cell_merged_down_an_ods_sheet_belongs_to_each_row(tmp_path):
    def cell(text, more=""):
        opening = f'<table:table-cell office:value-type="string"{more}>'
        return f"{opening}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        cell("output") + cell("answer"),
        cell("a") + cell("both", ' table:number-rows-spanned="2"'),
        cell("b") + "<table:covered-table-cell/>",
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "manifest")
    )
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            '<table:table table:name="data">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert [row["answer"] for row in rows_of(path)] == ["both", "both"]


def test_parquet_gives_the_values_of_the_frame_that_was_saved(tmp_path):
    day, moment = datetime.date(2025, 1, 2), datetime.datetime(2025, 1, 2, 3, 4, 5, 6)
    counts = pl.Map(pl.String, pl.Int8)
    frame = pl.DataFrame(
        {
            "id": [2**60 + 1, None],
            "price": [Decimal("1.10"), None],
            "at": pl.Series([moment, None]).dt.replace_time_zone("Europe/Oslo"),
            "took": [datetime.timedelta(1, 2, 3), None],
            "trace": [[{"role": "user", "day": day, "cost": Decimal("0.50")}, None], []],
            "kind": pl.Series(["a", None], dtype=pl.Categorical),
            "counts": pl.Series([[{"a": 1}, {}], None], dtype=pl.List(counts)),
            "bytes": [b"\xff", None],
        }
    )
    frame.write_parquet(path := tmp_path / "a.parquet")
    assert repr(rows_of(path)) == repr(frame.to_dicts())
    assert read_table(path).numeric == {"id", "price"}
    frame.clear().write_parquet(path)
    assert rows_of(path) == []


def test_a_damaged_parquet_file_is_refused_before_any_row(tmp_path):
    pl.DataFrame({"output": ["a"] * 500}).write_parquet(path := tmp_path / "a.parquet")
    whole = path.read_bytes()
    for damaged in whole[:-9], whole[:4] + b"\xff" * 30 + whole[34:], b"PAR1" + whole[-8:]:
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"cut short|damaged"):
            read_table(path)


@pytest.mark.parametrize(
    ("cell", "used", "warns"),
    [
        ("['Paris' 'Lutetia']", "reference_data['answers']", True),
        ('["Paris", "Lutetia"]', "reference_data['answers']", True),
        ('["Paris", "Lutetia"]', "json.loads(reference_data['answers'])", False),
        ("[sic] Paris", "reference_data['answers']", False),
    ],
)
def test_the_report_names_text_that_looks_like_lists(runner, tmp_path, cell, used, warns):
    code = f"import json\ndef score(output, reference_data): return float(output in {used})"
    pl.DataFrame({"output": ["Par"], "answers": [cell]}).write_csv(path := tmp_path / "a.csv")
    report = runner.score_rows(scorer(code), path)
    assert ("'answers' is text that looks like lists" in str(report)) == warns


def test_a_web_page_named_as_a_workbook_gets_advice(tmp_path):
    (path := tmp_path / "export.xls").write_text("<table><tr><td>output</td></tr></table>")
    with pytest.raises(DataError, match="a text file or a web page"):
        rows_of(path)
