"""Nested fields, and the logs that the real Inspect AI writes."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev import peer_python
from kiln_core.rows.header import SoughtColumns
from kiln_core.rows.reading import read_table
from kiln_core.rows.table import BadRow, DataError
from tests.core.scoring.scorers import scorer, scores_of, write_jsonl

COLUMNS = {"output": "response.choices[-1].text", "answer": "gold.0"}
NESTED = [
    {"response": {"choices": [{"text": "no"}, {"text": "7"}]}, "gold": ["7"]},
    {"response": {"choices": [{"text": "8"}]}, "gold": ["9"]},
    {"response": {"choices": []}, "gold": ["9"]},
]
INCLUDES = """
from kiln_ai.adapters.eval.eval_helpers import KilnEvalHelpers as helpers

def score(output, trace, reference_data):
    print([(call["name"], call["arguments"]) for call in helpers.get_tool_calls(trace)])
    target = reference_data["target"]
    targets = target if isinstance(target, list) else [target]
    return {"exact": float(any(each in output for each in targets))}
"""


@pytest.mark.parametrize("form", ["list", "jsonl", "csv", "frame"])
def test_columns_reach_nested_fields(runner, tmp_path, form):
    rows = NESTED
    if form == "jsonl":
        rows = write_jsonl(tmp_path / "rows.jsonl", NESTED)
    elif form == "frame":
        rows = pd.DataFrame(NESTED)
    elif form == "csv":
        rows = tmp_path / "rows.csv"
        rows.write_text("A title\n" + pd.DataFrame(NESTED).map(json.dumps).to_csv(index=False))
    report = runner.score_rows(scorer(), rows, columns=COLUMNS, reuse=True)
    assert scores_of(report) == [1, 0, None]
    assert "response.choices[-1].text" in report.row(2).error


def test_a_wrong_path_says_what_is_there_and_a_whole_name_wins():
    with pytest.raises(DataError, match="'response' has 'choices'"):
        read_table(NESTED, SoughtColumns(frozenset({"response.text"})))
    both = [{"a.b": "flat", "a": {"b": "nested"}}]
    assert list(read_table(both, SoughtColumns(frozenset({"a.b"}))).rows) == both


@given(st.lists(st.text("ab.é 1", min_size=1) | st.integers(0, 3), min_size=1, max_size=5))
def test_any_path_finds_the_value_at_its_end(steps):
    cell, path = "found", ""
    for step in reversed(steps):
        cell = [None] * step + [cell] if isinstance(step, int) else {step: cell}
        path = f"[{json.dumps(step, ensure_ascii=False)}]{path}"
    [row] = read_table([{"cell": cell}], SoughtColumns(frozenset({f"cell{path}"}))).rows
    assert row[f"cell{path}"] == "found"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    command = [peer_python("inspect"), Path(__file__).with_name("write_inspect_logs.py"), folder]
    private = dict.fromkeys(["HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"], str(folder))
    printed = subprocess.check_output(command, env=os.environ | private, cwd=folder, text=True)
    path, accuracy = json.loads(printed.splitlines()[-1])
    return Path(path), folder / "log.json", accuracy


def test_both_of_inspects_formats_give_the_same_rows(logs):
    packed, plain = (list(read_table(path).rows) for path in logs[:2])
    assert packed == sorted(plain, key=lambda row: (row["id"], row["epoch"]))
    sum, _, refused, _, picture, _, crashed, _ = packed
    assert (sum["task_input"], sum["output"], sum["topic"]) == ("2 plus 3", "It is 5", "sums")
    assert (sum["metadata_output"], sum["inspect_includes"]) == ("mine", 1)
    _, call, result, reply = sum["trace"]
    assert (result["tool_call_id"], result["content"]) == (call["tool_calls"][0]["id"], "5")
    assert (reply["content"], reply["reasoning_content"]) == ("It is 5", "Let me see.")
    assert refused["trace"][2]["error_message"] == "No negative numbers."
    assert (picture["task_input"], picture["output"]) == ("What is this?", "Größe " * 60)
    assert picture["trace"][1]["content"][1]["image_url"]["url"].startswith("data:image/png")
    assert isinstance(crashed, BadRow) and "fell over" in crashed.problem


def test_a_log_gets_inspects_own_accuracy(runner, logs):
    report = runner.score_rows(scorer(INCLUDES), logs[0], reuse=True)
    assert (report.scores["exact"].mean, report.failed) == (pytest.approx(logs[2]), 2)
    assert report.row(0).printed == "[('add', {'a': 2, 'b': 3})]\n"
    assert (report.agreement("inspect_includes").rate.mean, report.tally.task_count) == (1, 4)


def test_a_log_that_is_cut_short_says_so(logs, tmp_path):
    for log in logs[:2]:
        (cut := tmp_path / log.name).write_bytes(log.read_bytes()[:3000])
        with pytest.raises(DataError, match="Inspect log"):
            read_table(cut)


def test_a_log_is_read_after_a_formatter_has_sorted_its_keys(logs, tmp_path):
    log = json.loads(logs[1].read_bytes())
    (tidied := tmp_path / "log.json").write_text(json.dumps(log, indent=2, sort_keys=True))
    assert list(read_table(tidied).rows) == list(read_table(logs[1]).rows)


def test_a_damaged_sample_of_a_deflated_log_costs_only_its_row(logs, tmp_path):
    log, path = json.loads(logs[1].read_bytes()), tmp_path / "log.eval"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, sample in enumerate(log.pop("samples")[:2]):
            archive.writestr(f"samples/{number}.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps(log))
    before, name, after = path.read_bytes().partition(b"samples/0.json")
    path.write_bytes(before + name + b"\xff" + after[1:])  # No block of deflate starts so.
    damaged, whole = read_table(path).rows
    assert "samples/0.json is damaged" in damaged.problem and not isinstance(whole, BadRow)
