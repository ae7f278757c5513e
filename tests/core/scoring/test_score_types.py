"""Numbers, labels, scores that do not apply, and rounding."""

import json
import subprocess

import pytest
from scipy import stats

from kiln_core import Project, testing
from kiln_core.check import check
from kiln_core.report import ReportError
from kiln_core.scoring.values import BadScore, to_scores
from kiln_nb.cli import main
from tests.core.scoring.scorers import scorer, store_run

TYPES = {"Chars": "number", "Short": "pass_fail", "Topic": "label"}
CODE = """
def score(output):
    topic = None if output == "?" else "sums" if output.isdigit() else "words"
    return {"chars": len(output), "short": float(len(output) < 3), "topic": topic}
"""
OUTPUTS = ["1", "22", "four", "sixsix", "?", "333"]
ROWS = [{"output": output, "model": "ab"[n % 2]} for n, output in enumerate(OUTPUTS)]
LOAD_IN_KILN = """
import json, sys
from kiln_ai.datamodel import Project
[task] = Project.load_from_file(sys.argv[1]).tasks()
found = {}
for eval in task.evals():
    [config] = eval.configs()
    found[config.name] = [[s.name for s in eval.output_scores], [r.scores for r in config.runs()]]
    eval.save_to_file()
    config.save_to_file()
print(json.dumps(found))
"""


@pytest.mark.parametrize(
    ("type", "given", "kept"),
    [
        ("pass_fail", 1.0000001, 1),
        ("pass_fail", -1e-9, 0),
        ("five_star", 5.0000005, 5),
        ("pass_fail", None, None),
        ("number", -12345, -12345),
        ("label", " sums ", "sums"),
        ("label", 3, "3"),
    ],
)
def test_what_counts_as_a_score(type, given, kept):
    scores, warnings = to_scores({"s": given}, {"s": type})
    assert scores == {"s": kept}
    assert bool(warnings) == (type not in ("number", "label"))


@pytest.mark.parametrize(
    ("type", "given", "said"),
    [
        ("pass_fail", {"s": 1.001}, "s:number"),
        ("pass_fail", {"s": "sums"}, "s:label"),
        ("pass_fail", None, "returned None"),
        ("number", {"s": float("inf")}, "must be a number"),
        ("number", {"s": float("nan")}, "must be a number"),
        ("number", {"s": 10**400}, "must be a number"),
        ("label", {"s": ""}, "must be a text"),
        ("label", {"s": ["a"]}, "must be a text"),
    ],
)
def test_what_does_not(type, given, said):
    with pytest.raises(BadScore, match=said):
        to_scores(given, {"s": type})


def test_each_type_has_its_summary_groups_and_comparison(runner, tmp_path):
    report = runner.score_rows(scorer(CODE, scores=TYPES), ROWS, out=tmp_path / "run.jsonl")
    chars, topic = report.scores["chars"], report.scores["topic"]
    student = stats.ttest_1samp(list(map(len, OUTPUTS)), 0).confidence_interval()
    assert (chars.low, chars.high) == pytest.approx(student)
    assert (chars.minimum, chars.median, chars.maximum) == (1, 2.5, 6)
    assert chars.distribution == {1: 2, 2: 1, 3: 1, 4: 1, 5: 0, 6: 1}
    assert (topic.mean, topic.scored, topic.skipped, topic.errors) == (None, 5, 1, 0)
    assert (topic.distribution, topic.shares["sums"].mean) == ({"sums": 3, "words": 2}, 0.6)
    assert (report.worst().numbers, report.worst("chars").numbers[:3]) == ([2, 3, 5], [0, 4, 1])
    a = report.by("model")["a"].scores
    assert (a["chars"].mean, a["topic"].distribution) == (2, {"sums": 1, "words": 1})
    assert report.by("topic")["words"].scores["chars"].mean == 5
    assert report.to_pandas()["topic"].tolist()[:3] == ["sums", "sums", "words"]
    assert list(report.audit().scores) == ["short"]

    changed = CODE.replace("output.isdigit()", "output == '1'").replace(": len(output)", ": 9")
    comparison = runner.score_rows(scorer(changed, scores=TYPES), ROWS).compare(report)
    chars, topic = comparison.scores["chars"], comparison.scores["topic"]
    assert (chars.verdict, chars.after, comparison.regressions) == ("higher", 9, [])
    assert (topic.flipped.numbers, topic.moves) == ([1, 5], {("sums", "words"): 2})
    agreement = report.agreement(["Sums", "words", "words", None, "x", "dates"], score="topic")
    assert (agreement.rate.mean, agreement.classes["words"]) == (0.5, (1, 0.5))
    for view in (report, report.by("model"), comparison, agreement):
        assert "sums" in str(view) and "sums" in view._repr_html_()
        json.dumps(view.to_dict(), allow_nan=False)
    with pytest.raises(ReportError, match="no worst"):
        report.worst("topic")


def test_a_labelled_row_becomes_a_test_that_passes(runner, project):
    saved = project.scorers.save(scorer(CODE, scores=TYPES))
    row = runner.score_rows(saved, ROWS[4:5]).row(0)
    testing.append_test(runner, saved, testing.from_row(runner, saved, row))
    assert 'scores["topic"] is None' in (saved.folder / "test_recorded.py").read_text()
    assert main(["test", str(project.folder)]) == 0


def test_kiln_opens_and_saves_a_project_with_such_scorers(runner, project, kiln_python):
    mixed = project.scorers.save(scorer(CODE, "mixed", scores=TYPES, task="Reply"))
    length = "def score(output): return len(output)"
    project.scorers.save(scorer(length, "length", scores={"n": "number"}, task="Reply"))
    store_run(project.tasks["Reply"].folder, "1", "hi", "22")
    assert runner.score_rows(mixed, project.tasks["Reply"], save_runs=True).rows.saved_runs == 1
    printed = subprocess.check_output([kiln_python, "-c", LOAD_IN_KILN, project.path], text=True)
    assert json.loads(printed.splitlines()[-1]) == {
        "mixed": [["Short"], [{"short": 1}]],
        "length": [["n"], []],
    }
    again = Project.open(project.folder)
    assert list(again.scorers["mixed"].scores.items()) == list(TYPES.items())
    # A second edit that names no scores keeps those of the first.
    edited = again.scorers.save_version(scorer(length + " + 1", "length")).artifact
    assert (edited.scores, runner.score(edited, output="ab").scores) == ({"n": "number"}, {"n": 3})
    assert sum("no numbers or labels" in str(finding) for finding in check(again).findings) == 2
