"""Scores of decision values, by the margin that they give the true class."""

import math
from typing import Any, ClassVar

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_device, get_namespace
from tallymark.inputs.block import Block
from tallymark.inputs.spec import Label
from tallymark.metrics.families import Classification
from tallymark.metrics.registry import register
from tallymark.statistics import reductions
from tallymark.statistics.row_means import get_value_term
from tallymark.statistics.sums import RowTerm, Sums, Term


def _compute_binary_hinge(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    return (ops.maximum(1 + ops.where(truth == 1, -ops.real(pred), ops.real(pred)), 0.0),)


@np.errstate(all="ignore")
def _compute_row_hinges(block: Block) -> Block:
    own, scores = (
        reductions.gather_row_scores(block, block.truth),
        reductions.get_member_matrix(block),
    )
    xp = get_namespace(scores)
    columns = xp.arange(block.classes, device=get_device(scores))
    scores = scores if scores.dtype == xp.float32 else ops.real(scores)
    rivals = block.having(
        pred=xp.where(columns == ops.whole(block.truth)[:, None], -math.inf, scores)
    )
    best = reductions.gather_row_scores(rivals, reductions.compute_argmax(rivals))
    return block.paired(block.truth, ops.maximum(1 + (best - own), 0.0))


@register
class HingeLoss(Classification):
    """The mean of `max(0, 1 - margin)`, as a support vector machine minimises it.

    The margin is a binary score with the truth's sign, or the true class's score less the best of
    the others.

    >>> tm.hinge_loss([0, 1], [-2.0, 0.5])
    0.25
    """

    pos_label: Label | None = None
    multilabel: bool | None = None

    higher_is_better: ClassVar[bool | None] = False
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)
    arguments: ClassVar[tuple[str, ...]] = ("y_true", "pred_decision")

    def statistic(self) -> Sums:
        reading = self.create_one_hot_reading()
        return Sums(
            reading, Term(_compute_binary_hinge), RowTerm(_compute_row_hinges, Term(get_value_term))
        )

    def formula(self, view: list[Array]) -> Array:
        return view[0] / view[1]
