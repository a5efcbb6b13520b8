"""Centred moments of the truth, the prediction and their difference."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import (
    Array,
    get_device,
    get_namespace,
    get_widest_types,
    is_on_host,
    unstack_last,
)
from tallymark.inputs.batch import Batch
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State, add_sums, sum_planes
from tallymark.statistics.sums import (
    Term,
    can_sum_columns_in_place,
    is_one_sum,
    list_totals,
    sum_term,
)

# The first pass finds the mean, the second finds it to the last bit, and the third can then
# see that a constant has no spread at all.
_PASSES = 3
# Centring afterwards is safe while it cancels no more than this share of a sum of squares.
_MOST_CANCELLED = 0.98
# Up to this many outputs or groups, plain floats are quicker than arrays.
_FEW_SLOTS = 32


class Centred(NamedTuple):
    """Sums about the means, for each output along the last axis. One output may have no axis."""

    weight: Array
    truth: Array
    pred: Array
    error: Array
    cross: Array
    mean_error: Array


@ops.fused
def _compute_deviations(truth: Array, pred: Array, anchors: Any) -> tuple[Array, ...]:
    t, p = ops.difference(truth, anchors[0]), ops.difference(pred, anchors[1])
    return t, p, ops.difference(truth, pred) - anchors[2]


@ops.fused
def _compute_shifted_terms(truth: Array, pred: Array, anchors: Any) -> tuple[Array, ...]:
    t, p, e = _compute_deviations(truth, pred, anchors)
    return t, p, e, t * t, p * p, e * e, t * p


_TERM, _MEANS_ONLY = Term(_compute_shifted_terms, size=7), Term(_compute_deviations, size=3)


class _Centring:
    """The `CentringRule` of these moments."""

    shift_count = 3

    def compute_terms(self, y_true: Array, y_pred: Array, shifts: Any) -> tuple[Array, ...]:
        return _compute_shifted_terms(y_true, y_pred, shifts)

    def compute_gains(self, sums: list[Array], offsets: list[Array]) -> list[Array]:
        return _compute_shift_corrections(sums, offsets)

    def merge_partials(self, sums: Array, shifts: Array) -> tuple[Array, Array]:
        xp, (moved, centre) = get_namespace(sums), _move_to_common_centre(sum_planes(sums), shifts)
        total = xp.sum(moved, axis=0)
        return xp.stack([total, xp.zeros_like(total)]), centre[:, 0, ...]


_CENTRING = _Centring()


@dataclass(frozen=True)
class Moments(Statistic):
    """Sums of deviations from anchors, and of their products. An anchor is a float near the mean.

    Merging moves both states to common anchors, which is Chan's update with the rounding error of
    the means carried along.
    """

    def accumulate(self, block: Block) -> State:
        if centred := block.engine.sum_centred_terms(block, _CENTRING):
            return State(centred[0], anchors=centred[1])
        xp, is_single = (
            get_namespace(block.truth),
            block.form is InputFormat.PAIRS and block.groups is None,
        )
        anchors = self._first_anchors(block, is_single)
        for remaining in reversed(range(_PASSES)):
            if is_single and xp is np:
                parameters = tuple(anchors.ravel().tolist())
            else:
                vectors = anchors[:, 0] if is_single else xp.reshape(anchors, (3, -1))
                parameters = vectors[0, ...], vectors[1, ...], vectors[2, ...]
            # A device cannot stop early, so it needs the products in its last pass alone.
            term = _MEANS_ONLY if remaining and xp is not np else _TERM
            sums = sum_term(block, term, parameters, by_column=True)
            if not remaining or (xp is np and _are_near(sums[0])):
                break
            with np.errstate(all="ignore"):
                totals = sum_planes(sums)
                anchors = _replace_nonfinite(
                    anchors + _stack_first_moments(totals) / totals[..., -1]
                )
        return State(sums, anchors=anchors)

    def is_lean(self, batch: Batch) -> bool:
        return is_one_sum(batch)

    def reads_columns(self, batch: Batch) -> bool:
        return can_sum_columns_in_place(batch)

    @staticmethod
    def _first_anchors(block: Block, is_single: bool) -> Array:
        truth = block.truth
        if is_single and is_on_host(truth) and block.weight is None and len(truth):
            first, second = float(truth[0]), float(block.pred[0])
            if abs(first - second) < np.inf:
                return np.array([[first], [second], [first - second]])
        shape = (3, *block.group_shape, truth.shape[1] if truth.ndim == 2 else 1)
        return get_namespace(truth).zeros(
            shape, dtype=get_widest_types(truth)[0], device=get_device(truth)
        )

    def combine(self, first: State, second: State) -> State:
        if type(first.sums) is np.ndarray and first.sums.size == 16:
            # One output, in plain floats: the first state's anchors usually serve for both.
            shifts = (second.anchors - first.anchors).ravel().tolist()
            own = second.sums[0].ravel().tolist()
            moved = second.sums.copy()
            moved[0].flat = [
                a + b for a, b in zip(own, _compute_shift_corrections(own, shifts), strict=True)
            ]
            sums = add_sums(first.sums, moved)
            if own[7] and _are_near(sums[0]):
                return first._replace(sums=sums)
        return self._recentred(first, second)

    @np.errstate(all="ignore")
    def _recentred(self, first: State, second: State) -> State:
        xp, states = get_namespace(first.sums), (first, second)
        sums = [sum_planes(state.sums) for state in states]
        weights = [values[..., 7] for values in sums]
        base = xp.where(weights[0] >= weights[1], first.anchors, second.anchors)
        pull = [
            _stack_first_moments(values) + values[..., 7] * (state.anchors - base)
            for state, values in zip(states, sums, strict=True)
        ]
        anchors = base + _replace_nonfinite((pull[0] + pull[1]) / (weights[0] + weights[1]))
        moves = [_move(v, state.anchors - anchors) for state, v in zip(states, sums, strict=True)]
        merged = add_sums(add_sums(first.sums, second.sums), (moves[0] + moves[1])[None, ...])
        return first._replace(sums=merged, anchors=anchors)

    @np.errstate(all="ignore")
    def resampled(self, state: State, weights: Array) -> State:
        sums, centre = _move_to_common_centre(sum_planes(state.sums), state.anchors)
        moved = state._replace(sums=sums[None])
        return super().resampled(moved, weights)._replace(anchors=centre.repeat(len(weights), 1))

    @np.errstate(all="ignore")
    def in_single(self, state: State) -> State:
        anchors, sums = state.anchors.astype(np.float32).astype(float), sum_planes(state.sums)
        moved = sums + _move(sums, state.anchors - anchors)
        return super().in_single(state._replace(sums=moved[None], anchors=anchors))

    def view(self, state: State) -> Centred:
        t, p, e, tt, pp, ee, tp, weight = list_totals(state)
        mean_t, mean_e = t / weight, e / weight
        centred = tt - t * mean_t, pp - p * p / weight, ee - e * mean_e, tp - p * mean_t
        anchor = state.anchors[2, ...] if weight.ndim else state.anchors[2, 0]
        return Centred(weight, *centred, anchor + mean_e)


def _move_to_common_centre(sums: Array, anchors: Array) -> tuple[Array, Array]:
    """The sums of the parts along axis 0, each about the mean of all, and that mean."""
    xp, weights = get_namespace(sums), sums[..., 7]
    shares = _replace_nonfinite(weights / xp.sum(weights, axis=0))
    base = xp.take_along_axis(anchors, xp.argmax(shares, axis=0)[None, None, ...], axis=1)
    means = _replace_nonfinite(_stack_first_moments(sums) / weights) + (anchors - base)
    centre = base + xp.sum(means * shares, axis=1, keepdims=True)
    return sums + _move(sums, anchors - centre), centre


def _are_near(sums: Array) -> bool:
    slots = sums.reshape(-1, 8)
    if len(slots) <= _FEW_SLOTS:
        return all(map(_is_near, slots.tolist()))
    with np.errstate(all="ignore"):
        return bool(_is_near(slots.T).all())


def _is_near(sums: Array) -> Array:
    t, p, e, tt, pp, ee, _, weight = sums
    limit = _MOST_CANCELLED * weight
    return (t * t <= limit * tt) & (p * p <= limit * pp) & (e * e <= limit * ee)


def _stack_first_moments(sums: Array) -> Array:
    return get_namespace(sums).stack([sums[..., k] for k in range(3)])


def _replace_nonfinite(values: Array) -> Array:
    xp = get_namespace(values)
    return xp.where(xp.isfinite(values), values, 0.0)


def _compute_shift_corrections(sums: list[Array], shift: list[Array]) -> list[Array]:
    """What each sum gains when every deviation grows by its shift."""
    firsts = [sums[7] * each for each in shift]
    squares = [shift[k] * (2 * sums[k] + firsts[k]) for k in range(3)]
    cross = shift[0] * sums[1] + shift[1] * (sums[0] + firsts[0])
    return [*firsts, *squares, cross, 0 * sums[7]]


def _move(sums: Array, shifts: Array) -> Array:
    xp = get_namespace(sums)
    shift = [xp.where(sums[..., 7] > 0, shifts[k, ...], 0.0) for k in range(3)]
    return xp.stack(_compute_shift_corrections(unstack_last(sums), shift), axis=-1)
