"""A metric's whole state as one vector, since each Keras variable costs time in every step.

Keras adds a variable up over the ranks. Sums are right under that. A state with any other field
gives each rank a slot of its own, with zeros in the rest, so that adding gathers the slots.
"""

import itertools
import sys
from functools import reduce
from typing import Any

import numpy as np

from tallymark.array_utils import Array, cast, get_namespace, to_device
from tallymark.inputs.batch import Arrays
from tallymark.inputs.spec import Shape
from tallymark.metrics.base import Metric
from tallymark.runtime import fixed_shape
from tallymark.runtime.dispatch import States
from tallymark.runtime.merge_stack import normalize_state
from tallymark.statistics.state import from_fixed, list_state_arrays, replace_state_arrays


def _place_in_group() -> tuple[int, int]:
    """This rank, and how many there are."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or not (dist.is_available() and dist.is_initialized()):
        return 0, 1
    return dist.get_rank(), dist.get_world_size()


class Packing:
    """The layout of the vector: the `FIELDS` of each statistic."""

    def __init__(self, metric: Metric, *shapes: Shape) -> None:
        self._metric, self._router = metric, fixed_shape.FixedShapeDispatcher(metric.statistics)
        self.blanks = [
            fixed_shape.create_empty_state(statistic, *shapes) for statistic in metric.statistics
        ]
        arrays = list_state_arrays(self.blanks)
        ends = list(itertools.accumulate(array.size for array in arrays))
        self._parts = [
            (slice(end - a.size, end), a.shape) for a, end in zip(arrays, ends, strict=True)
        ]
        self._blank = _join(self.blanks)
        self._latest: tuple[bytes, States] = b"", []
        self._rank, self._ranks, self.initial = 0, 1, self._blank
        self.take_place_in_group()

    def take_place_in_group(self) -> bool:
        """Whether that changed the layout."""
        only_adds = all(state.anchors is None and state.negative is None for state in self.blanks)
        if only_adds or (place := _place_in_group()) == (self._rank, self._ranks):
            return False
        self._rank, self._ranks = place
        self.initial = self._in_own_slot(self._blank)
        return True

    def _slots(self, vector: Array) -> list[Array]:
        size = len(self._blank)
        return (
            [vector]
            if self._ranks == 1
            else [vector[k * size : (k + 1) * size] for k in range(self._ranks)]
        )

    def _in_own_slot(self, slot: Array) -> Array:
        if self._ranks == 1:
            return slot
        xp = get_namespace(slot)
        return xp.concat(
            [slot if k == self._rank else xp.zeros_like(slot) for k in range(self._ranks)]
        )

    def _unpacked(self, slot: Array) -> list[Any]:
        xp = get_namespace(slot)
        return replace_state_arrays(
            self.blanks, [xp.reshape(slot[span], shape) for span, shape in self._parts]
        )

    def _merged(self, first: States, second: States) -> States:
        return [
            statistic.merge(old, new) if old and new else old or new
            for statistic, old, new in zip(self._metric.statistics, first, second, strict=True)
        ]

    def states(self, vector: Array) -> list[Any]:
        """Those of a vector on a device."""
        xp, slots = get_namespace(vector), self._slots(vector)
        if len(slots) > 1:
            blank = to_device(self._blank, vector)
            slots = [xp.where(xp.any(slot != 0), slot, blank) for slot in slots]
        return reduce(self._merged, map(self._unpacked, slots))

    def updated_on_device(self, vector: Array, batch: Arrays) -> Array:
        own = self._unpacked(self._slots(vector)[self._rank])
        merged = self._merged(own, self._router.measure(batch))
        return self._in_own_slot(cast(_join(merged), vector.dtype))

    def updated_on_host(self, vector: Array, batch: Arrays) -> Array:
        metric, own = self._metric, self._slots(vector)[self._rank]
        states, widened = self._merged(self._of_slot(own), metric.measure(*batch)), []
        for statistic, new, blank in zip(metric.statistics, states, self.blanks, strict=True):
            state = blank if new is None else fixed_shape.widen(statistic, new, blank)
            statistic.check_agreement(blank, state)
            widened.append(statistic.in_single(state) if vector.itemsize == 4 else state)
        slot = _join(widened).astype(vector.dtype, copy=False)
        self._latest = slot.tobytes(), states
        return self._in_own_slot(slot)

    def host_states(self, vector: Array) -> States:
        """Those of a NumPy vector, as an ordinary metric holds them."""
        return reduce(self._merged, map(self._of_slot, self._slots(vector)))

    def _of_slot(self, slot: Array) -> States:
        contents, latest = self._latest
        if contents == slot.tobytes():  # An eager loop need not unpack what it just packed.
            return latest
        if not (slot.any() and (slot != self._blank).any()):
            return [None] * len(self.blanks)
        pairs = zip(self._metric.statistics, self._unpacked(slot), strict=True)
        return [
            normalize_state(s, from_fixed(state, s.reading))._replace(weighted=True)
            for s, state in pairs
        ]


def _join(states: list[Any]) -> Array:
    arrays = list_state_arrays(states)
    xp = get_namespace(arrays[0])
    if xp is np:
        return np.concatenate(arrays, axis=None)
    return xp.concat([xp.reshape(array, (-1,)) for array in arrays])
