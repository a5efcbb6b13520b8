"""The arguments of one update, matched in shape and ready to be cut into blocks."""

import itertools
import math
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tallymark.array_utils import Array, get_device, get_namespace
from tallymark.errors import InputError
from tallymark.inputs.columns import LazyColumn
from tallymark.inputs.containers import as_array, check_pandas_order
from tallymark.inputs.decoding import is_plain
from tallymark.inputs.groups import get_category_order
from tallymark.inputs.ordinal import as_ranks, attach_category_order
from tallymark.inputs.spec import (
    InputFormat,
    InputSpec,
    Layout,
    Shape,
    get_broadcast_shape,
    infer_layout,
)

# Sizes are fixed for a machine, so that no number of threads changes the order of additions.
_BLOCK_ELEMENTS = 1 << 20
_COPIED_BLOCK_ELEMENTS = 1 << 17
SMALL_BATCH = 1 << 17
SCORES_PER_ELEMENT = 4
_LEAN_FACTOR = 4
# One thread reads this much in the time that it takes to share the work out.
_LEAN_BYTES = 6 << 20
_CPUS = max(2, os.cpu_count() or 1)
_LEAST_BLOCKS = 2 * _CPUS
_SCORE_BLOCK_ROWS = 1 << 18
# A float32 counts exactly this far.
_DEVICE_BLOCK_ELEMENTS = 1 << 24

_NAMES = ("y_true", "y_pred", "sample_weight", "groups")
_HOST_ARRAYS = (np.ndarray, LazyColumn, type(None))


class Arrays(NamedTuple):
    truth: Array
    pred: Array
    weight: Array | None = None
    groups: Array | None = None


class BlockSlice(NamedTuple):
    slices: tuple[Any, ...]
    first_row: int
    rows: Shape


