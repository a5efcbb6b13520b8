"""`PerUnit`, against a loop over the units."""

import io
import pickle

import jax
import numpy as np
import pytest
import torch
from sklearn import metrics as sk

import tallymark as tm
from tallymark.jax import Pure
from tallymark.lightning import as_lightning
from tests.cases import CASES, binary_scores, labels, values
from tests.support import assert_same, off_host

SCALARS = [case for case in CASES if case.metric().is_scalar and not case.metric().takes_units]
pytestmark = pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")


def each_unit(metric, units, *arrays):
    return {
        unit: metric.score(*(array[units == unit] for array in arrays))
        for unit in np.unique(units).tolist()
    }


@pytest.mark.parametrize("case", SCALARS, ids=str)
def test_every_scalar_metric_in_any_order_and_any_batch(case, rng):
    arrays, units = (*case.data(rng, 240), rng.random(240)), rng.integers(0, 6, 240)
    expected, parts = each_unit(case.metric(), units, *arrays), []
    for rows in np.array_split(rng.permutation(240), 4):
        parts.append(tm.PerUnit(case.metric()))
        parts[-1].update_state(*(array[rows] for array in arrays), units=units[rows])
    metric = pickle.loads(pickle.dumps(sum(parts)))
    assert_same(metric.by_unit, expected, rtol=1e-9)
    assert metric.result() == pytest.approx(np.mean(list(expected.values())))
    assert (metric.count, metric.rows_seen > 0) == (6, True)


