"""The largest absolute error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, scatter_max
from tallymark.inputs.block import Block
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State
from tallymark.statistics.sums import sum_weights


def compute_absolute_error(truth: Array, pred: Array, parameters: Any) -> Array:
    return abs(ops.difference(truth, pred))


@dataclass(frozen=True)
class MaxAbsoluteError(Statistic):
    def accumulate(self, block: Block) -> State:
        xp = get_namespace(block.truth)
        errors = block.engine.map_term(block, compute_absolute_error, (), None, np.float64)
        if block.groups is not None:
            errors = xp.max(errors, axis=1) if errors.ndim == 2 else errors
            largest = scatter_max(block.groups, errors, *block.group_shape)
        else:
            largest = np.asarray(errors.max(initial=0)) if xp is np else xp.max(errors)
        return State(sum_weights(block), anchors=largest[None, ...])

    def combine(self, first: State, second: State) -> State:
        largest = get_namespace(first.sums).maximum(first.anchors, second.anchors)
        return super().combine(first, second)._replace(anchors=largest)

    def resampled(self, state: State, weights: Array) -> State:
        largest = np.where(weights > 0, state.anchors, 0).max(axis=1)
        return super().resampled(state, weights)._replace(anchors=largest[None])

    def view(self, state: State) -> Array:
        assert state.anchors is not None
        return state.anchors[0, ...]

    def engines_agree(self, elements: int) -> bool:
        return True
