"""Scores of predicted probabilities: log loss, perplexity and the Brier score."""

import math
import sys
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, sum_last
from tallymark.inputs.block import Block
from tallymark.inputs.predicates import is_whole_probability
from tallymark.inputs.spec import Label
from tallymark.inputs.validation import Domain
from tallymark.messages import mark_option
from tallymark.metrics.families import Classification
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.statistics import reductions
from tallymark.statistics.row_means import get_value_term
from tallymark.statistics.sums import RowTerm, Sums, Term


def _is_probability(truth: Array, pred: Array) -> Array:
    return (pred >= 0) & (pred <= 1)


def _are_probabilities(truth: Array, pred: Array) -> Array:
    return (truth >= 0) & (truth <= 1) & (pred >= 0) & (pred <= 1)


def _is_soft_truth(truth: Array, pred: Array) -> Array:
    return (truth >= 0) & (truth <= 1)


PROBABILITIES = Domain(
    _is_probability,
    "A probability lies between 0 and 1, and those of a row sum to 1. "
    f"Pass {mark_option('from_logits', True)} for logits, or divide percentages by 100.",
    sums_to_one=True,
)
_SOFT_TRUTH = Domain(_is_soft_truth, "A soft truth lies between 0 and 1.")
_SOFT_PAIRS = Domain(_are_probabilities, f"{_SOFT_TRUTH.rule} {PROBABILITIES.rule}")


@ops.jitable
def sigmoid(logit: Array) -> Array:
    return 1 / (1 + ops.exp(-logit))


def _compute_squared_non_max_exp(logit: Array, column: Array, top: Array, winner: Array) -> Array:
    odds = ops.real(ops.odds(logit, top))
    return ops.where(column == winner, 0.0, odds * odds)


def compute_softmax_parts(block: Block) -> tuple[Array, Array]:
    """Each row's winner, and the others' total probability as a multiple of the winner's."""
    winners = reductions.compute_argmax(block)
    return winners, reductions.sum_non_max_exp(block, winners)


def mask_invalid_distributions(block: Block, values: Array) -> Array:
    """A value for each score row, or NaN if the row is no distribution, to have it screened."""
    if block.keep is not None:
        return values
    totals = reductions.sum_row_cells(block, block.truth, reductions.as_probability, np.float64)
    return ops.where(is_whole_probability(totals, block.classes, 1.000001), values, math.nan)


def gather_probabilities(block: Block, columns: Array) -> Array:
    return mask_invalid_distributions(block, reductions.gather_row_scores(block, columns))


def _compute_true_logit_margin(block: Block, winners: Array) -> Array:
    return reductions.gather_row_scores(block, block.truth, winners)


@ops.jitable
def _compute_clipped_log_loss(hit: Array, miss: Array, eps: float) -> Array:
    """-log(hit), where `miss` is 1 - hit with the digits that `hit` has rounded away."""
    clipped = ops.minimum(ops.maximum(hit, eps), 1 - eps)
    lost = ops.where(miss < 0.5, ops.maximum(miss, eps) - (1 - clipped), 0.0)
    return lost - ops.log(clipped)