@pytest.mark.parametrize("case", SCALARS, ids=str)
def test_every_scalar_metric_with_the_first_axis_as_the_unit(case, rng):
    truth, pred = case.data(rng, 240)
    expected = list(each_unit(case.metric(), np.arange(240) // 40, truth, pred).values())
    options = {"multilabel": True} if case.data.__name__.endswith("matrix") else {}
    if case.data.__name__ == "one_hot_rows":
        options = {} if "one_hot" in case.options else {"one_hot": True}
    batch = [array.reshape(6, 40, *array.shape[1:]) for array in (truth, pred)]
    weight = np.array([1, 2, 0, 1, 3, 1.0])
    for convert, more in (np.asarray, {}), (off_host, case.device_options()):
        metric = tm.PerUnit(case.metric(**options, **more))
        for rows in slice(2), slice(2, 6):
            metric.update_state(*(convert(array[rows]) for array in (*batch, weight)))
        assert metric.result() == pytest.approx(np.average(expected, weights=weight))
        assert metric.state_dict()["0.sums"].size <= 6


def test_images_that_fill_several_blocks(rng, small_blocks):
    truth, pred = (array.reshape(5, 12, 12) for array in labels(rng, 720))
    truth[0], truth[1, 0] = 255, 255
    expected = [
        sk.jaccard_score(t[t != 255], p[t != 255], average="macro")
        for t, p in zip(truth[1:], pred[1:], strict=True)
    ]
    metric = tm.PerUnit(tm.JaccardScore(average="macro", ignore_index=255))
    assert metric(truth, pred) == pytest.approx(np.mean(expected))
    logits = np.moveaxis(np.eye(4)[pred], -1, 1)
    by_axis = tm.PerUnit(metric.metric.with_options(class_axis=1))
    assert by_axis(truth, logits) == pytest.approx(np.mean(expected))


def test_units_with_no_value_are_left_out_and_counted():
    dice = tm.PerUnit(tm.F1Score())
    assert dice([[0, 0], [1, 1], [1, 0]], [[0, 0], [1, 1], [0, 0]]) == 0.5
    assert (dice.left_out, dice.count, repr(dice).endswith("1 left out>")) == (1, 3, True)
    assert tm.PerUnit(tm.F1Score(zero_division=1))([[0, 0]], [[0, 0]]) == 1
    auc = tm.PerUnit("auc")
    with pytest.warns(tm.UndefinedMetricWarning, match="no unit has a value"):
        assert np.isnan(auc([1, 0], [0.9, 0.1], units=["a", "b"]))
    assert auc([0], [0.2], units=["a"]) == 1
    assert_same((auc.by_unit, auc.left_out), ({"a": 1.0, "b": np.nan}, 1))


def test_many_small_units_are_counted_rather_than_sorted(rng):
    (truth, scores), units = binary_scores(rng, 9000), rng.integers(0, 1500, 9000)
    counted = tm.Grouped(tm.RocAucScore())(truth, scores, groups=units)
    assert_same(counted, tm.Grouped(tm.RocAucScore())(truth, scores, np.ones(9000), groups=units))


@pytest.mark.parametrize("named", [False, True])
def test_missing_values_and_failed_updates(named):
    truth, pred, units = np.zeros((2, 2)), np.array([[1, np.nan], [3, 5]]), [0, 0, 1, 1]

    def fed(policy):
        metric = tm.PerUnit(tm.MeanAbsoluteError(nan_policy=policy))
        return metric(truth.ravel(), pred.ravel(), units=units) if named else metric(truth, pred)

    assert_same([fed("omit"), fed("propagate")], [2.5, np.nan])
    with pytest.raises(tm.InputError, match=r"at row 1\." if named else r"index \(0, 1\)"):
        fed("raise")


def test_groups_suites_and_storage(rng):
    (truth, pred), site = values(rng, 300), rng.choice(np.array(["n", "s", None]), 300)
    units = rng.choice(list("abcdefg"), 300)
    members = {"each": tm.PerUnit("mae"), "rank": tm.NdcgScore(), "all": tm.MeanAbsoluteError()}
    metric, file = tm.Grouped(tm.Suite(members)), io.BytesIO()
    for rows in slice(100), slice(100, 300):
        metric.update_state(truth[rows], pred[rows], groups=site[rows], units=units[rows])
        file.seek(0), np.savez(file, **metric.state_dict()), file.seek(0)
        (metric := metric.fresh()).load_state_dict(np.load(file, allow_pickle=False))
    for group, found in metric.result().items():
        own = site == group
        assert_same(found, tm.Suite(members).score(truth[own], pred[own], units=units[own]))
    assert metric.counts == {"n": 7, "s": 7, None: 7}


def test_inside_frameworks(rng):
    truth, pred = (array.reshape(8, 25) for array in labels(rng, 200))
    metric = tm.PerUnit(tm.F1Score(average="macro", labels=range(4)))
    expected, pure = metric.score(truth, pred), Pure(metric)
    state = jax.jit(pure.update)(pure.empty(), truth, pred)
    assert float(pure.result(state)) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(tm.InputError, match="missing value"):
        metric.score(off_host(truth), off_host(np.where(pred == 0, np.nan, pred)))

    t, p, units = map(torch.tensor, (truth.ravel(), pred.ravel(), np.arange(200) // 25))
    logged = as_lightning(metric)
    assert float(logged(target=t, preds=p, units=units)) == pytest.approx(expected)
    torch.compile(lambda: metric.update_state(t, p, units=units), backend="eager")()
    assert float(logged.compute()) == pytest.approx(metric.result())


def test_the_unit_is_what_is_resampled(rng):
    levels, units = rng.lognormal(size=(2, 40)), rng.permutation(np.arange(40).repeat(30))
    metric, zeros = tm.PerUnit("mae"), np.zeros(1200)
    found = tm.interval(metric, zeros, levels[0, units], units=units)
    assert_same(found[:3], tm.interval("mae", zeros[:40], levels[0])[:3], rtol=1e-5)
    metric.update_state(zeros, levels[0, units], units=units)
    assert_same(tm.interval(metric)[:3], found[:3])
    whole = tm.compare(metric, zeros.reshape(40, 30), *levels[..., None].repeat(30, axis=2))
    named = tm.compare(metric, zeros, *levels[:, units], units=units)
    assert named.p_value == pytest.approx(tm.compare("mae", zeros[:40], *levels).p_value)
    assert whole.p_value == pytest.approx(named.p_value)
    clustered = tm.interval(metric, zeros, levels[0, units], units=units, clusters=units // 4)
    expected = tm.interval("mae", zeros[:40], levels[0], clusters=np.arange(40) // 4)
    assert_same(clustered[:3], expected[:3], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.PerUnit("mae")([1, 2], [1, 2]), "Pass units="),
        (lambda: tm.PerUnit("confusion_matrix"), "one number"),
        (lambda: tm.PerUnit(["mae", "mse"]), "each member"),
        (lambda: tm.Accuracy()([1], [1], units=[1]), "wrap it in PerUnit"),
        (lambda: tm.interval("mae", [1], [1], units=[1]), "or pass clusters="),
        (lambda: tm.PerUnit("mae")([[1, 2]], [[1, 2]], [-1]), "sample_weight is -1"),
        (
            lambda: tm.interval(
                tm.PerUnit("mae"), *[[1, 2, 3]] * 2, units=[1, 1, 2], clusters=[1, 2, 2]
            ),
            "Unit 1 has rows in two clusters",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tm.InputError, match=message):
        call()


@pytest.mark.parametrize("metric", [tm.PerUnit(tm.Mean()), tm.PassAtK()], ids=["mean", "pass@1"])
def test_a_weight_that_is_constant_within_each_unit_weighs_the_unit(metric):
    passed, weights = np.array([1, 0, 1, 0, 7]), np.array([1000, 1, 1000, 1, 0])
    units, metric = np.array(list("ababc")), metric.fresh()
    for rows in slice(1), slice(1, 5):
        metric.update_state(passed[rows], sample_weight=weights[rows], units=units[rows])
    loaded = metric.fresh()
    loaded.load_state_dict(metric.state_dict())
    assert metric.result() == loaded.result() == pytest.approx(1000 / 1001)


def test_weights_that_vary_within_a_unit_weigh_its_rows():
    metric, units = tm.PerUnit(tm.MeanAbsoluteError()), list("aabb")
    assert metric.score([0] * 4, [1, 3, 5, 5], [30, 10, 1, 1], units=units) == (1.5 + 5) / 2
    frame = {"y": [0] * 4, "pred": [1, 3, 5, 5], "w": [3, 3, 1, 1], "user": units, "site": [0] * 4}
    report = tm.evaluate(frame, "y", metrics="mae", by="site", unit="user", weight="w")
    assert report.metrics == report.groups[0].metrics == {"mae": (3 * 2 + 5) / 4}
