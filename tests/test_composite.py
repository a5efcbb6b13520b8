"""Suites, groups and users' own metrics."""

import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tallymark as tm
from tallymark.statistics.class_counts import ClassCounts
from tests.cases import CASES, labels, values
from tests.support import assert_same, off_host


def test_a_suite_does_not_confuse_its_members():
    suite = tm.Suite([tm.Accuracy(threshold=0.5), tm.Accuracy(threshold=0.8)])
    suite.update_state([1, 0], [0.9, 0.1])
    suite.update_state([1, 1], [0.6, 0.7])
    assert suite.result() == {"accuracy:threshold=0.5": 1, "accuracy:threshold=0.8": 0.5}
    assert suite["accuracy:threshold=0.8"].total == 2


def test_a_suite_accumulates_each_statistic_once(rng, monkeypatch):
    calls, accumulate = [], ClassCounts.accumulate
    monkeypatch.setattr(
        ClassCounts, "accumulate", lambda *both: calls.append(1) or accumulate(*both)
    )
    members = [
        tm.F1Score(average="macro"),
        tm.PrecisionScore(average="weighted", zero_division=0),
        tm.AccuracyScore(),
        tm.MatthewsCorrcoef(),
        tm.CohenKappaScore(),
    ]
    batch = labels(rng, 100)
    result = tm.Suite(members)(*batch)
    assert len(calls) == 1
    assert result == {metric.name: metric.score(*batch) for metric in members}
    assert [metric.count for metric in members] == [0] * 5
    assert len(tm.Suite([tm.R2Score(), tm.PearsonCorrelation()]).statistics) == 1


def test_a_suite_updates_all_of_its_members_or_none():
    suite = tm.Suite({"mse": tm.MeanSquaredError(), "log": tm.MeanSquaredLogError()})
    suite.update_state([1], [1])
    with pytest.raises(tm.InputError, match="above -1"):
        suite.update_state([1], [-5])
    assert pickle.loads(pickle.dumps(suite)).result() == {"mse": 0, "log": 0}
    assert repr(suite) == "<Suite(mse, log): 1 row>"


def test_bad_suites_and_groups():
    failures = {
        "Two metrics are named 'accuracy'": lambda: tm.Suite([tm.Accuracy(), tm.Accuracy()]),
        r"Write Accuracy\(\)": lambda: tm.Suite([tm.Accuracy]),
        "at least one": lambda: tm.Suite([]),
        "grouped once": lambda: tm.Grouped(tm.Grouped(tm.Accuracy())),
        "needs groups=": lambda: tm.Grouped(tm.Accuracy()).update_state([1], [1]),
        "wrap it in Grouped": lambda: tm.Accuracy().update_state([1], [1], groups=[1]),
        r"groups has shape \(1,\)": lambda: tm.Grouped(tm.Accuracy())([1, 1], [1, 1], groups=[1]),
        "groups mixes text": lambda: tm.Grouped(tm.Accuracy())([1, 1], [1, 1], groups=["a", 1]),
        "n_groups=": lambda: tm.Grouped(tm.Accuracy())([1], [1], groups=off_host([1])),
        r"outside range\(n_groups\)": lambda: tm.Grouped(tm.Accuracy(), n_groups=1)(
            [1], [1], groups=off_host([1])
        ),
    }
    for message, failure in failures.items():
        with pytest.raises(tm.InputError, match=message):
            failure()


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("metric", [tm.RocAucScore(), tm.MedianAbsoluteError()], ids=str)
def test_many_retained_rows_reach_their_own_groups(metric, count, rng):
    truth, groups = rng.integers(0, 2, 40_000), rng.integers(0, count, 40_000)
    pred = rng.random(40_000, np.float32)
    for batch in (truth, pred), (truth, pred, rng.random(40_000).round(1)):
        expected = {k: metric.score(*(a[groups == k] for a in batch)) for k in range(count)}
        assert_same(tm.Grouped(metric)(*batch, groups=groups), expected)


@pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_metric_by_group_equals_each_group_alone(case, rng):
    truth, pred = case.data(rng, 240)
    weight = rng.random(240)
    # The last group is tiny, so that it lacks classes, and comes in the last batch alone.
    groups = np.append(rng.choice([70, -3], 238), [5, 5])
    for on, options, weights in (
        (np.asarray, {}, None),
        (np.asarray, {}, weight),
        (off_host, case.device_options(), weight),
    ):
        grouped = tm.Grouped(case.metric(**options))
        for rows in np.split(np.arange(240), 3):
            batch = on(truth[rows]), on(pred[rows]), None if weights is None else weights[rows]
            grouped.update_state(*batch, groups=groups[rows])
        alone = case.metric(**options)
        expected = {
            group: alone.score(
                truth[groups == group],
                pred[groups == group],
                None if weights is None else weights[groups == group],
            )
            for group in (-3, 5, 70)
        }
        assert_same(pickle.loads(pickle.dumps(grouped)).result(), expected)


@pytest.mark.parametrize(
    "groups",
    [
        ["b", "a", "b"],
        pd.Series(["b", "a", "b"], dtype=pd.CategoricalDtype(["z", "b", "a"])),
        pl.Series(["b", "a", "b"]),
        [True, False, True],
        [0.5, 0.25, 0.5],
        np.uint64([2**64 - 1, 7, 2**64 - 1]),
        pd.Series([("x", 2), ("x", 1), ("x", 2)]),
    ],
)
def test_groups_keep_their_type(groups):
    grouped = tm.Grouped(tm.Accuracy())
    grouped.update_state([1, 1, 1], [1, 1, 0], groups=groups)
    last, first, _ = groups.tolist() if isinstance(groups, np.ndarray) else groups
    result = pickle.loads(pickle.dumps(grouped + grouped)).result()
    assert list(result.items()) == [(first, 1), (last, 0.5)]
    assert [type(key) for key in result] == [type(first)] * 2
    assert grouped.counts == {first: 1, last: 2}


