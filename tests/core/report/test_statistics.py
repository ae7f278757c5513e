from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from kiln_core.report import ReportError
from kiln_core.report.intervals import estimates, paired_shares
from kiln_core.report.sample import Sample
from tests.core.report.made import CRASH, assert_extends, report_of


def interval(figure):
    return figure.low, figure.high


@pytest.mark.parametrize(("passed", "size"), [(81, 263), (0, 20), (1, 29), (10, 10), (1, 1)])
def test_a_pass_rate_has_wilsons_interval(passed, size):
    figure = report_of([1] * passed + [0] * (size - passed)).scores["ok"]
    expected = stats.binomtest(passed, size).proportion_ci(method="wilson")
    assert figure.mean == approx(passed / size)
    assert interval(figure) == approx(tuple(expected))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("five_star", [1, 2, 2, 3, 3, 3, 4, 4, 5, 4]),
        ("pass_fail", [0.2, 0.4, 0.5, 0.55, 0.7, 1.0]),
        ("pass_fail_critical", [-1, 0, 0, 1, 1, 1, 0, 1, -1, 1]),
    ],
)
def test_a_graded_score_has_students_interval(kind, values):
    figure = report_of(values, kind=kind).scores["ok"]
    assert_extends(figure, stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("size", [20, 200])
@pytest.mark.parametrize("chances", [[0.05, 0, 0, 0.15, 0.8], [0.1, 0.2, 0.3, 0.25, 0.15]])
def test_intervals_cover_the_truth_for_stars_however_lopsided(chances, size):
    stars = np.random.default_rng(3).choice([1.0, 2, 3, 4, 5], 2000 * size, p=chances)
    sample = Sample.of([stars], None, groups=np.arange(len(stars)) // size)
    truth, found = np.dot([1, 2, 3, 4, 5], chances), estimates(sample, (1, 5))
    assert 0.93 < np.mean([f.low <= truth <= f.high for f in found.values()]) < 0.98


def test_intervals_stay_in_range_and_never_claim_certainty():
    assert report_of([5, 5, 4], kind="five_star").scores["ok"].high == 5
    few, many = (report_of([5] * size, kind="five_star").scores["ok"] for size in (3, 300))
    assert few.low < 3 < 4.9 < many.low < 5


def test_equal_scores_average_to_exactly_that_score():
    assert report_of([0.1] * 10).scores["ok"].mean == 0.1


def test_errors_are_not_zeros():
    figure = report_of([1, CRASH, 0, CRASH]).scores["ok"]
    assert (figure.mean, figure.scored, figure.errors) == (0.5, 2, 2)
    assert report_of([CRASH]).scores["ok"].mean is None


def test_repeating_a_task_does_not_narrow_the_interval():
    once = [1] * 30 + [0] * 20
    repeated = report_of(once * 10, task_input=[f"q{n}" for n in range(50)] * 10)
    alone = report_of(once).scores["ok"]
    assert interval(repeated.scores["ok"]) == approx(interval(alone), abs=0.006)
    independent = repeated.with_task().scores["ok"]
    assert independent.high - independent.low < (alone.high - alone.low) / 2


def test_equal_repeats_give_the_interval_of_the_task_means():
    values = np.random.default_rng(0).integers(1, 6, size=(12, 3))
    report = report_of(values.ravel(), kind="five_star", task_input=[n // 3 for n in range(36)])
    expected = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert_extends(report.scores["ok"], expected)


def test_one_instruction_on_every_row_is_not_one_observation():
    values = [1, 0, 1, 1] * 10
    shared = report_of(values, task_input=["Write a haiku."] * 40)
    assert interval(shared.scores["ok"]) == interval(report_of(values).scores["ok"])


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (1.8, 0.2), (6, 6)])
def test_intervals_cover_the_truth_95_times_in_100_with_uneven_repeats(a, b):
    random, trials, tasks = np.random.default_rng(1), 2000, 40
    task = np.arange(trials * tasks).repeat(random.integers(1, 9, trials * tasks))
    passed = random.random(len(task)) < random.beta(a, b, trials * tasks)[task]
    sample = Sample.of([passed.astype(float)], task, groups=task // tasks)
    found = estimates(sample, (0, 1)).values()
    assert 0.93 < np.mean([f.low <= a / (a + b) <= f.high for f in found]) < 0.98


def test_a_paired_change_has_mcnemars_p_and_an_interval_that_covers():
    assert paired_shares(12, 3, 100)[1] == approx(stats.binomtest(3, 15).pvalue)
    assert paired_shares(0, 0, 100)[1] == 1
    draws = np.random.default_rng(2).multinomial(50, [0.15, 0.05, 0.8], 2000)
    found = [paired_shares(gained, lost, 50)[0] for gained, lost, _ in draws]
    assert 0.94 < np.mean([f.low <= 0.1 <= f.high for f in found]) < 0.98


def test_pass_at_k_is_the_mean_over_every_choice_of_k_attempts():
    tasks = [[1, 0, 0, 0, 1], [0] * 5, [1] * 5, [1, 1, 1, 0, 1]]
    report = report_of(np.ravel(tasks), task_input=[n // 5 for n in range(20)])
    for k, figures in report.repeats(1, 2, 3, 5)["ok"].items():
        choices = [choice for task in tasks for choice in combinations(task, k)]
        assert figures.pass_at_k == approx(np.mean([any(choice) for choice in choices]))
        assert figures.pass_hat_k == approx(np.mean([all(choice) for choice in choices]))
    assert "pass^5" in str(report)


def test_a_failed_attempt_is_not_a_wrong_one():
    figures = report_of([1, CRASH, 1, 1], task_input=list("aabb")).repeats(1, 2, 3)["ok"]
    assert (figures[1].pass_at_k, figures[1].tasks) == (1, 2)
    assert (figures[2].pass_hat_k, figures[2].tasks) == (1, 1)
    assert figures[3].pass_at_k is None


def test_a_pass_is_four_stars_unless_told_otherwise():
    report = report_of([4, 3], kind="five_star", task_input=["q", "q"])
    assert report.repeats()["ok"][1].pass_at_k == 0.5
    assert report.repeats(pass_mark=3)["ok"][1].pass_at_k == 1


def test_a_stray_duplicate_brings_no_pass_at_k():
    assert "pass@" not in str(report_of([1, 0, 1, 1, 0], task_input=list("aabcd")))
    with pytest.raises(ReportError, match="with_task"):
        report_of([1, 0]).repeats()


def test_groups_have_their_own_figures():
    report = report_of(
        [1, 1, 1, 0, 0, 0, CRASH, 1],
        model=["big"] * 4 + ["small"] * 4,
        task_input=list("aabb") * 2,
    )
    groups = report.by("model")
    assert groups["big"].scores["ok"].mean == 0.75
    assert vars(groups["big"].passes["ok"]) == {"pass_at_k": 1, "pass_hat_k": 0.5, "tasks": 2}
    assert (groups["small"].scores["ok"].mean, groups["small"].scores["ok"].errors) == (
        approx(1 / 3),
        1,
    )
    assert groups["small"].rows.numbers == [4, 5, 6, 7]
    assert groups.to_pandas().loc[("big", "ok"), "pass_hat_k"] == 0.5
    assert report.by("model", "task_input")["small", "b"].scores["ok"].scored == 1


def test_a_row_is_in_the_group_of_each_of_its_tags():
    groups = report_of([1, 0, 1], tags=[["a", "b"], ["b"], []]).by("tags")
    assert {group.values[0]: group.scores["ok"].mean for group in groups} == {
        "a": 1,
        "b": 0.5,
        "": 1,
    }


def test_an_unknown_column_or_score_lists_the_known():
    report = report_of([1], model=["a"])
    with pytest.raises(ReportError, match="'output', 'model'"):
        report.by("modle")
    with pytest.raises(ReportError, match="has: 'ok'"):
        report.worst("okay")


def test_every_score_is_in_one_bar_of_the_distribution():
    assert report_of([1, 5, 5], kind="five_star").scores["ok"].distribution == {
        1: 1,
        2: 0,
        3: 0,
        4: 0,
        5: 2,
    }
    bars = report_of([0, 0.15, 0.35, 0.99, 1]).scores["ok"].distribution
    assert {edge: count for edge, count in bars.items() if count} == {
        0: 1,
        0.15: 1,
        0.35: 1,
        0.95: 2,
    }


def test_a_mean_is_the_same_to_the_last_digit_however_tasks_are_numbered():
    random = np.random.default_rng(4)
    values, tasks = random.uniform(-1, 1, 300), np.arange(300) // 3
    samples = [Sample.of([values], random.permutation(100)[tasks]) for _ in range(10)]
    assert len({estimates(sample, (-1, 1))[0].mean for sample in samples}) == 1
