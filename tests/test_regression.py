from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

import tallymark as tm
from tests.support import assert_same, both_engines, off_host


@both_engines
def test_integers_do_not_wrap(on):
    truth, pred = on(np.uint8([10, 200])), on(np.uint8([30, 100]))
    assert tm.mean_absolute_error(truth, pred) == tm.median_absolute_error(truth, pred) == 60
    assert tm.max_error(truth, pred) == 100


@both_engines
def test_a_large_offset_does_not_swamp_the_variance(on):
    truth = np.float32([100001, 100002, 100003, 100004])
    assert tm.r2_score(on(truth), on(truth[[1, 0, 3, 2]])) == pytest.approx(0.2, rel=1e-14)
    stamps = np.arange(4) + 1_700_000_000_000_000_001
    assert tm.r2_score(on(stamps), on(stamps[[1, 0, 3, 2]])) == pytest.approx(0.2, rel=1e-12)


def exact_r2(truth, pred):
    truth, pred = ([Fraction(x) for x in column.tolist()] for column in (truth, pred))
    mean = sum(truth) / len(truth)
    errors = sum((t - p) ** 2 for t, p in zip(truth, pred, strict=True))
    return float(1 - errors / sum((t - mean) ** 2 for t in truth))


@both_engines
@pytest.mark.parametrize("batches", [1, 7, 300])
def test_moments_stay_exact_over_merges_with_an_offset_and_an_outlier(on, batches, rng):
    truth = 1e12 + rng.normal(size=300)
    truth[0] += 40
    pred, metric = truth + rng.normal(size=300), tm.R2Score()
    for batch in zip(np.array_split(truth, batches), np.array_split(pred, batches), strict=True):
        metric.update_state(*map(on, batch))
    assert metric.result() == pytest.approx(exact_r2(truth, pred), rel=1e-13)


@both_engines
@pytest.mark.parametrize(
    "metric", [tm.R2Score, tm.ExplainedVarianceScore, tm.PearsonCorrelation, tm.SpearmanCorrelation]
)
@pytest.mark.parametrize("weight", [None, [0.1, 0.7, 0.3]])
def test_a_constant_truth_is_undefined(on, metric, weight):
    metric = metric()
    for _ in range(3):
        metric.update_state(on([0.1, 0.1, 0.1]), on([0.2, 0.1, 0.1]), weight)
    with pytest.warns(tm.UndefinedMetricWarning, match="constant"):
        assert np.isnan(metric.result())


@pytest.mark.parametrize("order", "CF")
def test_long_columns_in_either_order(order, rng):
    truth, pred = (np.asarray(1e6 + array, order=order) for array in rng.random((2, 5000, 3)))
    pred[7, 2], weight, kept = np.nan, rng.random(5000), np.arange(5000) != 7
    for name in ("mean_squared_error", "r2_score", "median_absolute_error"):
        options = {"multioutput": "raw_values", "sample_weight": weight}
        found = getattr(tm, name)(truth, pred, nan_policy="omit", **options)
        options["sample_weight"] = weight[kept]
        assert_same(found, getattr(sk, name)(truth[kept], pred[kept], **options), rtol=1e-9)
        with pytest.raises(tm.InputError, match=r"index \(7, 2\)"):
            getattr(tm, name)(truth, pred, multioutput="raw_values")


def test_percentage_errors_of_zero_are_undefined():
    for function, truth in (
        (tm.mean_absolute_percentage_error, [0, 1]),
        (tm.symmetric_mean_absolute_percentage_error, [1, 0]),
        (tm.weighted_mean_absolute_percentage_error, [0, 0]),
    ):
        with pytest.warns(tm.UndefinedMetricWarning, match="0"):
            assert np.isnan(function(truth, [1, 0]))


@pytest.mark.parametrize(
    ("function", "truth", "pred"),
    [
        (tm.mean_squared_log_error, [1, -1], [1, 1]),
        (tm.mean_poisson_deviance, [0, 1], [1, 0]),
        (tm.mean_gamma_deviance, [1, 0], [1, 1]),
    ],
)
def test_values_outside_the_domain_are_errors(function, truth, pred):
    with pytest.raises(tm.InputError, match=r"at row 1.*needs"):
        function(truth, pred)
    with pytest.raises(tm.InputError, match="needs"):
        function(off_host(truth), off_host(pred))


