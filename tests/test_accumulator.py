"""One accumulator holds any number of models and groupings, and merges in any order."""

from functools import reduce

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score

import tallymark as tm
from tallymark.evaluation.accumulator import Accumulator
from tallymark.evaluation.batch_accumulator import accumulate
from tallymark.evaluation.finalize import finalize_accumulator
from tallymark.evaluation.spec import (
    OVERALL,
    EvaluationSpec,
    Grouping,
    MetricSpec,
    Pair,
    Predictions,
)
from tallymark.inputs.groups import combine_groups, encode_groups
from tallymark.uncertainty.results import IntervalOptions

ROWS = 600
RANDOM = np.random.default_rng(5)
TRUTH = RANDOM.integers(0, 4, ROWS)
MODELS = {
    name: np.where(RANDOM.random(ROWS) < share, TRUTH, RANDOM.integers(0, 4, ROWS))
    for name, share in (("a", 0.5), ("b", 0.6), ("c", 0.9))
}
# Sorted, so that no piece holds every site.
COLUMNS = {"site": np.sort(RANDOM.choice(list("xyz"), ROWS)), "age": RANDOM.integers(0, 2, ROWS)}
GROUPINGS = OVERALL, Grouping(("site",)), Grouping(("age", "site"))
MEASURES = MetricSpec("accuracy", tm.Accuracy()), MetricSpec("f1", tm.F1Score(average="macro"))
ORACLES = {"accuracy": accuracy_score, "f1": lambda t, p: f1_score(t, p, average="macro")}


def table_of(pieces):
    spec = EvaluationSpec(tuple(MODELS), MEASURES, GROUPINGS, IntervalOptions())

    def piece(rows):
        pairs = [[Pair(TRUTH[rows], pred[rows])] for pred in MODELS.values()]
        groups = [
            combine_groups([encode_groups(COLUMNS[c][rows], c) for c in g.columns])
            for g in GROUPINGS[1:]
        ]
        return accumulate(spec, Predictions(pairs, rows, groups=groups))

    return finalize_accumulator(reduce(Accumulator.merged, map(piece, pieces))).table


def test_three_models_in_two_groupings():
    table = table_of(np.array_split(np.arange(ROWS), 5)[::-1])
    assert len(table) == len(MODELS) * (1 + 3 + 6) * len(MEASURES)
    for result in table:
        rows = np.ones(ROWS, bool)
        for column, value in zip(result.grouping.columns, result.group, strict=True):
            rows &= COLUMNS[column] == value
        truth, first, pred = TRUTH[rows], MODELS["a"][rows], MODELS[result.model][rows]
        oracle = ORACLES[result.metric]
        assert (result.rows, result.value) == (rows.sum(), pytest.approx(oracle(truth, pred)))
        if result.model == "a":
            assert result.difference is None
            continue
        assert result.difference.difference == pytest.approx(result.value - oracle(truth, first))
        if result.metric == "accuracy":
            gains = (pred == truth)[(pred == truth) != (first == truth)]
            mcnemar = binomtest(gains.sum(), len(gains)).pvalue
            assert result.difference.p_value == pytest.approx(mcnemar)


def test_the_pieces_do_not_move_a_resampled_difference():
    whole, pieces = (table_of(np.array_split(np.arange(ROWS), count)) for count in (1, 7))
    ends = [
        [(r.difference.low, r.difference.high) for r in t if r.difference] for t in (whole, pieces)
    ]
    np.testing.assert_allclose(*ends)
