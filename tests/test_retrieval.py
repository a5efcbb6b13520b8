"""Metrics of queries, against every order of their ties and against their peers."""

import math

import numpy as np
import pytest
import torch
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from torchmetrics import retrieval

import tallymark as tm
from tallymark.engines import rank_gains
from tests import oracles
from tests.support import assert_same, off_host

NAMES = list(oracles.OF_AN_ORDER)
item = st.tuples(st.integers(0, 3), st.sampled_from([-math.inf, -2.0, -0.0, 0.0, 1.5, math.inf]))


def flat(*matrices):
    return *map(np.ravel, matrices), np.arange(len(matrices[0])).repeat(matrices[0].shape[1])


@pytest.mark.parametrize("name", NAMES)
@given(st.lists(st.lists(item, min_size=1, max_size=6), min_size=1, max_size=4), st.integers(1, 7))
def test_ties_give_the_mean_over_their_orders(name, queries, k):
    function = getattr(tm, name)
    expected = np.mean([oracles.over_orders(name, k, *zip(*q, strict=True)) for q in queries])
    rows = np.array([(*each, number) for number, query in enumerate(queries) for each in query])
    relevance, scores, units = rows[np.random.default_rng(k).permutation(len(rows))].T
    assert function(relevance, scores, k=k, units=units) == pytest.approx(expected, rel=1e-12)
    padded = np.array([query + [(-1, 9.0)] * (6 - len(query)) for query in queries])
    for convert in np.asarray, off_host:
        matrices = map(convert, (padded[..., 0], padded[..., 1]))
        assert function(*matrices, k=k, ignore_index=-1) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ties", ["average", "trec"])
def test_counting_agrees_with_sorting(name, ties, rng):
    for items, k in (31, 5), (33, 40), (100, 7), (3000, 10), (3000, 3000):
        relevance = rng.integers(0, 4, (4, items)) * (rng.random((4, items)) < 0.6)
        drawn = rng.normal(size=items)
        scores = np.array([drawn, np.sort(drawn), drawn.round(), 0 * drawn])
        metric = getattr(tm, name).metric_class(k=k, ties=ties)
        expected = metric.score(off_host(relevance), off_host(scores))
        assert metric.score(relevance, scores) == pytest.approx(expected, rel=1e-11)


def test_one_long_query_is_sorted_rather_than_counted(rng, monkeypatch):
    relevance, scores, calls = rng.random(200_000) < 0.5, rng.random(200_000), []
    by_sorting = rank_gains.compute_gains_by_sorting
    monkeypatch.setattr(
        rank_gains, "compute_gains_by_sorting", lambda *a: calls.append(1) or by_sorting(*a)
    )
    found = tm.mean_average_precision(relevance[None], scores[None])
    assert (found, calls) == (pytest.approx(sk.average_precision_score(relevance, scores)), [1])


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "float32"])
def test_any_type_of_number(dtype, rng):
    relevance, scores = rng.integers(0, 2, (2, 30, 9))
    found = tm.ndcg_score(relevance.astype(dtype), scores.astype(dtype))
    assert found == pytest.approx(sk.ndcg_score(relevance, scores))


def test_a_perfect_ranking_of_negative_scores_is_one(rng):
    relevance = rng.integers(0, 5, (20, 50))
    for function in tm.ndcg_score, tm.mean_average_precision, tm.mean_reciprocal_rank:
        assert function(relevance, relevance - 9.0) == pytest.approx(1, rel=1e-14)


def test_the_truth_may_name_the_one_relevant_item(rng):
    truth, scores = rng.integers(0, 40, 50), rng.random((50, 40))
    assert tm.hit_rate(truth, scores, k=5) == tm.accuracy(truth, scores, top_k=5)
    assert tm.ndcg_score(truth, scores) == tm.ndcg_score(np.eye(40)[truth], scores)
    for wrong in 40, -1, 0.5:
        with pytest.raises(tm.InputError, match="at row 0"):
            tm.hit_rate(np.append(wrong, truth[1:]), scores)


