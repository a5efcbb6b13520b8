"""Histograms of binary scores: even bins, bins of every scale, and bins between thresholds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallymark import ops
from tallymark.array_utils import (
    Array,
    accumulate_last_axis,
    get_namespace,
    is_on_host,
    sum_last,
    to_device,
    unstack_last,
)
from tallymark.inputs.block import Block
from tallymark.inputs.predicates import is_zero_or_one
from tallymark.inputs.spec import InputFormat, Layout
from tallymark.inputs.validation import Domain
from tallymark.statistics.base import Statistic, check_cells
from tallymark.statistics.keyed import Keyed
from tallymark.statistics.state import State, scatter_slices, sum_planes


def _compute_uniform_bin_cells(truth: Array, probability: Array, parameters: Any) -> Any:
    """Bins are closed on the right, with the edges of `linspace(0, 1, bins + 1)`."""
    bins, p = parameters[0], ops.real(probability)
    near = ops.floor(p * bins + 0.5)
    below = ops.where(ops.above_edge(p, near, bins), near, near - 1)
    first = 3 * ops.whole(ops.minimum(ops.maximum(below, 0.0), bins - 1))
    return (first + ops.whole(truth), first + 2), (True, p)


@dataclass(frozen=True)
class ProbabilityHistogram(Statistic):
    """For each bin: the negatives, the positives and the sum of their probabilities."""

    bins: int
    reduce: Callable[[Block], Block]
    """From any block to 0/1 outcomes and their probabilities."""
    needs: Domain | None

    def accumulate(self, block: Block) -> State:
        check_cells(3 * self.bins * (block.group_shape or (1,))[0], f"{self.bins:,} bins")
        block, bins, cells = self.reduce(block), (float(self.bins),), (self.bins, 3)
        return State(
            block.engine.scatter_terms(
                block, _compute_uniform_bin_cells, bins, self.needs, cells, False
            )
        )

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        return self.needs

    def rules(self) -> str:
        return self.needs.rule if self.needs else ""

    def weight(self, state: State) -> Array:
        negatives, positives, _ = self.view(state)
        return sum_last(negatives + positives)

    def view(self, state: State) -> list[Array]:
        return unstack_last(sum_planes(state.sums))


# `ops.scale_step` has 128 steps to each doubling. Outside float32's range 16 of them share a bin.
_LOWEST, _HIGHEST, _COARSE = (1023 - 126) * 128, (1023 + 128) * 128, 4
_HALF, _EPSILON = (1023 - 1) * 128, (1023 - 54) * 128


@ops.jitable
def _compute_magnitude_bin(step: Array) -> Array:
    fine = ops.minimum(ops.maximum(step, _LOWEST), _HIGHEST)
    return (fine - _LOWEST) + ((step - fine) >> _COARSE) + (_LOWEST >> _COARSE)


_NEAR_ONE_BINS = _HALF - _EPSILON + 1
_ZERO_BIN = int(_compute_magnitude_bin(2047 * 128))
SCALE_BINS = 2 * _ZERO_BIN + _NEAR_ONE_BINS + 1
_HALF_BIN = int(_compute_magnitude_bin(_HALF))


def _scale_bin(truth: Array, score: Array, parameters: Any) -> Array:
    """Bins as fine as bfloat16. Between 1/2 and 1 they follow 1 - score, where sigmoids crowd."""
    x = ops.real(score)
    magnitude = _compute_magnitude_bin(ops.scale_step(x))
    near_one = _HALF_BIN + (_HALF - ops.maximum(ops.scale_step(1 - x), _EPSILON))
    upper = ops.where(x < 1, near_one, magnitude + _NEAR_ONE_BINS)
    return _ZERO_BIN + ops.where(x < 0, -magnitude, ops.where(x < 0.5, magnitude, upper))


def _compute_class_bin_cell(truth: Array, bin_number: Array, parameters: Any) -> Any:
    return (2 * ops.whole(bin_number) + ops.whole(truth),), (True,)


@dataclass(frozen=True)
class ScaleHistogram(Keyed):
    """Negatives and positives on one fixed grid. The host holds only the bins that are in use."""

    def accumulate(self, block: Block) -> State:
        engine = block.engine
        numbers = engine.map_term(block, _scale_bin, (), None, np.int32)
        is_sparse = is_on_host(numbers) and (len(numbers) < SCALE_BINS or block.groups is not None)
        (numbers,), bins = (
            engine.factorize([numbers]) if is_sparse else ([numbers], np.arange(SCALE_BINS))
        )
        self.check_size(len(bins), block.group_shape, 2)
        sums = engine.scatter_terms(
            block.having(pred=numbers), _compute_class_bin_cell, (), None, (len(bins), 2), True
        )
        if not is_on_host(sums):
            return State(sums, labels=bins)
        seen = self.seen(sums)
        return self.only(sums, seen, bins[seen], is_sorted=not is_sparse)

    def fixed_keys(self, layout: Layout) -> Array:
        return np.arange(SCALE_BINS)

    def most_cells(self, states: Sequence[State], labels: range | None) -> int:
        return 2 * SCALE_BINS

    def stored(self, state: State) -> State:
        if state.groups is not None:
            return state
        sums = scatter_slices(state.sums, state.labels, SCALE_BINS, -2)
        return state._replace(sums=sums, labels=np.arange(SCALE_BINS, dtype=np.int32))

    def engines_agree(self, elements: int) -> bool:
        return True

    def weight(self, state: State) -> Array:
        return sum_last(sum_last(sum_planes(state.sums)))

    def view(self, state: State) -> list[Array]:
        """The negatives and the positives, by ascending score."""
        return unstack_last(sum_planes(state.sums))


def _score(truth: Array, score: Array, parameters: Any) -> Array:
    return score


def _is_binary(truth: Array, score: Array) -> Array:
    return is_zero_or_one(truth)


def _is_binary_with_probability(truth: Array, score: Array) -> Array:
    return is_zero_or_one(truth) & (score >= 0) & (score <= 1)


@dataclass(frozen=True)
class ThresholdHistogram(Statistic):
    """For each column: negatives and positives, by how many of `edges` their score is above."""

    edges: tuple[float, ...]
    are_probabilities: bool

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain:
        rule = "The truth must be 0 or 1: round a soft one, or take its highest column."
        if not self.are_probabilities:
            return Domain(_is_binary, rule)
        return Domain(
            _is_binary_with_probability, f"{rule} Scores lie in [0, 1], or need from_logits=True."
        )

    def rules(self) -> str:
        return self.domain(InputFormat.PAIRS, is_on_host=True).rule

    def accumulate(self, block: Block) -> State:
        scores = block.engine.map_term(block, _score, (), self.domain(block.form, True), np.float64)
        xp, edges = get_namespace(scores), np.array(self.edges)
        bins = xp.searchsorted(edges if is_on_host(scores) else to_device(edges, scores), scores)
        cells, block = (len(edges) + 1, 2), block.having(pred=bins)
        return State(
            block.engine.scatter_terms(
                block, _compute_class_bin_cell, (), None, cells, True, by_column=True
            )
        )

    def weight(self, state: State) -> Array:
        return sum_last(sum_last(sum_last(sum_planes(state.sums))))

    def view(self, state: State) -> list[Array]:
        """The negatives and positives: all of them, those above each edge, and none."""
        xp, sides = get_namespace(state.sums), unstack_last(sum_planes(state.sums))
        padded = [xp.concat([side, xp.zeros_like(side[..., :1])], axis=-1) for side in sides]
        return [xp.flip(accumulate_last_axis(xp.flip(side, axis=-1)), axis=-1) for side in padded]
