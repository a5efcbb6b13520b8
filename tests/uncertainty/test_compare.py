from itertools import repeat

import numpy as np
import pytest
from scipy import stats

import tallymark as tm
from benchmarks import coverage
from tests.uncertainty.test_intervals import SCALAR_CASES, delong_covariance


def with_changes(both, gained, lost, neither):
    counts = [both, gained, lost, neither]
    return (
        np.ones(sum(counts), int),
        np.repeat([1, 0, 1, 0], counts),
        np.repeat([1, 1, 0, 0], counts),
    )


@pytest.mark.parametrize(
    "metric", [tm.Accuracy(), tm.AccuracyScore(), tm.ZeroOneLoss()], ids=lambda m: m.name
)
def test_mcnemar_sees_what_overlapping_intervals_hide(metric):
    batch = with_changes(8972, 70, 30, 928)
    found = tm.compare(metric, *batch)
    assert tm.interval(tm.Accuracy(), *batch[:2]).high > tm.interval(tm.Accuracy(), *batch[::2]).low
    assert found.p_value == pytest.approx(stats.binomtest(30, 100).pvalue, rel=1e-10)
    assert (found.method, found.outcome) == ("exact McNemar", "better")
    assert abs(found.difference) == pytest.approx(0.004)
    assert found.low < found.difference < found.high
    assert found.low * found.high > 0
    assert tm.compare(metric, batch[0], batch[2], batch[1]).verdict.startswith("B is worse than A")


def test_paired_delong(rng):
    truth, first, second = coverage.scores(rng, 1500, 0.5)
    found, covariance = (
        tm.compare(tm.RocAucScore(), truth, first, second),
        delong_covariance(truth, first, second),
    )
    z = found.difference / np.sqrt([1, -1] @ covariance @ [1, -1])
    assert (found.method, found.p_value) == (
        "DeLong",
        pytest.approx(2 * stats.norm.sf(abs(z)), rel=0.02),
    )


def test_a_paired_bootstrap_of_errors_is_near_the_paired_t_test(rng):
    truth, first, second = coverage.amounts(rng, 3000, lambda rng, rows: rng.normal(size=rows))
    second = truth + 0.94 * (second - truth)
    found = tm.compare(tm.MeanAbsoluteError(), truth, first, second)
    expected = stats.ttest_rel(abs(second - truth), abs(first - truth)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=0.004)
    assert (found.outcome, found.classes) == ("better", {})


@pytest.mark.parametrize("case", SCALAR_CASES, ids=str)
def test_no_model_differs_from_itself(case, rng):
    truth, pred = case.data(rng, 150)
    found = tm.compare(case.metric(), truth, pred, pred, n_resamples=20)
    assert (found.difference, found.p_value, found.outcome) == (0, 1, "unclear")
    assert found.low < 0 < found.high
    assert found.a == pytest.approx(case.metric().score(truth, pred), rel=1e-10)


def test_classes_and_groups_that_changed_are_found_among_many(rng):
    truth, groups = rng.choice(list("abcdefghijklmnopqrst"), 20_000), rng.integers(0, 40, 20_000)
    first, second = (np.where(rng.random(20_000) < 0.8, truth, "?") for _ in range(2))
    second[(truth == "c") & (rng.random(20_000) < 0.25)] = "?"
    second[groups == 7] = truth[groups == 7]
    found = tm.compare(tm.Accuracy(), truth, first, second, groups=groups)
    for each, expected in ((found.classes, {"c": "worse"}), (found.groups, {7: "better"})):
        assert {key: c.outcome for key, c in each.items() if c.outcome != "unclear"} == expected
    assert found.groups[7].adjusted_p_value == pytest.approx(40 * found.groups[7].p_value)
    assert "1 worse, 0 better, 19 within noise" in repr(found)
    assert len(found.to_frame()) == len(found.to_frame("polars")) == 61
    assert found.to_dict()["groups"][7]["by"] == {"group": 7}


def test_copies_of_a_row_are_not_more_evidence():
    batch = [array.repeat(30) for array in with_changes(80, 7, 4, 9)]
    assert tm.compare(tm.Accuracy(), *batch).outcome == "better"
    assert tm.compare(tm.Accuracy(), *batch, clusters=np.arange(3000) // 30).outcome == "unclear"


def test_a_row_that_either_model_lacks_is_omitted_for_both():
    found = tm.compare(
        tm.MeanAbsoluteError(nan_policy="omit"), [0] * 4, [1, np.nan, 9, 1], [2, 5, None, 2]
    )
    assert (found.a, found.b) == (1, 2)
    with pytest.raises(tm.InputError, match="shape"):
        tm.compare(tm.Accuracy(), [1, 1], [1, 1], [1])


@pytest.mark.parametrize("metric", ["specificity", "balanced_accuracy", "roc_auc"])
def test_one_row_of_a_class_is_no_evidence(metric):
    truth = (np.arange(1000) > 0).astype(int)
    assert tm.compare(metric, truth, truth, np.ones(1000, int)).p_value == 1


def test_an_unclear_comparison_says_how_many_rows_would_settle_it(rng):
    found = tm.compare(tm.Accuracy(), *with_changes(700, 60, 45, 195))
    assert f"About {found.rows_needed:,} rows would settle" in found.verdict
    draws = rng.multinomial(found.rows_needed, [0.7, 0.06, 0.045, 0.195], 200)
    outcomes = [tm.compare(tm.Accuracy(), *with_changes(*each)).outcome for each in draws]
    assert 0.7 < outcomes.count("better") / 200 < 0.9


def test_students_sleep_data_give_the_paired_t_test():
    """Student (1908), "The probable error of a mean", Biometrika 6, p. 20, as in R's `sleep`."""
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    result = tm.compare(tm.Mean(higher_is_better=True), None, first, second)
    expected = stats.ttest_rel(second, first)
    assert result.p_value == pytest.approx(expected.pvalue)
    assert (result.low, result.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_one_outlier_does_not_hide_a_model_that_is_worse_on_every_row():
    errors = np.append(np.full(199, 2.0), 60)
    result = tm.compare("mae", np.zeros(200), np.ones(200), errors)
    assert result.outcome == "worse"
    assert result.p_value == pytest.approx(stats.ttest_rel(errors, np.ones(200)).pvalue, rel=0.5)


@pytest.mark.parametrize("row_count", [10, 25, 200])
def test_power_is_that_of_the_paired_t_test(row_count, rng):
    first, second = rng.normal(size=(2, 300, row_count))
    second *= 1 + 3 / row_count**0.5
    expected = np.mean(stats.ttest_rel(first**2, second**2, axis=1).pvalue < 0.05)
    results = map(tm.compare, repeat("mse"), np.zeros_like(first), first, second)
    assert np.mean([result.p_value < 0.05 for result in results]) >= 0.95 * expected > 0.2
