"""The search for slices. `benchmarks/findings.py` has the long simulation."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tallymark as tm
from benchmarks import findings
from tallymark.analysis.slices import finder
from tests.support import assert_same

ROWS = 6000


@pytest.fixture
def table(rng):
    return {
        "region": rng.choice(["north", "south", "east"], ROWS),
        "age": rng.integers(18, 90, ROWS),
        "income": np.where(rng.random(ROWS) < 0.15, np.nan, rng.lognormal(size=ROWS)),
        "day": np.datetime64("2026-01-01") + rng.integers(0, 100, ROWS),
        "member": rng.random(ROWS) < 0.5,
    }


def elderly(table):
    return (table["region"] == "north") & (table["age"] >= 61)


def wrong_in(inside, rng, metric="accuracy"):
    return findings.predictions(rng, metric, np.where(inside, 0.55, 0.08))


@pytest.mark.parametrize(
    "metric",
    [
        "accuracy",
        "f1",
        "fpr",
        "mcc",
        "auc",
        "binned_roc_auc",
        "log_loss",
        "rmse",
        "r2",
        "max_error",
    ],
)
def test_a_planted_slice_with_its_own_figures(metric, table, rng):
    like = {"rmse": "mse", "max_error": "mse", "binned_roc_auc": "auc"}.get(metric, metric)
    truth, pred = wrong_in(elderly(table), rng, like)
    first, *_ = tm.find_slices(metric, truth, pred, table)
    inside = first.mask(table)
    assert (list(first.conditions), first.rows) == (["region", "age"], inside.sum())
    assert np.mean(inside != elderly(table)) < 0.012
    own, rest = (tm.interval(metric, truth[rows], pred[rows]) for rows in (inside, ~inside))
    assert_same((first.value, first.rest), (own.value, rest.value))
    # The interval also holds that of the tested half, which is about 1.4 times as wide.
    width = own.high - own.low
    assert first.low <= own.low + 0.1 * (own.value - own.low)
    assert first.high >= own.high - 0.1 * width or first.high == np.inf
    assert first.high - first.low <= 2.5 * width
    errors = np.square(truth * 1.0 - pred)
    if metric in ("accuracy", "f1", "mcc", "rmse", "r2"):
        assert first.error_share == pytest.approx(errors[inside].sum() / errors.sum())


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_each_kind_of_condition_in_each_kind_of_frame(frame, table, rng):
    wanted = {
        "region = north and age >= 61": elderly(table),
        "income is missing and member = True": np.isnan(table["income"]) & table["member"],
        "2026-02-01 <= day < 2026-02-08": abs(table["day"] - np.datetime64("2026-02-04")).astype(
            int
        )
        <= 3,
    }
    for text, inside in wanted.items():
        (found,) = tm.find_slices(tm.accuracy, np.ones(ROWS), 1 - inside, frame(table))
        assert (str(found), found.mask(frame(table)).tolist()) == (text, inside.tolist())
    assert found.conditions == {"day": (datetime.date(2026, 2, 1), datetime.date(2026, 2, 8))}


def test_three_conditions_that_no_two_of_them_show(rng):
    bits = rng.integers(0, 2, (ROWS, 6))
    truth, pred = wrong_in(bits[:, :3].sum(axis=1) % 2 == 1, rng)
    found = tm.find_slices("accuracy", truth, pred, bits)
    assert [list(each.conditions) for each in found] == [["0", "1", "2"]] * 4
    assert not tm.find_slices("accuracy", truth, pred, bits, depth=2)


def test_limits_and_order(table, rng):
    wrong = np.select([elderly(table), np.isnan(table["income"])], [0.7, 0.35], 0.05)
    batch = findings.predictions(rng, "accuracy", wrong)
    found = tm.find_slices("accuracy", *batch, table)
    assert [list(each.conditions) for each in found] == [["region", "age"], ["income"]]
    assert all(x.rows >= 1500 for x in tm.find_slices("accuracy", *batch, table, min_rows=1500))
    assert {len(x.conditions) for x in tm.find_slices("accuracy", *batch, table, depth=1)} == {1}


def test_ids_free_text_and_outcomes_are_left_out_and_listed(table, rng):
    truth, pred = wrong_in(elderly(table), rng)
    outcomes = {
        "copy": truth, "verdict": np.where(pred, "yes", "no"), "ok": truth == pred,
        "prob_1": rng.random(ROWS), "rival": truth ^ (rng.random(ROWS) < 0.1),
    }  # fmt: skip
    unique = {"n": rng.permutation(ROWS), "note": [f"row {k}" for k in range(ROWS)]}
    more = {"store_id": rng.integers(0, 9, ROWS), "one": np.ones(ROWS), "tags": np.ones((ROWS, 2))}
    found = tm.find_slices("accuracy", truth, pred, table | outcomes | unique | more)
    assert found.left_out == {
        **dict.fromkeys(outcomes, "the truth or a prediction"),
        **dict.fromkeys(unique, "ids or free text"),
        **{"one": "constant", "tags": "lists"},
    }


def test_where_one_model_is_worse_than_another(table, rng):
    truth, is_hard = np.ones(ROWS, int), np.isnan(table["income"])
    old = rng.random(ROWS) > np.where(is_hard, 0.6, 0.25)
    new = rng.random(ROWS) > np.select([elderly(table), is_hard], [0.6, 0.55], 0.1)
    first = tm.find_slices("accuracy", truth, new, table, baseline=old)[0]
    inside = first.mask(table)
    assert np.mean(inside != elderly(table)) < 0.03
    alone = tm.compare("accuracy", truth[inside], old[inside], new[inside])
    assert_same(first.value, alone.difference)
    assert alone.low - (alone.high - alone.low) < first.low <= alone.low < alone.high <= first.high
    # It gains least where the rows are hard, but it is nowhere worse.
    assert not tm.find_slices("accuracy", truth, old | ~is_hard, table, baseline=old)


def test_one_bad_cluster_is_no_finding(rng):
    patient = rng.integers(0, 40, ROWS)
    batch, features = wrong_in(patient == 7, rng), {"ward": (patient == 7) * 1}
    assert tm.find_slices("accuracy", *batch, features)
    assert not any(
        tm.find_slices("accuracy", *batch, features, clusters=patient, seed=k) for k in range(4)
    )


def test_score_rows_weights_and_missing_values(table, rng):
    truth, weight = rng.integers(0, 30, ROWS), rng.random(ROWS) * (rng.random(ROWS) < 0.9)
    scores = (
        rng.random((ROWS, 30)) + np.eye(30)[truth] * np.where(elderly(table), 0.1, 0.7)[:, None]
    )
    scores[::50] = np.nan
    metric = tm.F1Score(average="macro", nan_policy="omit")
    first = tm.find_slices(metric, truth, scores, table, sample_weight=weight)[0]
    inside = first.mask(table)
    assert np.mean(inside != elderly(table)) < 0.012
    assert_same(first.value, metric.score(truth[inside], scores[inside], weight[inside]))


def test_a_long_table_is_sampled_and_then_measured_whole(table, rng, monkeypatch, tmp_path):
    monkeypatch.setattr(finder, "_MOST_ROWS", 2500)
    truth, pred = wrong_in(elderly(table), rng)
    frame = pl.DataFrame(table | {"label": truth, "pred": pred}).fill_nan(None)
    for number, part in enumerate(frame.iter_slices(1100)):
        part.write_csv(tmp_path / f"{number}.csv", date_format="%d/%m/%Y")
    in_files = tm.evaluate(tmp_path, metrics="accuracy", slices=True).slices[0]
    for found in in_files, tm.find_slices("accuracy", truth, pred, pd.DataFrame(table))[0]:
        inside = found.mask(table)
        assert np.mean(inside != elderly(table)) < 0.02
        assert_same((found.rows, found.value), (inside.sum(), np.mean((truth == pred)[inside])))


def test_a_short_run_of_the_simulation():
    assert findings.rate(findings.noise, "accuracy", "", 40) <= 0.1
    assert findings.rate(findings.planted, "accuracy", "closed range", 10) >= 0.8
    assert findings.rate(findings.gaps, "fpr", "12 groups", 60) <= 0.12


@pytest.mark.parametrize(
    ("metric", "features", "options", "message"),
    [
        ("median_absolute_error", {"a": [1, 2]}, {}, "fixed size"),
        ("mse", {"a": [1, 2, 3]}, {}, "has 3 rows, not 2"),
        ("mse", [1, 2], {}, "must be a frame"),
        ("mse", np.ones((2, 501)), {}, "at most 500 columns"),
        ("mse", {"a": [1, 2]}, {"depth": 0}, "from 1 to 6"),
    ],
)
def test_refusals(metric, features, options, message):
    with pytest.raises(tm.InputError, match=message):
        tm.find_slices(metric, [1, 2], [1, 3], features, **options)
