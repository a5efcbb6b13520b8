"""Slices do not depend on the order of the rows, and both show what the metric counts."""

import numpy as np
import pandas as pd
import pytest

import tallymark as tm

ROW_COUNT = 200_000
INDEX = np.arange(ROW_COUNT)


@pytest.mark.parametrize(
    ("values", "weak_value"),
    [
        (INDEX % 2, 1),
        (INDEX % 24, 3),
        ((INDEX % 5000 == 7) * 1.0, 1),
        (np.where(INDEX % 2, np.inf, 1), np.inf),
        (2**60 + INDEX % 2, 2**60 + 1),
    ],
    ids=["alternating", "hours", "rare", "infinite", "large"],
)
@pytest.mark.parametrize("is_file", [False, True])
def test_a_periodic_column_is_searched(rng, values, weak_value, is_file):
    is_wrong = rng.random(ROW_COUNT) < np.where(values == weak_value, 0.95, 0.02)
    frame = pd.DataFrame({"label": 1, "pred": 1 - is_wrong, "x": values})
    if is_file:
        frame.to_csv("p.csv", index=False)
    (result,) = tm.evaluate("p.csv" if is_file else frame, metrics="accuracy", slices=True).slices
    assert (str(result), result.rows) == (f"x = {weak_value}", (values == weak_value).sum())


def test_a_sorted_column_of_distinct_amounts_is_searched(rng):
    prices = np.sort(rng.choice(10**6, 3000, replace=False))
    pred = rng.random(3000) > np.where(prices > 800_000, 0.6, 0.05)
    (result,) = tm.find_slices("accuracy", np.ones(3000, bool), pred, {"price": prices})
    assert result.conditions["price"].low == pytest.approx(800_000, rel=0.02)


@pytest.mark.parametrize("dtype", ["S", object])
def test_bytes_are_categories(rng, dtype):
    values = np.array([b"caf\xc3\xa9", b"\xff"] * 1000, dtype)
    pred = rng.random(2000) > np.tile([0.6, 0.05], 1000)
    (result,) = tm.find_slices("accuracy", np.ones(2000, bool), pred, {"x": values})
    assert result.mask({"x": values}).tolist() == [True, False] * 1000
    columns = {"label": [True] * 2000, "pred": pred, "x": values}
    report = tm.evaluate(columns, metrics="accuracy", slices=True)
    assert report.slices[0].rows == 1000


@pytest.mark.parametrize(
    ("metric", "support_of", "error_kind"),
    [
        ("recall", "positives", "false negatives"),
        ("fpr", "negatives", "false positives"),
        ("precision", "predicted positives", "false positives"),
        ("f1", "positives", "errors"),
        ("auc", "positives", "errors"),
        ("accuracy", None, "errors"),
    ],
)
def test_a_slice_names_its_support_and_its_errors(rng, metric, support_of, error_kind):
    truth, is_weak = rng.random(6000) < 0.2, np.arange(6000) < 1500
    pred = truth ^ (rng.random(6000) < np.where(is_weak, 0.7, 0.05))
    frame = {"label": truth, "pred": pred, "site": np.where(is_weak, "a", "b")}
    if metric == "auc":
        frame["score"] = pred * 0.5 + rng.random(6000) / 2
    report = tm.evaluate(frame, metrics=metric, slices="site", details=True)
    marks = {"positives": truth, "negatives": ~truth, "predicted positives": pred}
    support = support_of and marks[support_of][is_weak].sum()
    (result,) = report.to_dict()["slices"]
    assert (result["support"], result["support_of"]) == (support, support_of)
    assert result["error_kind"] == error_kind
    assert f"of all {error_kind}" in repr(report)
    if metric == "recall":
        is_missed = truth & ~pred
        assert result["error_share"] == pytest.approx(is_missed[is_weak].sum() / is_missed.sum())
        report.write_html("r.html")
        with open("r.html", encoding="utf-8") as file:
            assert f"1,500 rows ({support} positives)" in file.read()


TRUTH, SCORES = [1, 1, 1, 0, 0, 0], np.array([0.05, 0.15, 0.9, 0.99, 0.6, 0.1])


def list_worst_rows(columns, metric, **options):
    return [row["row"] for row in tm.evaluate(columns, metrics=metric, worst=9, **options).worst]


@pytest.mark.parametrize(
    "scores", [SCORES, 100 * SCORES, np.log(SCORES / (1 - SCORES)), 300 + 550 * SCORES, SCORES - 2]
)
def test_the_worst_rows_on_any_scale_of_scores(scores):
    assert list_worst_rows({"label": TRUTH, "score": scores}, "auc") == [3, 0, 1, 4]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("recall", [0, 1]),
        ("fnr", [0, 1]),
        ("precision", [3, 4]),
        ("fpr", [3, 4]),
        ("f1", [3, 4, 0, 1]),
    ],
)
def test_the_worst_rows_are_mistakes_that_the_metric_counts(metric, expected):
    assert list_worst_rows({"label": TRUTH, "score": SCORES}, f"{metric}:threshold=0.2") == expected
    words = np.array(["no", "yes"])
    for columns, positive in (
        ({"label": TRUTH, "pred": (SCORES > 0.5) * 1}, None),
        ({"label": words[TRUTH], "pred": words[(SCORES > 0.5) * 1]}, "yes"),
        ({"label": words[TRUTH], "prob_yes": SCORES, "prob_no": 1 - SCORES}, "yes"),
    ):
        assert sorted(list_worst_rows(columns, metric, pos_label=positive)) == sorted(expected)


def test_a_hit_within_the_top_k_is_no_mistake():
    columns = {"label": [1, 2], "scores": np.array([[0.8, 0.15, 0.05], [0.5, 0.4, 0.1]])}
    assert list_worst_rows(columns, "accuracy") == [0, 1]
    assert list_worst_rows(columns, "accuracy@2") == [1]


def test_the_worst_rows_follow_the_loss_of_the_metric():
    columns = {"actual": [100.5, 1.5, 10.5], "predicted": [110.5, 3.5, 5.5]}
    assert list_worst_rows(columns, "mae") == list_worst_rows(columns, "r2") == [0, 2, 1]
    assert list_worst_rows(columns, "mape") == [1, 2, 0]
    assert list_worst_rows(columns, "mean_pinball_loss:alpha=0.9") == [2, 0, 1]


def test_an_id_names_the_worst_rows_beside_an_array_of_groups():
    columns = {"name": ["a", "b"], "label": [1, 0], "pred": [1, 1]}
    report = tm.evaluate(columns, metrics="accuracy", by=np.array([7, 8]), id="name", worst=1)
    assert [row["id"] for row in report.worst] == ["b"]
