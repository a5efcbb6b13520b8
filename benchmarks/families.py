"""Classes, scores, variance, groups and suites."""

from functools import partial

import numpy as np
import pandas as pd
import polarbearings as pb
import polars as pl
import torch
from sklearn import metrics as sklearn
from torchmetrics.functional import classification as tmc

import tallymark as tm
from benchmarks import tables
from benchmarks.data import ROWS, binary_scores, label_pair, rng, score_rows, tensor, value_pair
from benchmarks.harness import Contest
from benchmarks.peers import Peer, libraries


def _macro_f1(work, rows, target):
    truth, pred = label_pair(rows)

    def by_hand():
        matrix = np.bincount(10 * truth + pred, minlength=100).reshape(10, 10)
        return np.mean(2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1)))

    ours, inputs = (
        partial(tm.f1_score, truth, pred, average="macro"),
        (truth, pred) * (rows == ROWS),
    )
    return Contest(
        work, ours, libraries("f1_score", truth, pred), target, {"NumPy": by_hand}, inputs
    )


def _binary_f1():
    pair = truth, pred = [labels.astype(bool) for labels in label_pair(ROWS, 2)]
    peers = Peer(tmc.binary_f1_score), Peer(sklearn.f1_score)
    count = np.count_nonzero
    return Contest(
        "binary F1, 10M booleans",
        lambda: tm.f1_score(truth, pred),
        {peer.library: peer.on(truth, pred) for peer in peers},
        12,
        {"NumPy": lambda: 2 * count(truth & pred) / (count(truth) + count(pred))},
        pair,
    )


def _text_f1():
    names = np.array([f"class number {number}" for number in range(10)], object)
    truth, pred = (pd.Series(names[codes]) for codes in label_pair(1_000_000))
    return Contest(
        "macro F1, 1M text labels in a pandas column",
        lambda: tm.f1_score(truth, pred, average="macro"),
        {"scikit-learn": lambda: sklearn.f1_score(truth, pred, average="macro")},
        50,
    )


def _auc():
    truth, scores = binary_scores(2_000_000)

    def by_hand():
        low, high = np.sort(scores[truth == 0]), np.sort(scores[truth == 1])
        beaten = low.searchsorted(high, "left").sum() + low.searchsorted(high, "right").sum()
        return beaten / (2 * len(low) * len(high))

    ours, peers = (
        partial(tm.roc_auc_score, truth, scores),
        libraries("roc_auc_score", truth, scores),
    )
    return Contest("exact AUC, 2M float32 scores", ours, peers, 5, {"NumPy": by_hand})


def _r2():
    pair = value_pair(ROWS)
    ours, peers = partial(tm.r2_score, *pair), libraries("r2_score", *pair)
    return Contest("R², 10M float32", ours, peers, 10, inputs=pair, tolerance=1e-3)


def _logits():
    truth, logits = score_rows(50_000, 1000)
    return Contest(
        "log loss from logits, 50,000 x 1,000",
        lambda: tm.log_loss(truth, logits, from_logits=True),
        {"PyTorch": lambda: torch.nn.functional.cross_entropy(tensor(logits), tensor(truth))},
        2.5,
        inputs=(truth, logits),
    )


def _groups():
    (truth, pred), groups = label_pair(ROWS), rng.integers(0, 1000, ROWS)
    frame = pl.DataFrame({"truth": truth, "pred": pred, "group": groups})
    hits = (pl.col("truth") == pl.col("pred")).mean()
    return Contest(
        "accuracy by 1,000 groups, 10M rows",
        lambda: list(tm.Grouped(tm.Accuracy())(truth, pred, groups=groups).values()),
        {"Polars": lambda: frame.group_by("group").agg(hits).sort("group")["truth"]},
        5,
        inputs=(truth, pred, groups),
    )


def _sorted_groups():
    groups = rng.integers(0, 30_000, 1_000_000)
    truth, pred = value_pair(len(groups))
    errors = pd.DataFrame({"truth": truth, "pred": pred, "group": groups})

    def by_group(metric, *pair):
        return lambda: tm.Grouped(metric)(*pair, groups=groups)

    def listed(result):
        return list(result.values()) if isinstance(result, dict) else result

    def by_polars(expression, truth, pred):
        frame = pl.DataFrame({"truth": truth, "pred": pred, "group": groups})
        return lambda: frame.group_by("group").agg(value=expression).sort("group")["value"]

    yield Contest(
        "median error by 30,000 groups, 1M rows",
        by_group(tm.MedianAbsoluteError(), truth, pred),
        {"pandas": lambda: (errors.truth - errors.pred).abs().groupby(errors.group).median()},
        2,
        {"Polars": by_polars((pl.col("truth") - pl.col("pred")).abs().median(), truth, pred)},
        value=listed,
    )
    pair = binary_scores(len(groups))
    yield Contest(
        "AUC by 30,000 groups, 1M rows",
        by_group(tm.RocAucScore(), *pair),
        {"polarbearings": by_polars(pb.roc_auc("truth", "pred"), *pair)},
        2,
        value=listed,
    )


def _suite():
    truth, pred = label_pair(ROWS)
    averaged = (tm.F1Score, tm.PrecisionScore, tm.RecallScore, tm.JaccardScore, tm.SpecificityScore)
    plain = (
        tm.AccuracyScore,
        tm.BalancedAccuracyScore,
        tm.MatthewsCorrcoef,
        tm.CohenKappaScore,
        tm.HammingLoss,
    )
    suite = tm.Suite(
        [*(metric(average="macro") for metric in averaged), *(metric() for metric in plain)]
    )
    return Contest(
        "a suite of ten count metrics, 10M labels",
        lambda: suite.score(truth, pred)["f1_score:average=macro"],
        {"our F1 alone": lambda: tm.f1_score(truth, pred, average="macro")},
        1 / 1.2,
    )


def contests():
    yield _macro_f1("macro F1, 10M labels, 10 classes", ROWS, 14)
    yield _macro_f1("macro F1, 256 labels", 256, 2)
    for contest in (_binary_f1, _text_f1, _auc, _r2, _logits, _groups, _suite):
        yield contest()
    yield from _sorted_groups()


def lines(only):
    return tables.listing(contests(), only, with_memory=True)
