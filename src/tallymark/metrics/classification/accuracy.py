"""Accuracy: of labels, of thresholded scores and of score rows."""

from typing import Any, ClassVar

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat, Label
from tallymark.messages import TRUTH, mark_option
from tallymark.metrics.families import Classification, raise_or_mask
from tallymark.metrics.interval_method import IntervalMethod, create_proportion_method
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.statistics import reductions
from tallymark.statistics.sums import RowTerm, Sums, Term

_LOOK_LIKE_SCORES = (
    f"{TRUTH} lies between 0 and 1 and there are fractional values that never match, so these look "
    f"like scores rather than labels. Pass {mark_option('threshold')} for binary scores, or "
    f"{mark_option('one_hot', True)} for one-hot or soft truth."
)

# Each term gives a hit, a sign that scores were passed as labels, and a sign that they were not.


def _match(truth: Array, pred: Array, parameters: Any) -> tuple[Array, ...]:
    is_hit, is_fraction = ops.equal(truth, pred), ops.floor(truth) != truth
    is_label = (truth < 0) | (truth > 1) | (is_fraction & is_hit)
    return is_hit, is_fraction | (ops.floor(pred) != pred), is_label


def _match_above(truth: Array, score: Array, parameters: Any) -> tuple[Array, ...]:
    return ops.above(score, parameters[0]) == (truth == 1), False, False


def _within_top(truth: Array, rank: Array, parameters: Any) -> tuple[Array, ...]:
    return rank < parameters[0], False, truth > 1


def _has_won(truth: Array, winner: Array, parameters: Any) -> tuple[Array, ...]:
    return ops.real(truth) == ops.real(winner), False, truth > 1


def _outranks(score: Array, column: Array, own: Array, label: Array) -> Array:
    """Whether this class is ahead of the true one, with ties going to the lower index."""
    return (score > own) | ((score == own) & (column < label))


def _rank(block: Block) -> Block:
    ranks = reductions.sum_row_cells(block, block.truth, _outranks, np.float32)
    return block.paired(block.truth, ranks)


def hits(metric: Classification, top_k: int, option: str, takes_labels: bool) -> Sums:
    """The statistic for `top_k`, which `metric` calls `option`."""
    require(top_k >= 1, f"{option} must be at least 1, not {top_k}.")
    reading = metric.reading("labels")
    if top_k > 1 or not (takes_labels or reading.threshold is not None):
        other = "one_hot=True" if top_k > 1 else "threshold= for binary scores"
        advice = f"{option}={top_k} needs a row of class scores for each label (or {other})"
        reading = reading._replace(needs=((InputFormat.SCORES,), advice))
    if reading.threshold is None:
        term = Term(_match, size=3, counts=True)
    else:
        term = Term(_match_above, size=3, counts=True)
    if top_k == 1:
        return Sums(reading, term, RowTerm(reductions.as_winners, Term(_has_won, (), 3, True)))
    return Sums(reading, term, RowTerm(_rank, Term(_within_top, (float(top_k),), 3, counts=True)))


def checked_hits(view: list[Array]) -> Array:
    right, fractional, of_labels, _ = view
    if right.ndim:
        fractional, of_labels = map(get_namespace(right).sum, (fractional, of_labels))
    return raise_or_mask(
        (fractional > 0) & (of_labels == 0),
        right,
        _LOOK_LIKE_SCORES,
    )


@register
class Accuracy(Classification):
    """The share of elements that are predicted rightly.

    Predictions in the shape of the truth are labels, and must match exactly. With one more axis
    they are score rows, and the true class must be among the `top_k` highest.

    >>> tm.accuracy([0, 2, 2, 1], [0, 1, 2, 1])
    0.75
    >>> tm.accuracy([0, 2], [[0.1, 0.7, 0.2], [0.1, 0.5, 0.4]], top_k=2)
    0.5
    """

    top_k: int = 1
    threshold: float | None = None
    pos_label: Label | None = None

    def statistic(self) -> Sums:
        return hits(self, self.top_k, "top_k", takes_labels=True)

    def formula(self, view: list[Array]) -> Array:
        return checked_hits(view) / view[-1]

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return create_proportion_method(1)


@register
class TopKAccuracyScore(Classification):
    """The share of rows whose true class is among the `k` highest scores.

    >>> tm.top_k_accuracy_score([0, 2], [[0.1, 0.7, 0.2], [0.1, 0.5, 0.4]], k=2)
    0.5
    """

    k: int = 2
    normalize: bool = True
    threshold: float | None = None
    pos_label: Label | None = None

    arguments: ClassVar[tuple[str, ...]] = ("y_true", "y_score")

    def statistic(self) -> Sums:
        return hits(self, self.k, "k", takes_labels=False)

    def formula(self, view: list[Array]) -> Array:
        return checked_hits(view) / (view[-1] if self.normalize else 1)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return create_proportion_method(1, self.normalize)
