"""Queries, users and forecasts, and the less common metrics at 1M rows."""

import re
from functools import partial

import numpy as np
import polarbearings as pb
import polars as pl
import xgboost
from sklearn import metrics as sklearn

import tallymark as tm
from benchmarks import tables
from benchmarks.data import binary_scores, graded_rows, member_rows, rng
from benchmarks.harness import Contest
from benchmarks.peers import CATALOGUE, comparable, libraries


def _by_polars(expression, truth, pred, units):
    frame = pl.DataFrame({"truth": truth.ravel(), "pred": pred.ravel(), "unit": units})
    return lambda: frame.group_by("unit").agg(value=expression)["value"].mean()


def _ndcg(queries, items, target):
    relevance, scores = graded_rows(queries * items, items)
    units = np.arange(queries).repeat(items)
    data = xgboost.DMatrix(
        np.zeros((len(units), 1)), relevance.ravel(), qid=units, base_margin=scores.ravel()
    )
    options = {"objective": "rank:ndcg", "eval_metric": "ndcg@10", "ndcg_exp_gain": False}
    booster = xgboost.train(options, data, 0)
    peers = {
        "polarbearings": _by_polars(pb.ndcg_score("truth", "pred", k=10), relevance, scores, units),
        "XGBoost": lambda: float(booster.eval(data).split(":")[1]),
    }
    ours = partial(tm.ndcg_score, relevance, scores, k=10)
    return Contest(f"nDCG@10, {queries:,} queries of {items:,}", ours, peers, target)


def _auc_by_user(is_shuffled):
    (truth, scores), users = binary_scores(2_000_000), np.arange(100_000).repeat(20)
    users = rng.permutation(users) if is_shuffled else users
    return Contest(
        "AUC of each of 100,000 users, 20 rows each" + ", shuffled" * is_shuffled,
        partial(tm.PerUnit(tm.RocAucScore()).score, truth, scores, units=users),
        {"polarbearings": _by_polars(pb.roc_auc("truth", "pred"), truth, scores, users)},
        3 if is_shuffled else 8,
    )


def _long_query():
    truth, scores = binary_scores(1_000_000)
    ours = partial(tm.mean_average_precision, truth[None], scores[None])
    peers = {"scikit-learn": partial(sklearn.average_precision_score, truth, scores)}
    return Contest("MAP of one query of 1M items, half relevant", ours, peers)


def _pass_at_k():
    passed = rng.random((50_000, 20)) < 0.2

    def by_hand():
        failed = (20 - passed.sum(axis=1))[:, None] - np.arange(5)
        return 1 - np.prod(failed.clip(0) / (20 - np.arange(5)), axis=1).mean()

    return Contest("`pass_at_k`", partial(tm.pass_at_k, passed, k=5), {"by hand": by_hand})


def _contests(only):
    yield _ndcg(7000, 1000, 15)
    yield _ndcg(200_000, 20, 4)
    yield from map(_auc_by_user, (False, True))
    batch = [array.astype(float) for array in member_rows(1_000_000, 50)]
    yield Contest(
        "CRPS, 1M rows of 50 members", partial(tm.crps, *batch), libraries("crps", *batch), 3
    )
    yield _long_query()
    yield _pass_at_k()
    for name, data, options, *_ in CATALOGUE:
        if re.search(only, f"`{name}`"):
            batch = data(1_000_000)
            ours, peers = partial(getattr(tm, name), *batch, **options), libraries(name, *batch)
            target = None if list(peers) == ["by hand"] else 2
            yield Contest(f"`{name}`", ours, peers, target, tolerance=1e-3, value=comparable)


def lines(only):
    return tables.listing(_contests(only), only)
