"""The conformance cases give what arrays give, through every kind of table."""

import dask
import numpy as np
import pytest

import tallymark as tm
from tallymark.metrics.catalog import METRICS
from tests.cases import CASES, binary_scores, labels, probability_rows, values
from tests.files.doors import DOORS
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")

ROWS = 120


@pytest.fixture(autouse=True)
def _without_threads():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


def with_nan(pred, *rows):
    spoiled = pred.astype(float)
    spoiled.reshape(len(pred), -1)[rows, -1] = np.nan
    return spoiled


def conditions(case, rng):
    """The truth, predictions, weights and options of clean and of dirty input."""
    truth, pred = case.data(rng, ROWS)
    weight = rng.random(ROWS) + 0.1
    yield truth, pred, None, {}

    impossible, unweighted = truth.copy(), weight.copy()
    impossible[0], unweighted[:2] = -77, 0
    yield impossible, with_nan(pred, 1), unweighted, {}

    yield with_nan(truth, 90), with_nan(pred, 0, 7), weight, {"nan_policy": "omit"}
    yield truth, with_nan(pred, 7), None, {"nan_policy": "propagate"}
    if "ignore_index" in METRICS[case.name].declared and truth.ndim == 1:
        padded = np.where(np.arange(ROWS) % 5, truth, -100)
        yield padded, with_nan(pred, 5), None, {"ignore_index": -100}


def columns_of(truth, pred, **more):
    role = "scores" if pred.ndim > truth.ndim else "pred"
    return {"label": truth, role: pred, **{k: v for k, v in more.items() if v is not None}}


def doors_for(truth):
    return {name: door for name, door in DOORS.items() if name != "CSV" or truth.ndim == 1}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_door_gives_what_arrays_give(case, rng):
    site = rng.integers(0, 2, ROWS)
    for truth, pred, weight, options in conditions(case, rng):
        metric = case.metric(name="value", **options)
        expected = metric.score(truth, pred, weight)
        by_site = tm.Grouped(metric)(truth, pred, weight, groups=site)
        for door in doors_for(truth).values():
            source = door(columns_of(truth, pred, w=weight, site=site))
            weighing = {} if weight is None else {"weight": "w"}
            report = tm.evaluate(source, metrics=metric, by="site", **weighing)
            assert_same(report["value"], expected)
            assert_same({g.by["site"]: g.metrics["value"] for g in report.groups}, by_site)
            assert report.omitted == 3 * (options.get("nan_policy") == "omit")


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
@pytest.mark.parametrize(
    ("metric", "data"),
    [("accuracy", labels), ("log_loss", probability_rows), ("auc", binary_scores), ("r2", values)],
)
def test_every_door_refuses_what_arrays_refuse(door, metric, data, rng):
    truth, pred = data(rng, ROWS)
    with pytest.raises(tm.InputError, match=r"row \d+.*missing.*nan_policy='omit'"):
        tm.evaluate(door(columns_of(truth, with_nan(pred, 100))), metrics=metric)
    for weight in (np.nan, -1, np.inf):
        source = door(columns_of(truth, pred, w=np.append(np.ones(ROWS - 1), weight)))
        with pytest.raises(tm.InputError, match="finite and not negative"):
            tm.evaluate(source, metrics=metric, weight="w", nan_policy="omit")


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
@pytest.mark.parametrize("names", [np.arange(4), np.array(list("abcd"))], ids=["numbers", "text"])
def test_a_missing_answer_is_a_miss_through_every_door(door, names, rng):
    truth, pred = (names[column].tolist() for column in labels(rng, ROWS))
    pred[:45] = [None] * 45  # All of the first part.
    metrics = [tm.Accuracy(nan_policy="miss"), tm.F1Score(average="macro", nan_policy="miss")]
    report = tm.evaluate(door({"label": truth, "pred": pred}), nan_policy="miss")
    assert (report.rows, report.omitted) == (ROWS, 0)
    assert_same(
        [report["accuracy"], report["f1:average=macro"]], [m.score(truth, pred) for m in metrics]
    )


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
@pytest.mark.parametrize(
    "clusters",
    [np.arange(400) // 4, np.char.add("p", np.arange(400).astype(str).repeat(3)[:400])],
    ids=["numbers", "text"],
)
def test_one_seed_gives_one_interval(door, clusters, rng):
    site = rng.choice(["x", "y"], 400)
    for metric, data in ((tm.F1Score(average="macro"), labels), (tm.MeanAbsoluteError(), values)):
        truth, pred = data(rng, 400)
        source = door(columns_of(truth, pred, c=clusters, site=site))
        options = {"seed": 3, "n_resamples": 100}
        report = tm.evaluate(source, metrics=metric, cluster="c", by="site", **options)
        expected = tm.interval(metric, truth, pred, clusters=clusters, **options)
        assert report.intervals[metric.name] == pytest.approx(expected)
        expected = tm.interval(metric, truth, pred, clusters=clusters, groups=site, **options)
        assert report.groups[1].intervals[metric.name] == pytest.approx(expected["y"])


def test_an_interval_over_classes_that_come_late_is_that_of_the_arrays(rng):
    truth = np.sort(rng.integers(0, 400, 3000))
    pred, metric = np.where(rng.random(3000) < 0.7, truth, 0), tm.F1Score(average="macro")
    options = {"n_resamples": 50}
    clusters = rng.integers(0, 900, 3000)
    expected = tm.interval(metric, truth, pred, clusters=clusters, **options)
    for door in ("parts", "Dask"):
        source = DOORS[door](columns_of(truth, pred, c=clusters))
        report = tm.evaluate(source, metrics=metric, cluster="c", **options)
        assert report.intervals[metric.name] == pytest.approx(expected)


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_a_comparison_of_two_columns_is_that_of_the_arrays(door, rng):
    (truth, first), site = labels(rng, 300), rng.integers(0, 3, 300)
    first, second = with_nan(first, 4), with_nan(np.where(site, truth, first), 9, 200)
    suite = tm.Suite(
        [tm.Accuracy("accuracy", nan_policy="omit"), tm.MatthewsCorrcoef(nan_policy="omit")]
    )
    source = door({"label": truth, "old": first, "new": second, "group": site})
    found = tm.evaluate(source, metrics=suite, models=["old", "new"], by="group").to_dict()
    expected = tm.compare(suite, truth, first, second, groups=site).to_dict()
    assert (found["rows"], found["omitted"], found["lacking"]) == (297, 3, {"A": 1, "B": 2})
    assert found["metrics"]["accuracy"] == pytest.approx(expected["metrics"]["accuracy"])
    assert found["classes"] == expected["classes"]
    for ours, theirs in zip(found["groups"], expected["groups"], strict=True):
        assert ours["metrics"]["accuracy"] == pytest.approx(theirs["metrics"]["accuracy"])