def test_groups_of_sequences_a_suite_and_many_groups(rng, small_blocks):
    truth, pred = (array.reshape(100, 6) for array in values(rng, 600))
    groups = rng.integers(0, 40, 100)
    suite = tm.Suite([tm.MeanSquaredError(), tm.MaxError()])
    expected = {
        g: suite.score(truth[groups == g], pred[groups == g]) for g in np.unique(groups).tolist()
    }
    assert_same(tm.Grouped(suite)(truth, pred, groups=groups), expected)
    on_device = tm.Grouped(suite, n_groups=50)(
        off_host(truth), off_host(pred), groups=off_host(groups)
    )
    assert_same(on_device, expected)


def test_a_hundred_thousand_groups_stream():
    grouped, groups = tm.Grouped(tm.MeanAbsoluteError()), np.arange(100_000)[::-1]
    for batch in np.split(groups, 500):
        grouped.update_state(batch, 2 * batch, groups=batch)
    assert grouped.result() == {group: group for group in range(100_000)}


def test_faults_and_warnings_stay_with_their_group():
    grouped = tm.Grouped(tm.MeanSquaredError(nan_policy="propagate"))
    result = grouped([1, 1, 1, 1], [2, np.nan, 3, 9], [1, 1, 1, 0], groups=["a", "b", "b", "c"])
    assert_same(result, {"a": 1, "b": np.nan})
    for metric in (tm.R2Score(), tm.RocAucScore()):
        with pytest.warns(tm.UndefinedMetricWarning, match="n 2 of 3 groups") as caught:
            result = tm.Grouped(metric)([0, 1, 1, 0], [0, 1, 1, 0], groups=[0, 0, 1, 2])
        assert len(caught) == 1
        assert_same(result, {0: 1, 1: np.nan, 2: np.nan})


def test_scores_passed_as_labels_are_judged_over_all_groups():
    assert tm.Grouped(tm.Accuracy())([1, 2], [0.5, 2], groups=[0, 1]) == {0: 0, 1: 1}


def overshoot(truth, prediction):
    if prediction > truth:
        return math.sqrt(prediction - truth)
    return 0.0


def test_a_users_function_streams_merges_and_groups():
    metric = tm.MeanOf(overshoot)
    assert metric.name == "overshoot"
    metric.update_state(np.uint8([0, 9]), np.uint8([4, 0]), [3, 1])
    merged = pickle.loads(pickle.dumps(metric)) + metric
    assert (merged.result(), merged.total, merged.count) == (1.5, 12, 8)
    assert tm.Grouped(metric)([0, 0, 0], [9, 1, 4], groups=["a", "b", "a"]) == {"a": 2.5, "b": 1}
    assert tm.MeanOf(overshoot, nan_policy="omit")([0, None], [4, 1]) == 2
    with pytest.raises(tm.InputError, match="row 1"):
        metric.update_state([0, 1], [1, np.nan])


def test_a_users_function_runs_on_a_device_if_it_keeps_to_ops():
    metric = tm.MeanOf(lambda t, p: tm.ops.sqrt(tm.ops.maximum(p - t, 0.0)), name="overshoot")
    assert metric(off_host([0, 9]), off_host([4, 0])) == metric.score([0, 9], [4, 0]) == 1


def test_users_functions_are_told_apart_and_explained():
    with pytest.raises(tm.InputError, match="different things"):
        tm.MeanOf(lambda t, p: t - p) + tm.MeanOf(lambda t, p: t + p)
    with pytest.raises(tm.InputError, match="Numba cannot compile"):
        tm.MeanOf(lambda t, p: pd.isna(t)).update_state([1], [1])


@pytest.mark.parametrize("policy", ["raise", "omit", "propagate"])
@pytest.mark.parametrize(
    ("groups", "first"),
    [
        ([None, "a", None], "a"),
        ([np.nan, 0.5, np.nan], 0.5),
        (pl.Series([None, 2, None]), 2),
        (pd.Series([None, "a", None], dtype="category"), "a"),
        (np.ma.masked_equal([7, 0, 7], 7), 0),
    ],
)
def test_a_missing_group_is_a_group_that_sorts_last(groups, first, policy):
    suite = tm.Suite([tm.Accuracy(nan_policy=policy), tm.MedianAbsoluteError(nan_policy=policy)])
    grouped, restored = tm.Grouped(suite), tm.Grouped(suite)
    grouped.update_state([1], [1], groups=[None])
    grouped.update_state([1, 1, 1], [1, 1, 0], groups=groups)
    grouped.update_state(off_host([1]), off_host([0]), groups=[None])
    restored.load_state_dict(grouped.state_dict())
    assert [(group, *each.values()) for group, each in restored.result().items()] == [
        (first, 1, 0),
        (None, 0.5, 0.5),
    ]


def test_groups_that_cannot_be_stored_are_scored_and_say_so():
    bands = pd.cut(pd.Series([11, 2, 11]), [0, 5, 20])
    grouped = tm.Grouped(tm.Accuracy())
    assert grouped([1, 1, 1], [1, 1, 0], groups=bands) == {bands[1]: 1, bands[0]: 0.5}
    with pytest.raises(tm.InputError, match="pass groups as text or numbers"):
        grouped.state_dict()
