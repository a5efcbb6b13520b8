"""How alike two vectors or distributions are, on average over the rows."""

import math
from typing import Any, ClassVar

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, sum_last
from tallymark.inputs.block import Block
from tallymark.inputs.predicates import is_whole_probability
from tallymark.inputs.spec import InputFormat, InputSpec
from tallymark.inputs.validation import Domain
from tallymark.metrics.families import OfWholeRows
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.registry import register
from tallymark.metrics.regression.explained_variance import compute_correlation
from tallymark.statistics import reductions
from tallymark.statistics.row_means import RowValues, get_value_term
from tallymark.statistics.sums import Term


class OfVectors(OfWholeRows):
    def vector_reading(self) -> InputSpec:
        shape = "this metric needs two matrices of one shape, with a vector in each row"
        return self.row_reading("members", (InputFormat.COLUMNS,), shape)


@ops.fused
def _compute_products(truth: Array, pred: Array, parameters: Any) -> tuple[Array, Array, Array]:
    t, p = ops.real(truth), ops.real(pred)
    return t * p, t * t, p * p


def _compute_cosines(block: Block) -> Array:
    return compute_correlation(*reductions.sum_terms_by_row(block, _compute_products, 3))


@register
class CosineSimilarity(OfVectors):
    """The mean cosine of the angle between each row of the truth and its predicted row.

    >>> tm.cosine_similarity([[1, 0], [0, 1]], [[5, 0], [5, 0]])
    0.5
    """

    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (-1.0, 1.0)
    undefined: ClassVar[str] = "a row is all 0 (or the input is infinite)"

    def statistic(self) -> RowValues:
        return RowValues(self.vector_reading(), Term(get_value_term), values=_compute_cosines)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("bounded")


def _compute_divergence_terms(
    truth: Array, pred: Array, parameters: Any
) -> tuple[Array, Array, Array]:
    t, p = ops.real(truth), ops.real(pred)
    own = ops.where(t > 0, t * ops.log(t / p), 0.0)
    return ops.where((t >= 0) & (p >= 0), own, math.nan), t, p


def _are_distributions(truth: Array, pred: Array) -> Array:
    xp, width = get_namespace(truth), truth.shape[1]
    first, second = (
        xp.all(rows >= 0, axis=1) & is_whole_probability(sum_last(ops.real(rows)), width)
        for rows in (truth, pred)
    )
    return first & second


def _compute_row_divergences(block: Block) -> Array:
    total, truth, pred = reductions.sum_terms_by_row(block, _compute_divergence_terms, 3)
    # Rounded rows are scaled to sum to 1, or the divergence could be negative.
    value = ops.maximum(total / truth + ops.log(pred / truth), 0.0)
    if block.keep is not None:
        return value
    first, second = (is_whole_probability(x, block.classes, 1.000001) for x in (truth, pred))
    return ops.where(first & second, value, math.nan)


@register
class KlDivergence(OfVectors):
    """The mean over rows of `sum(y_true * log(y_true / y_pred))`, in nats.

    Each row is a distribution. A true share that is predicted as 0 makes it infinite.

    >>> round(tm.kl_divergence([[1, 0]], [[0.5, 0.5]]), 6)
    0.693147
    """

    def statistic(self) -> RowValues:
        rule = "Each row is a distribution: its values are not negative, and sum to 1."
        needs = Domain(_are_distributions, rule, is_of_rows=True)
        return RowValues(
            self.vector_reading(),
            Term(get_value_term),
            values=_compute_row_divergences,
            needs=needs,
        )
