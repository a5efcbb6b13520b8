"""What a reading makes of each row, for callers that need more than its sums.

Faults are not looked for here: measuring the same arrays does that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.engines import array_api
from tallymark.inputs.batch import Arrays, match
from tallymark.inputs.binary_labels import mark_positives
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat, InputSpec
from tallymark.inputs.validation import compute_row_masks
from tallymark.runtime.executor import read_block
from tallymark.statistics.sums import Sums


class Elements(NamedTuple):
    """Some truths with their predictions, and for each whether it counts and what it lacks."""

    block: Block
    counts: Array
    lacks_truth: Array
    lacks_pred: Array


def iter_elements(reading: InputSpec, arrays: Arrays) -> Iterator[Elements]:
    if (batch := match(arrays, reading)) is None:
        return
    for cut in batch.cuts(is_lean=False, reads_columns=False):
        block = read_block(batch, cut, array_api)
        keep, gaps = compute_row_masks(block)
        truth, pred = (gaps.get(name, np.zeros_like(keep)) for name in ("y_true", "y_pred"))
        lost = truth if reading.nan_policy == "miss" else truth | pred
        block.keep = keep = keep & ~(lost.any(axis=1, keepdims=True) if lost.ndim == 2 else lost)
        if block.form is InputFormat.PAIRS and reading.is_binary:
            block, _ = mark_positives(block)
        yield Elements(block, keep, truth, pred)


class MissingMasks(NamedTuple):
    """For each row along the first axis."""

    truth: Array
    pred: Array
    leave_nothing: Array


def compute_missing_masks(reading: InputSpec, arrays: Arrays) -> MissingMasks:
    masks = [(x.lacks_truth, x.lacks_pred, x.counts) for x in iter_elements(reading, arrays)]
    truth, pred, kept = (
        np.concatenate(parts).reshape(arrays.truth.shape[0], -1).any(axis=1)
        for parts in zip(*masks, strict=True)
    )
    return MissingMasks(truth, pred, (truth | pred) & ~kept)


@np.errstate(all="ignore")
def compute_row_correctness(statistic: Sums, arrays: Arrays) -> tuple[Array, Array]:
    """For an accuracy of one truth a row: whether each is right, and whether it counts."""
    hits, counted = [], []
    for block, counts, _, lacks_pred in iter_elements(statistic.reading, arrays):
        pairs, term = statistic.reduced(block)
        is_hit = term.function(pairs.truth, pairs.pred, term.parameters)[0] & ~lacks_pred
        rows = len(block.truth)
        hits.append((is_hit | ~counts).reshape(rows, -1).all(axis=1))
        counted.append(counts.reshape(rows, -1).any(axis=1))
    return np.concatenate(hits), np.concatenate(counted)


@np.errstate(all="ignore")
def compute_row_terms(statistic: Sums, arrays: Arrays) -> tuple[Array, Array]:
    """For a mean of one term a row: its value, and whether it counts, as a second term may say."""
    values, counted = [], []
    for block, counts, *_ in iter_elements(statistic.reading, arrays):
        pairs, term = statistic.reduced(block)
        value, *is_defined = term.function(pairs.truth, pairs.pred, term.parameters)
        values.append(value)
        counted.append(counts & is_defined[0] if is_defined else counts)
    return np.concatenate(values, dtype=float), np.concatenate(counted)


@np.errstate(all="ignore")
def compute_top_classes(block: Block) -> tuple[Array, Array]:
    """The winning column of each score row, and its score."""
    winners = array_api.row_argmax(block.pred)
    return ops.whole(winners), array_api.row_pick(block.pred, winners)
