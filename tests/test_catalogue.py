"""What is particular to the less common metrics. The conformance suite has the rest."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

import tallymark as tm
from tests import oracles
from tests.cases import binary_scores, members, probability_rows, values
from tests.support import assert_same

SKLEARNS = [
    name
    for name in sk.__all__
    if getattr(getattr(sk, name), "__module__", "").endswith(
        ("._classification", "._ranking", "._regression")
    )
]


def test_every_function_of_scikit_learn_with_its_keywords():
    assert len(SKLEARNS) == 52
    lacking = {
        (name, keyword)
        for name in SKLEARNS
        for keyword, parameter in inspect.signature(getattr(sk, name)).parameters.items()
        if keyword not in inspect.signature(getattr(tm, name)).parameters
        and not str(parameter.default).startswith("deprecated")
    }
    assert not lacking


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=2), st.booleans())
def test_curves_with_ties(rows, is_thinned):
    truth, scores = np.array([*rows, (True, 2), (False, 3)]).T
    options = {"drop_intermediate": is_thinned}
    assert_same(tm.det_curve(truth, scores, **options), sk.det_curve(truth, scores, **options))
    expected = oracles.equal_error_rate(truth, scores)
    assert tm.equal_error_rate(truth, scores) == pytest.approx(expected, abs=1e-12)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 40)), min_size=1))
def test_kendalls_tau_with_ties(rows):
    first, second = np.array([*rows, (-1, 5), (9, 6)]).T
    expected = stats.kendalltau(first, second).statistic
    assert tm.kendall_tau(first, second) == pytest.approx(expected, abs=1e-14)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 6)), min_size=1),
    st.sampled_from([0.1, 1, 3, 50]),
)
def test_the_threshold_of_least_cost(rows, cost):
    truth, scores = np.array([*rows, (True, 2), (False, 3)], float).T

    def total(cut):
        return cost * np.sum((scores > cut) > truth) + np.sum((scores > cut) < truth)

    found = tm.best_threshold(truth, scores, false_positive_cost=cost).threshold
    assert total(found) == pytest.approx(min(map(total, range(-1, 7))))


def test_auc_of_points(rng):
    x, y = np.sort(rng.random(20)), rng.random(20)
    assert_same([tm.auc(x, y), tm.auc(x[::-1], y[::-1])], [sk.auc(x, y)] * 2)
    for bad, message in (y, "roc_auc_score"), (x[1:], "19 points"), (x * np.nan, "missing"):
        with pytest.raises(tm.InputError, match=message):
            tm.auc(bad, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("accuracy_score", {}),
        ("matthews_corrcoef", {}),
        ("fbeta_score", {"beta": 2}),
        ("precision_score", {"average": "macro"}),
        ("confusion_matrix", {}),
        ("mean_squared_error", {}),
    ],
)
def test_metric_at_thresholds(name, options, rng):
    batch, more = (
        binary_scores(rng, 30),
        {"sample_weight": rng.random(30), "metric_params": options},
    )
    expected = sk.metric_at_thresholds(*batch, getattr(sk, name), **more)
    for library in tm, sk:
        found = tm.metric_at_thresholds(*batch, getattr(library, name), **more)
        assert_same(tuple(map(np.nan_to_num, found)), expected)  # Their undefined MCC is 0.


@pytest.mark.parametrize("power", [-1, 0, 1, 1.2, 2, 3])
def test_d2_of_each_power(power, rng):
    truth, pred = (array + 100 for array in values(rng, 100))
    expected = sk.d2_tweedie_score(truth, pred, power=power)
    assert tm.d2_tweedie_score(truth, pred, power=power) == pytest.approx(expected, rel=1e-9)
    for constant in 0.1, 1, 7e5:
        with pytest.warns(tm.UndefinedMetricWarning, match="constant"):
            assert np.isnan(tm.d2_tweedie_score(np.full(100, constant), pred, power=power))


def test_d2_of_probabilities_by_name_and_in_two_columns(rng):
    (truth, rows), names = probability_rows(rng, 80), np.array(list("abcd"))
    marks, scores = binary_scores(rng, 80)
    for name in "d2_log_loss_score", "d2_brier_score":
        ours, theirs = getattr(tm, name), getattr(sk, name)
        assert ours(names[truth], rows, labels=names) == pytest.approx(theirs(truth, rows))
        both = np.stack([1 - scores, scores], axis=1)
        assert_same([ours(2 * marks - 1, scores), ours(marks, both)], [theirs(marks, scores)] * 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fill", [np.nan, 1.0, {"LR+": np.inf, "LR-": 0.0}])
def test_likelihood_ratios_that_are_undefined(fill):
    for pred in "nnyn", "yyyy":
        batch, options = (
            (list("nnyy"), list(pred)),
            {"labels": ["n", "y"], "replace_undefined_by": fill},
        )
        assert_same(*(x.class_likelihood_ratios(*batch, **options) for x in (tm, sk)))


def test_forecasts_keep_their_digits_and_their_axes(rng):
    truth, drawn = (array.round() for array in members(rng, 60))
    assert tm.crps(truth + 1e12, drawn + 1e12) == pytest.approx(tm.crps(truth, drawn), rel=1e-13)
    assert_same(tm.crps(truth.reshape(6, 10), drawn.reshape(6, 10, 5)), tm.crps(truth, drawn))
    assert_same(tm.crps(truth, drawn[:, :1]), tm.mean_absolute_error(truth, drawn[:, 0]))
    table = {"y": truth, **{f"m{k}": own for k, own in enumerate(drawn.T)}}
    report = tm.evaluate(table, metrics="crps", scores="m0,m1,m2,m3,m4")
    assert_same(report["crps"], tm.crps(truth, drawn))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.crps([1], [[1]], fair=True), "two members"),
        (lambda: tm.crps([[1, 2]], [[1, 2]]), "one more axis"),
        (lambda: tm.interval_coverage([1, 1], [[0, 2], [2, 0]]), "row 1. An interval is its low"),
        (lambda: tm.interval_coverage([1], [[0, 1, 2]]), "needs 2 predicted values"),
        (lambda: tm.weighted_interval_score([1], [[1, 2]], quantiles=[5, 95]), "between 0 and 1"),
        (lambda: tm.kl_divergence([[0.5, 0.5]], [[2, 3]]), "sum to 1"),
        (lambda: tm.kl_divergence([[0.5, 0.5]], [[-1, 2]]), "not negative"),
        (lambda: tm.cosine_similarity([1, 2], [1, 2]), "a vector in each row"),
        (lambda: tm.compare("mean_signed_error", [1], [1], [2]), "absolute=True"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tm.InputError, match=message):
        call()
