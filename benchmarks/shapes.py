"""Many classes, many outputs, masks, ties and groups."""

import re
from functools import partial

import numpy as np
import polars as pl
import rapidstats.metrics as rapid
from sklearn import metrics as sk
from torcheval.metrics import functional as te
from torchmetrics import functional as tf
from torchmetrics.functional import classification as tc

import tallymark as tm
from benchmarks import tables
from benchmarks.data import SIZES, binary_scores, label_pair, rng, score_rows, value_pair
from benchmarks.peers import MACRO, Peer, comparable


def _case(work, function, pair, *peers, **options):
    return work, partial(function, *pair, **options), {p.library: p.on(*pair) for p in peers}


def _classes(rows):
    for classes in (2, 1000, 50_000):
        yield _case(
            f"macro F1, {classes:,} classes",
            tm.f1_score,
            label_pair(rows, classes),
            Peer(te.multiclass_f1_score, num_classes=classes, **MACRO),
            zero_division=0,
            **MACRO,
        )
    yield _case(
        "confusion matrix, 1,000 classes",
        tm.confusion_matrix,
        label_pair(rows, 1000),
        Peer(tc.multiclass_confusion_matrix, num_classes=1000),
        Peer(te.multiclass_confusion_matrix, num_classes=1000),
        labels=range(1000),
    )
    for classes in (2, 24, 1000, 50_000):
        pair = score_rows(max(256, rows // classes), classes)
        work = f"argmax accuracy, {classes:,} classes"
        yield _case(work, tm.accuracy, pair, Peer(te.multiclass_accuracy))


def _masks(rows):
    truth, pred = label_pair(rows)
    masks = [np.sort(array.astype(np.uint8).reshape(4, -1, 8), axis=1) for array in (truth, pred)]
    masks[0][:, 0] = 255
    options = {"ignore_index": 255, **MACRO}
    peer = Peer(tc.multiclass_jaccard_index, _as_int64, num_classes=10, **options)
    yield _case("IoU of uint8 masks, `ignore_index`", tm.jaccard_score, masks, peer, **options)
    matrices = [array.reshape(-1, 8) % 2 for array in (truth, pred)]
    peer = Peer(tc.multilabel_f1_score, num_labels=8)
    yield _case("multilabel macro F1, 8 labels", tm.f1_score, matrices, peer, **MACRO)


def _as_int64(*tensors):
    return [each.long() for each in tensors]


def _scores(rows):
    truth, scores = pair = binary_scores(rows)
    peer = Peer(te.binary_accuracy)
    yield _case("accuracy at a threshold", tm.accuracy, pair, peer, threshold=0.5)
    order, peers = scores.argsort(), (Peer(rapid.roc_auc), Peer(te.binary_auroc))
    yield _case("AUC, sorted scores", tm.roc_auc_score, (truth[order], scores[order]), *peers)
    yield _case("AUC, tied scores", tm.roc_auc_score, (truth, scores.round(1)), *peers)


def _values(rows):
    truth, pred = pair = value_pair(rows)
    raw = {"multioutput": "raw_values"}
    peers = [Peer(function, **raw) for function in (te.mean_squared_error, sk.mean_squared_error)]
    for outputs in (8, 32):
        matrices = [array.reshape(-1, outputs) for array in pair]
        work = f"MSE of each of {outputs} outputs"
        yield _case(work, tm.mean_squared_error, matrices, *peers, **raw)
    columns = [array[:, None] for array in pair]
    peer = Peer(tf.mean_squared_error)
    yield _case("MSE of (rows, 1) columns", tm.mean_squared_error, columns, peer)
    peers = [Peer(f, power=1.3) for f in (tf.tweedie_deviance_score, sk.mean_tweedie_deviance)]
    yield _case("Tweedie deviance, power 1.3", tm.mean_tweedie_deviance, pair, *peers, power=1.3)

    groups = rng.integers(0, 100, rows)
    frame = pl.DataFrame({"t": truth, "p": pred, "g": groups})
    mean_square = ((pl.col("t") - pl.col("p")) ** 2).mean()
    yield (
        "MSE by 100 groups",
        lambda: np.array([*tm.Grouped(tm.MeanSquaredError())(*pair, groups=groups).values()]),
        {"Polars": lambda: frame.group_by("g").agg(mean_square).sort("g")["t"]},
    )


def contests(only):
    for size, rows in SIZES.items():
        for family in (_classes, _masks, _scores, _values):
            for work, ours, peers in family(rows):
                if re.search(only, name := f"{work}, {size}"):
                    yield (work, "ratio"), tables.swept(name, ours, peers, comparable)


def lines(only):
    return tables.grid("work", contests(only))