def test_each_peers_figure_as_the_docs_say(rng):
    relevance, scores = rng.choice(3, (60, 8), p=[0.8, 0.1, 0.1]), rng.random((60, 8))
    *rows, units = flat(relevance, scores)
    is_empty = ~relevance.any(axis=1)
    assert is_empty.any()
    assert tm.dcg_score(relevance - 1, scores) == pytest.approx(sk.dcg_score(relevance - 1, scores))

    data = xgboost.DMatrix(np.zeros((480, 1)), rows[0], qid=units, base_margin=rows[1])
    options = {"objective": "rank:ndcg", "eval_metric": ["ndcg@3-", "ndcg@3"]}
    logged = xgboost.train(options, data, 0).eval(data).split("\t")[1:]
    ours = tm.ndcg_score(relevance, scores, k=3, gain="exponential")
    theirs = [float(each.split(":")[1]) for each in logged]
    assert theirs == pytest.approx([ours, ours + is_empty.mean()], rel=1e-6)

    tensors = torch.tensor(rows[1]), torch.tensor(rows[0]), torch.tensor(units)
    theirs = retrieval.RetrievalNormalizedDCG(top_k=3)(*tensors)
    assert float(theirs) == pytest.approx(tm.ndcg_score(relevance, scores, k=3), rel=1e-5)


def test_a_weight_is_the_whole_querys(rng):
    relevance, scores, weight = rng.integers(0, 3, (9, 4)), rng.random((9, 4)), rng.random(9)
    *rows, units = flat(relevance, scores)
    found = tm.ndcg_score(*rows, units=units, sample_weight=weight[units])
    assert found == pytest.approx(sk.ndcg_score(relevance, scores, sample_weight=weight))
    with pytest.raises(tm.InputError, match="weighs whole queries, and the rows of 0"):
        tm.ndcg_score(*rows, units=units, sample_weight=rng.random(36))
    with pytest.raises(tm.InputError, match="for each row"):
        tm.ndcg_score(relevance, scores, sample_weight=scores)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 0], [1, 0]), {}, "a row for each query, or units="),
        (([[1, 0]], [[1, 0]]), {"units": [1]}, "each row is one item"),
        (([[1, -1]], [[1, 0]]), {}, "y_true is -1 .* For padding"),
        (([1, np.inf], [1, 0]), {"units": [1, 1]}, "at row 1"),
        (([1, 0], [1, 0]), {"units": [1, None]}, "no unit"),
        (([1, 0], [1, 0]), {"units": [1]}, "units has shape"),
        (([[1, 0]], [[1, 0]]), {"k": 0}, "at least 1"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(tm.InputError, match=message):
        tm.ndcg_score(*arguments, **options)


class TestPassAtK:
    @given(st.lists(st.lists(st.booleans(), min_size=3, max_size=9), min_size=1), st.integers(1, 3))
    def test_it_is_the_share_of_draws_with_a_pass(self, questions, k):
        chances = [1 - math.comb(q.count(False), k) / math.comb(len(q), k) for q in questions]
        metric = tm.PassAtK(k=k)
        for sample in range(9):
            units = [number for number, own in enumerate(questions) if len(own) > sample]
            metric.update_state([questions[number][sample] for number in units], units=units)
        assert_same([*metric.by_unit.values(), metric.result()], [*chances, np.mean(chances)])

    def test_a_row_for_each_question_through_each_door(self, rng):
        passed, weight = rng.random((50, 8)) < 0.2, rng.integers(1, 4, 50)
        rows, units = flat(passed)
        expected = tm.pass_at_k(rows, k=3, units=units, sample_weight=weight[units])
        assert tm.pass_at_k(passed.repeat(weight, axis=0), k=3) == pytest.approx(expected)
        assert tm.PassAtK(k=3)(off_host(passed), off_host(weight)) == pytest.approx(expected)
        table = {"ok": rows, "question": units}
        report = tm.evaluate(table, metrics="pass_at_k:k=3", value="ok", unit="question")
        assert_same(list(report.metrics.values()), [tm.pass_at_k(passed, k=3), passed.mean()])
        board = tm.leaderboard(tm.PassAtK(k=3), None, {"a": rows, "b": ~rows}, units=units)
        assert [each.value for each in board.standings] == pytest.approx(
            [tm.pass_at_k(x, k=3) for x in (~passed, passed)]
        )

    def test_refusals(self):
        with pytest.raises(tm.InputError, match="Unit 'b' has 1 samples, fewer than k=2"):
            tm.pass_at_k([1, 0, 1], k=2, units=["a", "a", "b"])
        with pytest.raises(tm.InputError, match="Each row has 2 samples"):
            tm.pass_at_k([[1, 0]], k=3)
        with pytest.raises(tm.InputError, match="only 0 and 1"):
            tm.pass_at_k([[1, 0.5]])
