"""Counting a 0/1 matrix: by column, and by row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_device, get_namespace, is_on_host, to_device
from tallymark.errors import InputError
from tallymark.inputs.binary_labels import ZERO_OR_ONE
from tallymark.inputs.block import Block
from tallymark.inputs.predicates import is_missing, is_zero_or_one
from tallymark.inputs.spec import InputSpec
from tallymark.inputs.threshold_rounding import get_thresholds
from tallymark.inputs.validation import Domain
from tallymark.messages import PREDICTION, TRUTH, mark_option
from tallymark.statistics.state import take
from tallymark.statistics.sums import Term, sum_term

HIT, MISS, FALSE_ALARM, REJECTION, SKIPPED = range(5)


class Ratio(NamedTuple):
    """A score as a numerator and a denominator, from the four counts and `beta`."""

    parts: Callable[[Array, Array, Array, Array, float], tuple[Array, Array]]
    beta: float = 1.0


def _are_both_binary(truth: Array, pred: Array) -> Array:
    return is_zero_or_one(truth) & is_zero_or_one(pred)


_POOLING = f"Pass {mark_option('multilabel', False)} to pool the elements (tokens, pixels)"
BINARY_TRUTH = Domain(ZERO_OR_ONE.holds, f"A multilabel {TRUTH} holds only 0 and 1. {_POOLING}.")
_BINARY = Domain(
    _are_both_binary,
    f"Equal 2-D shapes are a multilabel matrix of 0 and 1. {_POOLING}, {mark_option('threshold')} "
    f"if {PREDICTION} holds scores, or {mark_option('one_hot', True)} for one-hot truth.",
)


def get_domain(reading: InputSpec) -> Domain:
    return _BINARY if reading.threshold is None else BINARY_TRUTH


def _encode_outcome(truth: Array, pred: Array, parameters: Any) -> Array:
    return 3 - ops.whole(ops.above(pred, parameters[0])) - 2 * ops.whole(truth == 1)


def _compute_outcome_cell(outcome: Array, _: Array, parameters: Any) -> Any:
    return (ops.whole(outcome),), (True,)


def _is_wrong(outcome: Array, column: Array, own: Array, label: Array) -> Array:
    return (outcome == MISS) | (outcome == FALSE_ALARM)


def _is_counted(outcome: Array, column: Array, own: Array, label: Array) -> Array:
    return outcome != SKIPPED


def _compute_exact_match(skipped: Array, wrong: Array, parameters: Any) -> tuple[Array, ...]:
    return wrong == 0, wrong != 0, True


def _score(skipped: Array, value: Array, parameters: Any) -> tuple[Array, ...]:
    return ops.maximum(value, 0.0), value < 0, True


def compute_outcomes(block: Block) -> Array:
    parameters = (0.5,) if block.reading.threshold is None else get_thresholds(block)
    if len(parameters) > 1:
        xp, scores = get_namespace(block.pred), ops.real(block.pred)
        limits = np.array(parameters)
        is_above = scores > (limits if is_on_host(scores) else to_device(limits, scores))
        block, parameters = (
            block.having(pred=xp.where(is_missing(scores), scores, ops.real(is_above))),
            (0.5,),
        )
    return block.engine.map_term(
        block, _encode_outcome, parameters, get_domain(block.reading), np.int8, SKIPPED
    )


def select_label_columns(labels: Any, width: int) -> Array:
    """The columns that `labels` picks from a multilabel matrix."""
    if labels is None:
        return np.arange(width)
    if not all(isinstance(label, int) and 0 <= label < width for label in labels):
        raise InputError(
            f"For a multilabel matrix, labels are column numbers from 0 to {width - 1}."
        )
    return np.array(labels, np.intp)


def count(block: Block, per_row: tuple[Ratio, ...]) -> Array:
    """Four cells for each column, its outcomes; then four for each score of whole rows.

    Those are the sum of the score, the weight of the rows where it is undefined, and the weight
    of all rows (twice). The last score is the exact match, and its second cell the mismatches.
    """
    engine, xp, outcomes = block.engine, get_namespace(block.truth), compute_outcomes(block)
    has_skips = block.weight is not None or block.ignore is not None or not is_on_host(outcomes)
    cells = block.having(truth=outcomes, pred=outcomes, ignore=np.int8(SKIPPED))
    by_column = engine.scatter_terms(
        cells, _compute_outcome_cell, (), None, (4,), True, by_column=True
    )

    first = xp.zeros(outcomes.shape[0], dtype=xp.int8, device=get_device(outcomes))
    counted = (
        engine.row_sum(outcomes, first, _is_counted, np.float32) > 0 if has_skips else first == 0
    )
    rows = block.paired(xp.astype(~counted, xp.int8), None).having(
        weight=None
        if block.weight is None
        else xp.max(xp.where(outcomes == SKIPPED, 0.0, block.weight), axis=1),
        ignore=np.int8(1),
        keep=None if block.keep is None else counted,
    )
    scores = [
        (_compute_row_ratios(outcomes, ratio, block.reading), Term(_score, size=3))
        for ratio in per_row
    ]
    wrong = engine.row_sum(outcomes, first, _is_wrong, np.float32)
    scores.append((wrong, Term(_compute_exact_match, size=3, counts=True)))
    parts = [by_column]
    for values, term in scores:
        parts.append(sum_term(rows.having(pred=values), term, (), by_column=False)[..., None, :])
    planes = max(part.shape[0] for part in parts)
    parts = [p if p.shape[0] == planes else xp.concat([p, xp.zeros_like(p)]) for p in parts]
    return xp.concat(parts, axis=-2)


def _compute_row_ratios(outcomes: Array, ratio: Ratio, reading: InputSpec) -> Array:
    """Each row's score, and -1 where it is undefined."""
    xp = get_namespace(outcomes)
    if reading.labels is not None:
        outcomes = take(outcomes, select_label_columns(reading.labels, outcomes.shape[1]), 1)
    hits, misses, false_alarms, rejections = (
        ops.real(xp.count_nonzero(outcomes == outcome, axis=1)) for outcome in range(4)
    )
    above, below = ratio.parts(hits, misses, false_alarms, rejections, ratio.beta)
    return xp.where(below > 0, above / xp.where(below > 0, below, 1.0), -1.0)
