"""What a statistic remembers, and the arithmetic that all states share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import (
    Array,
    add_optimization_barrier,
    get_namespace,
    is_on_host,
    is_torch,
    to_device,
    to_host,
)
from tallymark.engines.numba import engine as numba_engine
from tallymark.engines.triton.cuda import reject_capture
from tallymark.inputs.binary_labels import check_negatives
from tallymark.inputs.spec import InputSpec


class RowChunk(NamedTuple):
    """Rows that are kept whole."""

    truth: Array
    pred: Array
    weight: Array = None
    groups: Array = None


class State(NamedTuple):
    """Never changed once made. Fields that a statistic does not use are None.

    With groups, axis 1 of `sums`, `anchors` and `faults` is theirs.
    """

    sums: Array
    """Axis 0 holds the sums and, unless they are exact, their rounding errors."""
    rows: Any = 0
    """The rows seen, whether they counted or not."""
    weighted: Any = False
    faults: Array = None
    negative: Any = None
    """The negative label of binary truth."""
    groups: Array = None
    """The sorted groups, on the host."""
    labels: Array = None
    """The sorted labels of the class axis, on the host."""
    anchors: Array = None
    """Numbers that merge by a rule other than addition."""
    chunks: tuple[RowChunk, ...] = ()
    units: State | None = None
    """On the host, a state with a group for each unit that may yet get more rows."""
    value_keys: tuple[int, ...] = ()
    """While a result is read: the formula behind each entry of `anchors`, if the device that
    retains the rows has computed them. The chunks then have no rows."""
    is_nested: bool = False
    """Whether some rows came along several axes, as the pixels of images do."""

    def map_groups(self, change: Callable[[Array], Array], groups: Array = None) -> State:
        """Apply `change` to every array that has the group axis. `groups` are the new ones."""
        sums, rows, weighted, faults, negative, own, labels, anchors = self[:8]
        faults = None if faults is None else change(faults)
        anchors = None if anchors is None else change(anchors)
        groups = own if groups is None else groups
        sums = change(sums)
        return State(sums, rows, weighted, faults, negative, groups, labels, anchors, *self[8:])


FIELDS = ("sums", "faults", "negative", "anchors")
"""The arrays of a fixed state. Its labels and groups are constants."""


def list_state_arrays(states: list[State]) -> list[Array]:
    arrays = [getattr(state, field) for state in states for field in FIELDS]
    return [array for array in arrays if array is not None]


def replace_state_arrays(states: list[State], arrays: list[Array]) -> list[State]:
    """The inverse of `list_state_arrays`."""
    remaining = iter(arrays)
    return [
        state._replace(**{f: next(remaining) for f in FIELDS if getattr(state, f) is not None})
        for state in states
    ]


def sum_planes(sums: Array) -> Array:
    if type(sums) is np.ndarray:
        return sums[0] if len(sums) == 1 else sums[0] + sums[1]
    return sums[0, ...] if sums.shape[0] == 1 else sums[0, ...] + sums[1, ...]


def add_sums(first: Array, second: Array) -> Array:
    """Add without losing what a float rounds away, so that many small updates stay right."""
    if first.shape[0] == second.shape[0] == 1:
        return first + second
    if is_on_host(first) and numba_engine.is_warm():
        return numba_engine.add_sums(first, second)
    if is_torch(first) and first.dtype.itemsize == 8:
        # Kahan's sum is precise enough in float64, and launches half as many kernels.
        added = sum_planes(second) if len(first) == 1 else sum_planes(second) + first[1]
        total = first[0] + added
        lost = (added - (total - first[0])).nan_to_num_(0.0, 0.0, 0.0)
        return get_namespace(first).stack([total, lost])
    planes = [
        part
        for sums in (add_optimization_barrier(first), add_optimization_barrier(second))
        for part in (sums[0, ...], sums[1, ...] if sums.shape[0] == 2 else 0.0)
    ]
    with np.errstate(all="ignore"):
        return get_namespace(first).stack(ops.add_pairs(*planes))


def take(array: Array, positions: Array, axis: int) -> Array:
    if is_on_host(array):
        return array.take(positions, axis)
    return get_namespace(array).take(array, to_device(positions, array), axis=axis)


def scatter_slices(array: Array, positions: Array, length: int, axis: int) -> Array:
    """`array` with its slices along `axis` moved to `positions` of `length`, and zeros between."""
    if array.shape[axis] == length:
        return array
    xp, before = get_namespace(array), (slice(None),) * (axis % array.ndim)
    if xp is np:
        shape = list(array.shape)
        shape[axis] = length
        placed = np.zeros(shape, array.dtype)
        placed[(*before, positions)] = array
        return placed
    sources = np.full(length, array.shape[axis])
    sources[positions] = np.arange(len(positions))
    padded = xp.concat([array, xp.zeros_like(array[(*before, slice(1), ...)])], axis=axis)
    return take(padded, sources, axis)


def list_device_arrays(states: list[State]) -> list[Array]:
    """Every array of these states that can lie on a device."""
    rows = [array for state in states for chunk in state.chunks for array in chunk]
    return [*list_state_arrays(states), *(array for array in rows if array is not None)]


def fetch(states: list[State], readings: list[InputSpec]) -> list[State]:
    """The states on the host, with one wait for each device."""
    by_device: dict[Any, list[Array]] = {}
    for state in states:
        if not is_on_host(state.sums):
            by_device.setdefault(get_state_location(state), []).extend(list_device_arrays([state]))
    if by_device:
        reject_capture("Reading a result")
    copies = {
        id(array): copy
        for arrays in by_device.values()
        for array, copy in zip(arrays, to_host(arrays), strict=True)
    }
    return [
        state
        if is_on_host(state.sums)
        else from_fixed(_replace_with_copies(state, copies), reading)
        for state, reading in zip(states, readings, strict=True)
    ]


def get_state_location(state: State) -> Any:
    sums = state.sums
    return None if is_on_host(sums) else (get_namespace(sums), str(getattr(sums, "device", None)))


def _replace_with_copies(state: State, copies: dict[int, Array]) -> State:
    return state._replace(
        sums=copies[id(state.sums)],
        faults=copies.get(id(state.faults)),
        negative=copies.get(id(state.negative)),
        anchors=copies.get(id(state.anchors)),
        chunks=tuple(RowChunk(*(copies.get(id(array)) for array in c)) for c in state.chunks),
    )


def from_fixed(state: State, reading: InputSpec) -> State:
    """The host's form of a state that has a device's fields in NumPy arrays."""
    negative, bounds = None, state.negative
    if bounds is not None and bounds[0] <= bounds[1]:
        labels = [int(x) if x.is_integer() else x for x in sorted(set(bounds.tolist()))]
        check_negatives(labels, reading)
        negative = labels[0]
    state = state.map_groups(lambda array: array.astype(np.float64))
    return state._replace(rows=int(state.rows), weighted=bool(state.weighted), negative=negative)