def _compute_binary_log_loss(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    p, is_positive = ops.real(pred), truth == 1
    hit, miss = ops.where(is_positive, p, 1 - p), ops.where(is_positive, 1 - p, p)
    return (_compute_clipped_log_loss(hit, miss, parameters[0]),)


def _compute_true_class_loss(_: Array, own: Array, parameters: Any) -> Array:
    return _compute_clipped_log_loss(own, 1 - own, parameters[0])


def _compute_binary_logit_loss(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    against = ops.where(truth == 1, -ops.real(pred), ops.real(pred))
    return (ops.maximum(against, 0.0) + ops.log1p(ops.exp(-abs(against))),)


def _compute_soft_log_loss(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    share, p, eps = ops.real(truth), ops.real(pred), parameters[0]
    return (
        _scale_by_target(share, _compute_clipped_log_loss(p, 1 - p, eps))
        + _scale_by_target(1 - share, _compute_clipped_log_loss(1 - p, p, eps)),
    )


def _compute_soft_logit_loss(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    share, logit = ops.real(truth), ops.real(pred)
    sides = _scale_by_target(share, ops.maximum(-logit, 0.0)) + _scale_by_target(
        1 - share, ops.maximum(logit, 0.0)
    )
    return (sides + ops.log1p(ops.exp(-abs(logit))),)


@ops.jitable
def _scale_by_target(share: Array, loss: Array) -> Array:
    """A class with no share adds nothing, even if its loss is infinite."""
    return ops.where(share > 0, share * loss, 0.0)


def _sum_over_soft_targets(block: Block, losses: Array) -> Array:
    """For each row, the losses of its classes, weighted by the soft truth."""
    return get_namespace(losses).reshape(
        sum_last(_scale_by_target(ops.real(block.targets), losses)), (-1,)
    )


@dataclass(frozen=True)
class _ProbabilityLosses:
    eps: float

    @np.errstate(all="ignore")
    def __call__(self, block: Block) -> Block:
        if block.targets is None:
            own = gather_probabilities(block, block.truth)
            return block.paired(
                block.truth,
                reductions.map_values(block, own, _compute_true_class_loss, (self.eps,)),
            )
        p = ops.real(block.pred)
        return block.paired(
            block.truth,
            mask_invalid_distributions(
                block, _sum_over_soft_targets(block, _compute_clipped_log_loss(p, 1 - p, self.eps))
            ),
        )


def _compute_softmax_loss(rivals: Array, gap: Array, parameters: Any) -> Array:
    return ops.log1p(rivals) - gap


@np.errstate(all="ignore")
def _compute_logit_row_losses(block: Block) -> Block:
    winners, rivals = compute_softmax_parts(block)
    if block.targets is None:
        losses = reductions.map_values(
            block, _compute_true_logit_margin(block, winners), _compute_softmax_loss, (), rivals
        )
        return block.paired(block.truth, losses)
    xp, logits = get_namespace(rivals), ops.real(block.pred)
    shape = (*logits.shape[:-1], 1)
    top, spread = (
        xp.reshape(x, shape)
        for x in (reductions.gather_row_scores(block, winners), ops.log1p(rivals))
    )
    losses = _sum_over_soft_targets(block, spread - ops.where(logits == top, 0.0, logits - top))
    return block.paired(block.truth, ops.where(rivals == rivals, losses, math.nan))


class OfProbabilities(Classification):
    pos_label: Label | None = None
    from_logits: bool = False
    multilabel: bool | None = None

    higher_is_better: ClassVar[bool | None] = False
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)
    arguments: ClassVar[tuple[str, ...]] = ("y_true", "y_proba")


class CrossEntropy(OfProbabilities):
    eps: float = sys.float_info.epsilon
    soft: bool = False

    def statistic(self) -> Sums:
        require(0 <= self.eps < 0.5, f"eps must be at least 0 and below 0.5, not {self.eps}.")
        reading = self.create_one_hot_reading()._replace(soft_rows=True, soft_pairs=self.soft)
        require(
            not self.soft or reading.pos_label is None,
            "With soft=True the truth is a probability, so there is no pos_label.",
        )
        if self.from_logits:
            pairs = (
                Term(_compute_soft_logit_loss, domain=_SOFT_TRUTH)
                if self.soft
                else Term(_compute_binary_logit_loss)
            )
            return Sums(reading, pairs, RowTerm(_compute_logit_row_losses, Term(get_value_term)))
        function, domain = (
            (_compute_soft_log_loss, _SOFT_PAIRS)
            if self.soft
            else (_compute_binary_log_loss, PROBABILITIES)
        )
        rows = RowTerm(_ProbabilityLosses(self.eps), Term(get_value_term), PROBABILITIES)
        return Sums(reading, Term(function, (self.eps,), domain=domain), rows)


@register
class LogLoss(CrossEntropy):
    """The mean of minus the log of the true class's probability: the cross-entropy, in nats.

    One prediction for each label is the positive class's probability. Rows of truth may be soft, as
    in mixup and distillation; beside single predictions a soft truth needs `soft=True`.

    >>> round(tm.log_loss([[0.75, 0.25]], [[0.5, 0.5]]), 6)
    0.693147
    >>> round(tm.log_loss([0, 1], [[0.75, 0.25], [0.125, 0.875]]), 6)
    0.210607
    """

    normalize: bool = True

    def formula(self, view: list[Array]) -> Array:
        return view[0] / (view[1] if self.normalize else 1)


@register
class Perplexity(CrossEntropy):
    """`exp(log_loss)`: the number of equal choices that would leave the model as unsure.

    >>> round(tm.perplexity([[0, 3]], [[[0.0] * 4] * 2], from_logits=True), 6)
    4.0
    """

    bounds: ClassVar[tuple[float, float]] = (1.0, math.inf)

    def formula(self, view: list[Array]) -> Array:
        return ops.exp(view[0] / view[1])

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("mean", "log")


# A binary row stands for two columns, so its squared error counts twice before any halving.


def _compute_binary_brier(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error = ops.real(truth) - ops.real(pred)
    return (parameters[0] * error * error,)


def _compute_binary_logit_brier(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error = sigmoid(ops.where(truth == 1, -ops.real(pred), ops.real(pred)))
    return (parameters[0] * error * error,)


def _compute_squared_probability_error(
    probability: Array, column: Array, own: Array, label: Array
) -> Array:
    p = ops.real(probability)
    error = ops.where(column == label, 1 - p, p)
    return error * error


def _compute_row_brier_scores(block: Block) -> Array:
    return mask_invalid_distributions(
        block,
        reductions.sum_row_cells(
            block, block.truth, _compute_squared_probability_error, np.float64
        ),
    )


def _compute_logit_brier_scores(block: Block) -> Array:
    winners, rivals = compute_softmax_parts(block)
    squares = reductions.sum_row_cells(block, winners, _compute_squared_non_max_exp, np.float64)
    own = ops.exp(_compute_true_logit_margin(block, winners))
    if_wrong = (1 + rivals - own) ** 2 + (1 + squares - own * own)
    return (
        ops.where(winners == ops.real(block.truth), rivals**2 + squares, if_wrong)
        / (1 + rivals) ** 2
    )


@dataclass(frozen=True)
class _BrierRows:
    from_logits: bool
    scale_by_half: Any

    def __call__(self, block: Block) -> Block:
        scores = (
            _compute_logit_brier_scores(block)
            if self.from_logits
            else _compute_row_brier_scores(block)
        )
        is_halved = (
            block.pred.shape[-1] == 2 if self.scale_by_half == "auto" else self.scale_by_half
        )
        return block.paired(block.truth, scores / 2 if is_halved else scores)


@register
class BrierScoreLoss(OfProbabilities):
    """The mean squared distance between the probabilities and the one-hot truth.

    It is halved for two classes, unless `scale_by_half` says otherwise.

    >>> tm.brier_score_loss([0, 1], [0.25, 0.5])
    0.15625
    """

    scale_by_half: Literal["auto"] | bool = "auto"

    bounds: ClassVar[tuple[float, float]] = (0.0, 2.0)

    def statistic(self) -> Sums:
        domain = None if self.from_logits else PROBABILITIES
        function = _compute_binary_logit_brier if self.from_logits else _compute_binary_brier
        binary = Term(function, (1.0 if self.scale_by_half else 2.0,), domain=domain)
        rows = RowTerm(
            _BrierRows(self.from_logits, self.scale_by_half), Term(get_value_term), domain
        )
        return Sums(self.create_one_hot_reading(), binary, rows)

    def formula(self, view: list[Array]) -> Array:
        return view[0] / view[1]
