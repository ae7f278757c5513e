import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from kiln_core.report import ReportError
from tests.core.report.made import CRASH, assert_extends, report_of


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=20), st.randoms())
def test_the_order_of_rows_does_not_matter(results, random):
    order = list(range(len(results)))
    random.shuffle(order)
    old = report_of([before for before, _ in results], output=list(map(str, sorted(order))))
    new = report_of([results[n][1] for n in order], output=list(map(str, order)))
    flipped = {row.input["output"] for row in new.compare(old).flipped}
    assert flipped == {str(n) for n, (before, after) in enumerate(results) if before != after}


def test_the_difference_its_verdict_and_its_rows():
    old, new = report_of([0] * 12 + [1] * 38), report_of([1] * 12 + [0] + [1] * 37)
    change = new.compare(old).scores["ok"]
    assert (change.before, change.after, change.difference.mean) == approx((0.76, 0.98, 0.22))
    assert (change.verdict, change.worse.numbers, len(change.better)) == ("higher", [12], 12)
    assert old.compare(new).scores["ok"].verdict == "lower"
    assert report_of([1, 1]).compare(report_of([0, 1])).scores["ok"].verdict == "within noise"


def test_graded_scores_have_the_paired_t_interval():
    before, after = [1, 2, 3, 4, 2, 3], [2, 2, 5, 5, 1, 4]
    old, new = (report_of(values, kind="five_star") for values in (before, after))
    difference = new.compare(old).scores["ok"].difference
    expected = stats.ttest_rel(after, before).confidence_interval()
    assert_extends(difference, expected)


def test_a_handful_of_flips_proves_nothing():
    old, new = (report_of([star] * 5 + [3] * 95, kind="five_star") for star in (3, 4))
    assert new.compare(old).scores["ok"].verdict == "within noise"


def test_an_error_is_not_a_flip():
    comparison = report_of([CRASH, 1, 1]).compare(report_of([1, CRASH, 1]))
    change = comparison.scores["ok"]
    assert (change.difference.mean, change.difference.scored, len(change.flipped)) == (0, 1, 0)
    assert (change.newly_failed.numbers, change.no_longer_failed.numbers) == ([0], [1])
    assert "left out 2 pairs" in str(comparison)


def test_two_models_are_paired_by_question_not_by_the_answers_they_share():
    old = report_of([1, 0, 0], task_input=list("abc"), output=["1", "wrong", "no"])
    new = report_of([1, 1, 1, 0], task_input=list("cbad"), output=["3", "2", "1", "4"])
    comparison = new.compare(old)
    assert (comparison.pairs, comparison.unpaired, comparison.flipped.numbers) == (3, 1, [0, 1])
    assert "wrong" in comparison._repr_html_()


def test_attempts_at_a_task_are_compared_as_a_mean():
    old = report_of([1, 0, 0, 0], task_input=list("aabb"), output=list("pqrs"))
    new = report_of([0, 1, 1, 0], task_input=list("aabb"), output=list("wxyz"))
    comparison = new.compare(old)
    assert (comparison.pairs, comparison.scores["ok"].difference.mean) == (2, 0.25)
    assert comparison.flipped.numbers == [3]


def test_one_attempt_is_not_paired_with_the_like_one_among_many():
    old = report_of([0, 1, 0, 1], task_input=list("aabb"), output=list("NYNY"))
    new = report_of([1, 1], task_input=list("ab"), output=list("YY"))
    assert new.compare(old).scores["ok"].difference.mean == 0.5


def test_copies_of_a_row_each_have_one_partner():
    old, new = report_of([0, 0], output=["x"] * 2), report_of([1, 1, 1], output=["x"] * 3)
    comparison = new.compare(old)
    assert (comparison.pairs, comparison.unpaired, comparison.unpaired_in_baseline) == (2, 1, 0)


def test_unrelated_reports_of_one_length_are_refused():
    with pytest.raises(ReportError, match="on="):
        report_of([1, 0], output=list("ab")).compare(report_of([1, 0], output=list("cd")))
    same_prompt = {"task_input": ["Write a haiku."] * 2}
    with pytest.raises(ReportError, match="on="):
        report_of([1, 0], output=list("ab"), **same_prompt).compare(
            report_of([1, 0], **same_prompt)
        )


def test_a_shared_reference_answer_does_not_make_a_pair():
    old = report_of([1, 0], output=list("ab"), answer=["1", "2"])
    with pytest.raises(ReportError, match="on="):
        report_of([1, 0], output=list("cd"), answer=["2", "1"]).compare(old)


def test_ids_match_across_file_kinds_and_blank_ones_match_nothing():
    old = report_of([1, 0, 0], id=[1, 2, None], output=list("abc"))
    new = report_of([1, 1, 1], id=["2", "1", ""], output=list("xyz"))
    comparison = new.compare(old, on="id")
    assert (comparison.pairs, comparison.unpaired, comparison.flipped.numbers) == (2, 1, [0])


def test_ids_that_name_different_questions_are_refused():
    old = report_of([1, 0], id=[0, 1], task_input=["a", "b"])
    new = report_of([1, 0], id=[0, 1], task_input=["b", "a"])
    with pytest.raises(ReportError, match="different questions"):
        new.compare(old, on="id")
    assert new.with_task("id").compare(old.with_task("id"), on="id").pairs == 2


def test_scores_of_different_types_are_refused():
    with pytest.raises(ReportError, match="five_star"):
        report_of([1]).compare(report_of([1], kind="five_star"))
    assert len(report_of([1], name="new").compare(report_of([0], name="old")).flipped) == 1


def test_the_pairing_column_may_be_spelt_differently_in_each_report():
    old, new = report_of([0, 1], ID=[1, 2]), report_of([1, 1], id=[2, 1])
    assert new.compare(old, on="id").flipped.numbers == [1]
