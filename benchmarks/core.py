"""Accuracy and mean squared error."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn import metrics as sklearn
from torcheval.metrics import functional as te
from torchmetrics.functional import classification as tmc

import tallymark as tm
from benchmarks import tables
from benchmarks.data import ROWS, label_pair, rng, score_rows, tensor
from benchmarks.harness import Contest
from benchmarks.peers import libraries

_UNCHECKED = {"average": "micro", "validate_args": False}


def _labels():
    truth, pred = label_pair(ROWS)
    t, p, weight = tensor(truth), tensor(pred), rng.random(ROWS)
    yield Contest(
        "accuracy, 10M int64 labels",
        lambda: tm.accuracy(truth, pred),
        libraries("accuracy", truth, pred),
        8,
        {"NumPy": lambda: np.count_nonzero(truth == pred) / ROWS},
        (truth, pred),
    )
    yield Contest(
        "the same, weighted",
        lambda: tm.accuracy(truth, pred, sample_weight=weight),
        {"scikit-learn": lambda: sklearn.accuracy_score(truth, pred, sample_weight=weight)},
        2,
        inputs=(truth, pred, weight),
    )
    yield Contest(
        "the same, `ignore_index`",
        lambda: tm.accuracy(truth, pred, ignore_index=3),
        {"torchmetrics": lambda: tmc.multiclass_accuracy(p, t, 10, ignore_index=3, **_UNCHECKED)},
        2,
        inputs=(truth, pred),
    )


def _argmax(work, truth, scores, target):
    t, s, classes = tensor(truth), tensor(scores), scores.shape[1]
    on_jax = jnp.asarray(truth), jnp.asarray(scores)
    jitted = jax.jit(lambda truth, scores: jnp.mean(scores.argmax(1) == truth))
    return Contest(
        work,
        lambda: tm.accuracy(truth, scores),
        {
            "torcheval": lambda: te.multiclass_accuracy(s, t),
            "torchmetrics": lambda: tmc.multiclass_accuracy(s, t, classes, **_UNCHECKED),
        },
        target,
        {
            "NumPy": lambda: np.mean(scores.argmax(1) == truth),
            "jax.jit": lambda: float(jitted(*on_jax)),
        },
        (truth, scores),
    )


def _scores():
    yield _argmax("argmax accuracy, 2M x 10 float32", *score_rows(2_000_000, 10), 10)
    yield _argmax("argmax accuracy, 2,048 x 50,257", *score_rows(2048, 50_257), 3.5)
    truth, scores = score_rows(50_000, 1000)
    t, s = tensor(truth), tensor(scores)
    yield _argmax("argmax accuracy, 50,000 x 1,000", truth, scores, 3.5)
    yield Contest(
        "top-5, 50,000 x 1,000",
        lambda: tm.accuracy(truth, scores, top_k=5),
        {"torcheval": lambda: te.multiclass_accuracy(s, t, k=5)},
        20,
        {"torch.topk": lambda: (s.topk(5).indices == t[:, None]).sum() / len(t)},
        (truth, scores),
    )
    half = s.bfloat16()
    yield Contest(
        "argmax accuracy, 50,000 x 1,000 bfloat16",
        lambda: tm.accuracy(t, half),
        {"torcheval": lambda: te.multiclass_accuracy(half, t)},
        2,
        inputs=(truth, half.view(torch.int16).numpy()),
    )
    masks, planes = rng.integers(0, 21, (16, 256, 256)), rng.random((16, 21, 256, 256), np.float32)
    yield Contest(
        "pixel accuracy, 16 x 21 x 256 x 256, `class_axis=1`",
        lambda: tm.accuracy(masks, planes, class_axis=1),
        {
            "torchmetrics": lambda: tmc.multiclass_accuracy(
                tensor(planes), tensor(masks), 21, **_UNCHECKED
            )
        },
        2,
        inputs=(masks, planes),
    )


def _squared_error(dtype, target):
    truth, pred = (rng.random(ROWS).astype(dtype) for _ in range(2))
    t, p, on_jax = tensor(truth), tensor(pred), (jnp.asarray(truth), jnp.asarray(pred))
    peers = libraries("mean_squared_error", truth, pred)
    jitted = jax.jit(lambda truth, pred: jnp.mean(jnp.square(truth - pred)))
    if dtype == "float16":
        # Every peer overflows on float16 as it is.
        peers = {"torcheval": lambda: te.mean_squared_error(p.float(), t.float())}
    by_hand = {"jax.jit": lambda: float(jitted(*on_jax))} if dtype == "float32" else {}
    ours = lambda: tm.mean_squared_error(truth, pred)  # noqa: E731
    return Contest(f"MSE, 10M {dtype}", ours, peers, target, by_hand, (truth, pred))


def contests():
    yield from _labels()
    yield from _scores()
    for dtype, target in (("float32", 8), ("float64", 2), ("float16", 2)):
        yield _squared_error(dtype, target)


def lines(only):
    return tables.listing(contests(), only, with_memory=True)
