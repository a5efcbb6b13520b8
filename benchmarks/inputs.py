"""Each statistic over the dtypes, layouts and containers that users bring."""

import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import torch

import tallymark as tm
from benchmarks import tables
from benchmarks.data import SIZES, rng, tensor
from benchmarks.peers import ENTRIES, comparable

METRICS = {
    "accuracy": "accuracy",
    "macro F1": "f1_score",
    "matrix": "confusion_matrix",
    "top-2": "top_k_accuracy_score",
    "AUC": "roc_auc_score",
    "log loss": "log_loss",
    "calibration": "calibration_error",
    "MSE": "mean_squared_error",
    "R²": "r2_score",
    "max error": "max_error",
    "median": "median_absolute_error",
}
"""At least one for each statistic: metrics that share one differ only in their term or formula."""
MOST_PYTHON_OBJECTS = 1_000_000
"""scikit-learn takes minutes on 10M."""


def _cast(kind, convert):
    """Convert the arrays whose dtype is of this kind. There may be none."""

    def variation(*pair):
        if any(array.dtype.kind == kind for array in pair):
            return [convert(array) if array.dtype.kind == kind else array for array in pair], {}
        return None

    return variation


def _as(dtype):
    return _cast(np.dtype(dtype).kind, lambda array: array.astype(dtype))


def _each(convert, most_rows=None):
    return lambda *pair: ([convert(array[:most_rows]) for array in pair], {})


def _labels(convert, most_rows=None):
    def variation(truth, pred):
        return _each(convert, most_rows)(truth, pred) if pred.dtype.kind == "i" else None

    return variation


def _booleans(truth, pred):
    is_binary = truth.dtype.kind == "i" and truth.max() == 1
    return ([truth > 0, pred], {}) if is_binary else _labels(lambda a: a % 2 > 0)(truth, pred)


def _columns(convert):
    return lambda truth, pred: _each(convert)(truth, pred) if pred.ndim == 1 else None


def _fortran(truth, pred):
    if pred.ndim == 2:
        return [truth, np.asfortranarray(pred)], {}
    if truth.dtype.kind == "f":
        return [np.asfortranarray(array.reshape(-1, 8)) for array in (truth, pred)], {}
    return None


def _ignoring(truth, pred):
    if truth.dtype.kind == "f":
        return None
    return [np.where(rng.random(len(truth)) < 0.1, -100, truth), pred], {"ignore_index": -100}


VARIATIONS = {
    "int8": _as("int8"),
    "int16": _as("int16"),
    "int32": _as("int32"),
    "booleans": _booleans,
    "float16": _as("float16"),
    "bfloat16": _cast("f", lambda array: tensor(array).bfloat16()),
    "float64": _as("float64"),
    "strided": _each(lambda array: array.repeat(2, axis=0)[::2]),
    "Fortran order": _fortran,
    "weights": lambda *pair: (pair, {"sample_weight": rng.random(len(pair[0]))}),
    "`ignore_index`": _ignoring,
    "tensors": _each(tensor),
    "pandas": _columns(pd.Series),
    "Polars": _columns(pl.Series),
    "lists": _each(np.ndarray.tolist, MOST_PYTHON_OBJECTS),
    "lists of text": _labels(lambda array: array.astype(str).tolist(), MOST_PYTHON_OBJECTS),
    "NumPy text": _labels(lambda array: array.astype("U8"), MOST_PYTHON_OBJECTS),
}


def peer_call(peer, pair, options):
    """A peer pays for converting what it cannot take, and widens half precision to be right."""
    if "sample_weight" in options and peer.takes_tensors:
        options = {"sample_weight": tensor(options["sample_weight"])}
    if "sample_weight" in options and peer.library == "scors":
        options = {"weights": options["sample_weight"]}
    if "ignore_index" in options and peer.library != "torchmetrics":
        return lambda: peer_call(peer, [array[pair[0] != -100] for array in pair], {})()
    if peer.library == "polarbearings" and isinstance(pair[0], list):
        return lambda: peer.on(*pair, **options)()  # It must first make a frame of them.
    if all(_is_ready(array, peer) for array in pair):
        return peer.on(*pair, **options)
    return lambda: peer.on(*map(_as_numpy, pair), **options)()


def _is_ready(array, peer):
    if _is_half(array):
        return False
    if torch.is_tensor(array):
        return peer.takes_tensors
    takes_anything = peer.library in ("scikit-learn", "SciPy", "rapidstats", "polarbearings")
    return takes_anything or (isinstance(array, np.ndarray) and array.dtype.kind != "U")


def _is_half(array):
    return str(getattr(array, "dtype", "")).endswith("float16")


def _as_numpy(array):
    if _is_half(array):
        return torch.as_tensor(array).float().numpy()
    return np.asarray(array)


def contests(only):
    for size, rows in SIZES.items():
        for column, name in METRICS.items():
            entry = ENTRIES[name]
            plain = entry.data(rows)
            for variation, vary in VARIATIONS.items():
                work = f"{column}, {variation}, {size}"
                if (variation, column) == ("booleans", "matrix"):
                    continue  # The peers are set up for ten classes.
                if re.search(only, work) and (varied := vary(*plain)):
                    pair, options = varied
                    ours = partial(getattr(tm, name), *pair, **entry.options, **options)
                    peers = {peer.library: peer_call(peer, pair, options) for peer in entry.peers}
                    yield (variation, column), tables.swept(work, ours, peers, comparable)


def lines(only):
    return tables.grid("input", contests(only))