EXACT_TERMS = {
    tm.MeanSquaredLogError(): lambda t, p: ((1 + t) / (1 + p)).ln() ** 2,
    tm.LogCoshError(): lambda t, p: (((t - p).exp() + (p - t).exp()) / 2).ln(),
    tm.MeanPoissonDeviance(): lambda t, p: 2 * (t * (t / p).ln() - t + p),
    tm.MeanGammaDeviance(): lambda t, p: 2 * ((p / t).ln() + t / p - 1),
    tm.MeanTweedieDeviance(power=1.5): lambda t, p: 4 * (t.sqrt() - p.sqrt()) ** 2 / p.sqrt(),
    tm.MeanTweedieDeviance(power=3): lambda t, p: (t - p) ** 2 / (t * p * p),
}


@given(st.floats(-8, 3), st.floats(-12, 1), st.sampled_from([-1, 1]))
def test_near_misses_keep_their_digits(magnitude, closeness, sign):
    pred = 10**magnitude
    truth = pred * (1 + 10**closeness) ** sign
    for metric, term in EXACT_TERMS.items():
        with localcontext(prec=90):
            expected = float(term(Decimal(truth), Decimal(pred)))
        assert metric.score([truth], [pred]) == pytest.approx(expected, rel=1e-12, abs=0)


@both_engines
@given(st.floats(-100, 100), st.floats(-100, 100))
def test_far_misses_keep_their_digits(on, first, second):
    truth, pred = 10**first, 3.1 * 10**second
    for metric, term in EXACT_TERMS.items():
        if not isinstance(metric, tm.LogCoshError):
            with localcontext(prec=300):
                expected = float(term(Decimal(truth), Decimal(pred)))
            assert metric.score(on([truth]), on([pred])) == pytest.approx(
                expected, rel=1e-12, abs=0
            )


@both_engines
@pytest.mark.parametrize("power", [-1, 1, 1.3, 1.5])
def test_a_deviance_of_a_true_zero(on, power):
    batch = [0.0, -2.0 if power < 0 else 2.0], [3.0, 1.0]
    found = tm.mean_tweedie_deviance(*map(on, batch), power=power)
    assert_same(found, sk.mean_tweedie_deviance(*batch, power=power))


@both_engines
@pytest.mark.parametrize("power", [1.3, 1.5, 2])
def test_the_deviance_of_an_infinite_prediction_is_infinite(on, power):
    assert tm.mean_tweedie_deviance(on([1.0]), on([np.inf]), power=power) == np.inf


@both_engines
def test_a_poisson_deviance_whose_ratio_underflows(on):
    assert tm.mean_poisson_deviance(on([1e-305]), on([1e295])) == 2e295


@pytest.mark.parametrize(("rows", "outputs"), [(1, 2), (9, 3), (5000, 7), (70, 256), (11, 700)])
def test_any_number_of_outputs(rows, outputs, rng):
    truth, pred = rng.normal(1e3 * np.arange(outputs), 1, (2, rows + 1, outputs))
    for weight in (None, rng.random(rows + 1)):
        for name in ("mean_absolute_error", "r2_score"):
            options = {"multioutput": "raw_values", "sample_weight": weight}
            expected = getattr(sk, name)(truth, pred, **options)
            assert_same(getattr(tm, name)(truth, pred, **options), expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_order_statistics_of_large_tied_input(dtype, rng):
    truth = rng.normal(size=150_001).round(2).astype(dtype)
    pred, times = (
        (truth + rng.normal(size=len(truth))).astype(dtype),
        rng.integers(0, 3, len(truth)),
    )
    for weight, (t, p) in (
        (None, (truth, pred)),
        (times / 10, (truth.repeat(times), pred.repeat(times))),
    ):
        assert_same(
            tm.spearman_correlation(truth, pred, sample_weight=weight),
            stats.spearmanr(t, p).statistic,
        )
        assert_same(
            tm.median_absolute_error(truth, pred, sample_weight=weight),
            np.median(abs(t - p.astype(float))),
        )


def test_a_weighted_median_that_a_sample_would_miss_or_that_splits_exactly():
    errors, weights = np.arange(100_000.0), np.full(100_000, 0.1)
    assert tm.median_absolute_error(errors, 0 * errors, sample_weight=weights) == 49_999.5
    weights[7] = 1e5
    assert tm.median_absolute_error(errors, 0 * errors, sample_weight=weights) == 7