@dataclass(slots=True)
class Batch:
    """Arrays whose leading axes are `layout.rows`. Classes and columns lie on the last axis."""

    arrays: Arrays
    layout: Layout
    reading: InputSpec
    device: Array | None
    """One of the arrays that is off the host, if any is."""

    def cuts(self, is_lean: bool, reads_columns: bool) -> list[BlockSlice]:
        """Consecutive runs of rows, each small enough to bound scratch memory.

        Lean work needs next to none, and goes at the speed of memory. Its runs are longer, since
        each costs some cold Python.
        Work that `reads_columns` needs no copy of a matrix in Fortran order.
        """
        rows, width = self.layout.rows, self.layout.predictions_per_row
        has_scores = self.layout.form is InputFormat.SCORES
        if math.prod(rows) * width <= SMALL_BATCH * (SCORES_PER_ELEMENT if has_scores else 1):
            return [BlockSlice((), 0, rows)]
        limit, axis = self._rows_per_block(is_lean, reads_columns), 0
        while math.prod(rows[axis + 1 :]) > limit:
            axis += 1
        inner, length = math.prod(rows[axis + 1 :]), rows[axis]
        count = math.ceil(length / (limit // inner))
        if count > _CPUS and self.device is None:
            count += -count % _CPUS  # So that no thread is left to end the work alone.
        step = math.ceil(length / count)
        return [
            BlockSlice(
                (*outer, slice(start, min(start + step, length))),
                (position * length + start) * inner,
                (min(step, length - start), *rows[axis + 1 :]),
            )
            for position, outer in enumerate(itertools.product(*map(range, rows[:axis])))
            for start in range(0, length, step)
        ]

    def _rows_per_block(self, is_lean: bool, reads_columns: bool) -> int:
        width, has_scores = self.layout.predictions_per_row, self.layout.form is InputFormat.SCORES
        if self.device is not None:
            # Score rows are reduced where they lie, so only their number matters.
            return max(
                1,
                _DEVICE_BLOCK_ELEMENTS // (1 if has_scores and not self.layout.one_hot else width),
            )
        by_column = reads_columns and self.layout.form is InputFormat.COLUMNS

        def is_read_in_place(array: Array) -> bool:
            if not is_plain(array):
                return False
            return (
                has_scores or array.flags.c_contiguous or (by_column and array.flags.f_contiguous)
            )

        in_place = all(array is None or is_read_in_place(array) for array in self.arrays)
        elements = _BLOCK_ELEMENTS if in_place else _COPIED_BLOCK_ELEMENTS
        if has_scores:
            elements = min(_SCORE_BLOCK_ROWS * width, SCORES_PER_ELEMENT * elements)
        rows, least = math.prod(self.layout.rows), SMALL_BATCH // width
        if is_lean and in_place and self.arrays.pred.flags.c_contiguous:
            size = sum(array.nbytes for array in self.arrays if array is not None)
            elements, least = elements * _LEAN_FACTOR, max(least, rows * _LEAN_BYTES // size)
        return max(1, min(elements // width, max(math.ceil(rows / _LEAST_BLOCKS), least)))

    def in_memory_order(self) -> Batch:
        """The same pairs with their axes permuted, if that spares a copy (Fortran order)."""
        truth = self.arrays.truth
        if len(self.layout.rows) == 1 or self.layout.form is not InputFormat.PAIRS:
            return self
        if self.device is not None or truth.flags.c_contiguous:
            return self
        order = sorted(range(truth.ndim), key=lambda axis: -abs(truth.strides[axis]))
        arrays = Arrays(*(None if a is None else a.transpose(order) for a in self.arrays))
        return replace(self, arrays=arrays, layout=self.layout._replace(rows=arrays.truth.shape))


def gather(y_true: Any, y_pred: Any, sample_weight: Any = None, groups: Any = None) -> Arrays:
    """The arguments as arrays, converted once for every statistic that will read them."""
    if hasattr(y_true, "iloc") or hasattr(y_pred, "iloc") or hasattr(groups, "iloc"):
        check_pandas_order(_NAMES, (y_true, y_pred, sample_weight, groups))
    truth, pred = as_array(y_true), as_array(y_pred)
    if type(truth) is LazyColumn or type(pred) is LazyColumn:
        truth, pred = attach_category_order(
            truth, pred, get_category_order(y_true) or get_category_order(y_pred)
        )
    arrays = (
        truth,
        pred,
        None if sample_weight is None else as_array(sample_weight),
        None if groups is None else as_array(groups),
    )
    return tuple.__new__(Arrays, arrays)


def match(arrays: Arrays, reading: InputSpec) -> Batch | None:
    """The batch that `reading` makes of `arrays`, or None if they are empty."""
    truth, pred, weight, groups = arrays
    if 0 in truth.shape and 0 in pred.shape:
        return None
    layout = infer_layout(tuple(truth.shape), tuple(pred.shape), reading)
    if layout.form is InputFormat.SCORES:
        pred = _move_classes_last(pred, layout)
        truth = (
            _move_classes_last(truth, layout)
            if layout.one_hot
            else _reshape_array(truth, layout.rows)
        )
    elif layout.class_axis >= 0:
        if weight is not None and weight.shape == truth.shape:
            weight = _move_classes_last(weight, layout)
        truth, pred = _move_classes_last(truth, layout), _move_classes_last(pred, layout)
    else:
        if reading.is_ordinal:
            truth, pred = as_ranks(truth, pred, reading)
        truth, pred = _reshape_array(truth, layout.elements), _reshape_array(pred, layout.elements)
    if weight is not None:
        if reading.wider:  # A row that is scored whole has one weight.
            get_broadcast_shape(tuple(weight.shape), layout.rows, "sample_weight")
        weight = _broadcast_over_rows(weight, layout.elements, "sample_weight")
    if reading.grouped and (groups is None or not groups.shape):
        raise InputError("A grouped metric needs groups=, with a group for each row.")
    groups = _broadcast_over_rows(groups, layout.rows, "groups") if reading.grouped else None
    if len(layout.rows) > 1:
        truth, pred = _load_column(truth), _load_column(pred)
    matched = Arrays(truth, pred, weight, groups)
    return Batch(matched, layout, reading, _find_device_array(matched))


def _find_device_array(arrays: Arrays) -> Array | None:
    found = [array for array in arrays if not isinstance(array, _HOST_ARRAYS)]
    for array in found[1:]:
        if get_namespace(array) is not get_namespace(found[0]) or get_device(array) != get_device(
            found[0]
        ):
            raise InputError(
                f"The arrays are on different devices, {found[0].device} and {array.device}: "
                "move them to one."
            )
    return found[0] if found else None


def _load_column(array: Array) -> Array:
    return array.whole() if isinstance(array, LazyColumn) else array


def _reshape_array(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    array = _load_column(array)
    return get_namespace(array).reshape(array, shape)


def _move_classes_last(array: Array, layout: Layout) -> Array:
    if layout.class_axis != len(array.shape) - 1:
        array = _load_column(array)
        array = get_namespace(array).moveaxis(array, layout.class_axis, -1)
    return _reshape_array(array, (*layout.rows, layout.width))


def _broadcast_over_rows(array: Array, target: Shape, name: str) -> Array:
    if array.shape == target:
        return _load_column(array) if len(target) > 1 else array
    array = _reshape_array(array, get_broadcast_shape(tuple(array.shape), target, name))
    if isinstance(array, np.ma.MaskedArray):
        mask = np.broadcast_to(np.ma.getmaskarray(array), target)
        return np.ma.MaskedArray(np.broadcast_to(array.data, target), mask)
    return get_namespace(array).broadcast_to(array, target)
