import pytest
from pytest import approx
from scipy import stats

from kiln_core.report import ReportError
from tests.core.report.made import CRASH, report_of


def test_kappa_and_the_confusion_matrix():
    # 35 of 50 agree where chance gives 25, so kappa is 10 / 25.
    labels = [1] * 25 + [0] * 25
    found = report_of([1] * 20 + [0] * 5 + [1] * 10 + [0] * 15, label=labels).agreement("label")
    assert (found.rate.mean, found.kappa) == (approx(0.7), approx(0.4))
    assert found.confusion == {(1, 1): 20, (1, 0): 5, (0, 1): 10, (0, 0): 15}
    assert found.disagreements.numbers == list(range(20, 35))


def test_labels_are_read_as_people_write_them():
    labels = [True, "TRUE", " pass ", "Yes", "1", 1.0, False, "False", "fail", "0.0"]
    assert report_of([1] * 6 + [0] * 4, label=labels).agreement("label").rate.mean == 1


def test_blank_labels_and_errors_are_left_out_and_counted():
    report = report_of([1, 1, 1, CRASH, 0], label=["", None, float("nan"), "0", "0"])
    found = report.agreement("label")
    assert (found.compared, found.unlabelled, found.unscored) == (1, 3, 1)
    assert found.kappa is None


def test_other_words_need_their_values():
    report = report_of([1, 0, 0], label=["Good", "bad", "unsure"])
    with pytest.raises(ReportError, match=r"Row 0 .*'Good'.*values="):
        report.agreement("label")
    found = report.agreement("label", values={"good": 1, "bad": 0, "unsure": None})
    assert (found.compared, found.rate.mean) == (2, 1)


def test_stars_have_a_rank_correlation_and_the_widest_miss_first():
    scores, labels = [1, 2, 2, 4, 5, 5, 3], [1, 3, 2, 4, 5, 1, 3]
    found = report_of(scores, kind="five_star", label=labels).agreement("label")
    assert found.rank_correlation == approx(stats.spearmanr(scores, labels).statistic)
    assert found.disagreements.numbers == [5, 1]


def test_one_star_is_not_a_pass():
    found = report_of([1, 0, 1, 0], rating=[5, 1, 1, 2]).agreement()
    assert (found.rate, found.disagreements.numbers) == (None, [2])
    passes = report_of([5, 1], kind="five_star", label=["pass", "pass"]).agreement("label")
    assert (passes.rate, passes.disagreements.numbers) == (None, [1])


def test_a_rating_is_found_by_its_scores_name():
    report = report_of([1, 0], name="is_polite", rating=[1, 5], **{"Is Polite": [1.0, 0.0]})
    assert (report.agreement().column, report.agreement().rate.mean) == ("Is Polite", 1)


def test_no_labels_is_an_error_not_a_figure():
    with pytest.raises(ReportError, match="2 have no label"):
        report_of([1, 0], label=["", ""]).agreement("label")
    with pytest.raises(ReportError, match="Name the column"):
        report_of([1, 0]).agreement()


def test_a_scorers_own_spellings_of_a_label_are_one_class():
    scored = [{"scores": {"ok": text}} for text in ("Yes", "yes", "YES", "no")]
    found = report_of(scored, kind="label", label=["yes", "Yes", "yes", "yes"]).agreement("label")
    assert (found.rate.mean, found.disagreements.numbers) == (0.75, [3])
    assert found.confusion == {("Yes", "Yes"): 3, ("Yes", "no"): 1}
