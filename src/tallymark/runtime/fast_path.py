"""Reading small batches of one kind, with all that their types and shapes decide worked out once.

Matching shapes, cutting and decoding take longer than the sums of a small batch. A reader skips
them, for plain numbers. It states no rule: what it cannot take goes the full way, to be refused.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tallymark.array_utils import Array, get_namespace, is_torch
from tallymark.engines.numba import engine as numba_engine
from tallymark.inputs.batch import SCORES_PER_ELEMENT, SMALL_BATCH, Arrays, Batch, gather, match
from tallymark.inputs.block import Block, cast_exactly
from tallymark.inputs.containers import as_array
from tallymark.inputs.decoding import is_plain
from tallymark.inputs.spec import InputFormat, Layout
from tallymark.inputs.validation import ValidationRequired
from tallymark.runtime.executor import accumulate_block, encode_block_groups
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State

type Given = tuple[Any, Any, Any, Any]
"""The truth, predictions, weights and groups, as the caller passed them."""

_CHEAP_COPY = 8192


class BatchSignature(NamedTuple):
    """What batches must share to be laid end to end, whatever their numbers of rows."""

    types: tuple[type, ...]
    dtypes: tuple[Any, ...]
    device: Any
    """None on the host."""
    layouts: tuple[Layout, ...]
    """For each statistic, without its rows."""
    shared_by: tuple[int, int]
    """How many truths share each weight, and each group."""
    is_nested: bool


def get_batch_signature(statistics: tuple[Statistic, ...], given: Given) -> BatchSignature | None:
    """None unless they are plain arrays or tensors in one place, and no label needs a code."""
    if not all(x is None or type(x) is np.ndarray or is_torch(x) for x in given):
        return None
    if any(statistic.reads_batches for statistic in statistics):
        return None
    arrays, layouts, nestings = gather(*given), [], []
    is_on_host = type(arrays.truth) is np.ndarray
    if is_on_host and not _are_few_and_plain(given, arrays):
        return None
    if not is_on_host and any(type(array) is np.ndarray for array in arrays):
        return None
    for reading in (statistic.reading for statistic in statistics):
        batch = match(arrays, reading)
        if batch is None or batch.layout.one_hot or isinstance(reading.ignore_index, str):
            return None
        if batch.layout.form is not InputFormat.SCORES:
            if batch.layout.class_axis >= 0:
                return None
        elif (reading.renames_columns and is_on_host) or not arrays.truth.shape:
            return None
        layouts.append(batch.layout._replace(rows=(-1,)))
        nestings.append(batch.layout.is_nested)
    if len({layout.class_axis for layout in layouts}) > 1:
        return None
    truths = math.prod(arrays.truth.shape)
    weights, groups = (0 if a is None else truths // math.prod(a.shape) for a in arrays[2:])
    return BatchSignature(
        tuple(map(type, given)),
        tuple(None if array is None else array.dtype for array in arrays),
        None if is_on_host else arrays.truth.device,
        tuple(layouts),
        (weights, groups),
        any(nestings),
    )


def _are_few_and_plain(given: Given, arrays: Arrays) -> bool:
    truth, pred, weight, groups = arrays
    for original, array in zip(given, arrays, strict=True):
        is_as_given = array is None or (
            is_plain(array) and str(original.dtype).endswith(array.dtype.name)
        )
        if not is_as_given:
            return False
    return (
        pred.size <= SMALL_BATCH * (SCORES_PER_ELEMENT if pred.size > truth.size else 1)
        and (weight is None or weight.dtype.char in "fd")
        and (groups is None or groups.dtype.char in "bhilq")
    )


@dataclass(slots=True, eq=False)
class FastPath:
    statistics: tuple[Statistic, ...]
    kind: BatchSignature
    class_axis: int
    """-1 without score rows."""
    keeps_winners: bool
    """Whether no statistic needs more of a score row than its winner."""
    rows_sum_to_one: bool
    held_width: int
    """How many predictions a backlog holds for each truth."""
    ignores: list[Any]
    """On the host, each statistic's `ignore_index` in the type of the truth."""

    @classmethod
    def prepare(cls, statistics: tuple[Statistic, ...], kind: BatchSignature) -> FastPath:
        axis, ignored = kind.layouts[0].class_axis, [s.reading.ignore_index for s in statistics]
        if kind.device is None:
            ignored = [None if x is None else cast_exactly(x, kind.dtypes[0]) for x in ignored]
        keeps_winners = axis >= 0 and all(statistic.reads_winners for statistic in statistics)
        domains = (
            [s.domain(InputFormat.SCORES, is_on_host=True) for s in statistics] if axis >= 0 else []
        )
        sums_to_one = any(domain and domain.sums_to_one for domain in domains)
        held_width = 1 if keeps_winners or axis < 0 else kind.layouts[0].width
        return cls(statistics, kind, axis, keeps_winners, sums_to_one, held_width, ignored)

    def scores(self, pred: Any) -> Array:
        """Score rows as an array, with the classes last."""
        pred = as_array(pred)
        is_last = self.class_axis == pred.ndim - 1
        return pred if is_last else get_namespace(pred).moveaxis(pred, self.class_axis, -1)

    def measure(self, given: Given) -> list[State | None] | None:
        """The states of a host batch as one block, or None if it has to be looked at closely."""
        truth, pred, weight, groups = given
        truth, pred = as_array(truth), as_array(pred) if self.class_axis < 0 else self.scores(pred)
        if self.class_axis < 0:
            is_packed = pred.ndim == 1 or (truth.flags.c_contiguous and pred.flags.c_contiguous)
            if not is_packed and pred.size > _CHEAP_COPY:
                return None
            pred = pred.ravel()
        flat = truth.ravel(), pred, _flatten_array(weight), _flatten_array(groups)
        states: list[State | None] = []
        for statistic, layout, ignore in zip(self.statistics, self.kind.layouts, self.ignores):  # noqa: B905
            truth, pred, weight, groups = self._shaped(flat, layout)
            form, reading = layout.form, statistic.reading
            block = Block(
                truth, pred, weight, form, reading, numba_engine, len(truth), None, ignore
            )
            block.classes = layout.width
            if groups is not None and statistic.reading.grouped:
                block.groups = groups
                encode_block_groups(block)
            try:
                state = accumulate_block(statistic, block, None)
            except ValidationRequired:
                return None
            states.append(state._replace(is_nested=True) if self.kind.is_nested else state)
        return states

    def batches(self, held: Arrays) -> list[Batch]:
        """What each statistic reads in many batches, whose values lie end to end in vectors."""
        found = []
        for statistic, layout in zip(self.statistics, self.kind.layouts, strict=True):
            truth, pred, weight, groups = self._shaped(held, layout)
            form = InputFormat.WINNERS if self.keeps_winners else layout.form
            pred = pred.reshape(-1, layout.width) if form is InputFormat.SCORES else pred
            arrays = Arrays(truth, pred, weight, groups if statistic.reading.grouped else None)
            device = None if self.kind.device is None else truth
            whole = Layout(form, (len(truth),), layout.width)
            found.append(Batch(arrays, whole, statistic.reading, device))
        return found

    def _shaped(self, flat: Given, layout: Layout) -> Given:
        """With a weight for each truth, a group for each row, and any columns on a second axis."""
        truth, pred, weight, groups = flat
        width = layout.width if layout.form is InputFormat.COLUMNS else 1
        if weight is not None:
            weight = _replicate_vector(weight, self.kind.shared_by[0])
        if groups is not None:
            groups = _replicate_vector(groups, self.kind.shared_by[1] // width)
        if width == 1:
            return truth, pred, weight, groups
        weight = None if weight is None else weight.reshape(-1, width)
        return truth.reshape(-1, width), pred.reshape(-1, width), weight, groups


def _flatten_array(array: Any) -> Array:
    return None if array is None else as_array(array).ravel()


def _replicate_vector(vector: Array, times: int) -> Array:
    return vector if times <= 1 else get_namespace(vector).repeat(vector, times)
