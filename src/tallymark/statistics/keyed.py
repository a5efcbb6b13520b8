"""Sums kept for each of a set of keys that grows as rows come."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from tallymark.array_utils import Array, is_on_host
from tallymark.inputs.keys import are_keys_equal, check_same_kind, merge_keys, sort_order
from tallymark.inputs.spec import Layout
from tallymark.statistics.base import Statistic, check_cells
from tallymark.statistics.state import State, add_sums, scatter_slices

_SMALL_MATRIX = 1 << 18
_ones = lru_cache(maxsize=8)(np.ones)


@dataclass(frozen=True)
class Keyed(Statistic):
    """`state.labels` names the slices of `sums` along `key_axes`."""

    key_axes: ClassVar[tuple[int, ...]] = (-2,)
    is_square: ClassVar[bool] = False

    def fixed_keys(self, layout: Layout) -> Array:
        """The keys of every state that a device makes from such batches."""
        raise NotImplementedError

    def check_size(self, keys: int, groups: tuple[int, ...], cells: int) -> None:
        what = f"A full matrix of {keys:,} classes" if self.is_square else f"{keys:,} classes"
        size = math.prod(groups) * keys ** len(self.key_axes)
        size *= 1 if self.is_square else cells
        check_cells(size, f"{what} in {groups[0]:,} groups" if groups else what)

    def most_cells(self, states: Sequence[State], labels: range | None) -> int:
        if states[0].labels is None:
            return super().most_cells(states, labels)
        keys = sum(len(state.labels) for state in states) + len(labels or ())
        return keys * int(keys if self.is_square else states[0].sums.shape[-1])

    def check_agreement(self, first: State, second: State) -> None:
        check_same_kind(first.labels, second.labels, ("An earlier label is", "a new one"))

    def combine(self, first: State, second: State) -> State:
        if first.labels is None or are_keys_equal(first.labels, second.labels):
            return super().combine(first, second)
        labels, first_at, second_at = merge_keys(first.labels, second.labels)
        self.check_size(len(labels), first.sums.shape[1:-2], first.sums.shape[-1])
        sums, others = self.placed(first.sums, first_at, len(labels)), second.sums
        if is_on_host(sums) and len(sums) >= len(others):
            # Only the second state's cells are touched: it is often much the smaller.
            sums = sums.copy() if sums is first.sums else sums
            index = self._index(second_at)
            sums[index] = add_sums(sums[index], others)
        else:
            sums = add_sums(sums, self.placed(others, second_at, len(labels)))
        return first._replace(sums=sums, labels=labels)

    def _index(self, positions: Array) -> tuple[Array, ...]:
        if self.is_square:
            return (..., positions[:, None], positions)
        return (..., positions, slice(None))

    def placed(self, sums: Array, positions: Array, length: int) -> Array:
        for axis in self.key_axes:
            sums = scatter_slices(sums, positions, length, axis)
        return sums

    def seen(self, sums: Array) -> Array:
        """The positions of the keys that some row counted for."""
        high = sums[0] if sums.ndim == 3 else np.add.reduce(sums[0], 0)
        if self.is_square and high.size > _SMALL_MATRIX:
            return (high.any(axis=1) | high.any(axis=0)).nonzero()[0]
        ones = _ones(high.shape[1])  # A product is far quicker than a sum along a short axis.
        return (high.dot(ones) + ones.dot(high) if self.is_square else high.dot(ones)).nonzero()[0]

    def only(self, sums: Array, positions: Array, labels: Array, is_sorted: bool) -> State:
        """The state with only these `positions` of `sums`, which `labels` name."""
        if not is_sorted:
            order = sort_order(labels)
            positions, labels = positions[order], labels[order]
        if len(positions) < sums.shape[-2] or not is_sorted:
            sums = sums.take(positions, -2)
            sums = sums.take(positions, -1) if self.is_square else sums
        return State(sums, 0, False, None, None, None, labels)

    def tidy(self, state: State) -> State:
        if state.labels is None:
            return state
        seen = self.seen(state.sums)
        kept = self.only(state.sums, seen, state.labels[seen], is_sorted=True)
        return state._replace(sums=kept.sums, labels=kept.labels)
