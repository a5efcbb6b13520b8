"""The rows of many groups side by side in one vector, so that no step takes a call for each group.

A value "for each group" is a vector, or without groups one number.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, is_on_host, scatter_add
from tallymark.engines.numba import engine as numba_engine
from tallymark.threads import run_in_parallel


class Groups(NamedTuple):
    """The number of each row's group, and how many groups there are."""

    codes: Array
    total: int

    def at(self, rows: Array) -> Groups:
        return Groups(self.codes[rows], self.total)


class Segments:
    """Where each group's run of rows lies. A run may be empty."""

    def __init__(self, sizes: Array, order: Array = None) -> None:
        """`order` lists the groups as their runs lie. By default, that is their own order."""
        self.sizes, self._order = sizes, np.arange(len(sizes)) if order is None else order
        self._sizes_in_order = sizes[self._order]
        self.stops = np.empty_like(sizes)
        self.stops[self._order] = self._sizes_in_order.cumsum()
        self.starts = self.stops - sizes

    def resized(self, sizes: Array) -> Segments:
        return Segments(sizes, self._order)

    def kept(self, mask: Array) -> Segments:
        """The runs of the rows that `mask` marks."""
        return self.resized(self.reduce(np.add, mask, 0, np.int64))

    def reduce(self, operation: Any, values: Array, if_empty: float, dtype: Any = float) -> Array:
        results = np.full(len(self.sizes), if_empty, dtype)
        if len(values):
            results[self._filled] = operation.reduceat(
                values, self.starts[self._filled], dtype=dtype
            )
        return results

    @cached_property
    def _filled(self) -> Array:
        return self._order[self._sizes_in_order > 0]

    def sum(self, values: Array) -> Array:
        return self.reduce(np.add, values, 0)

    def dot(self, first: Array, second: Array) -> Array:
        return self.sum(first * second)

    def spread(self, per_group: Array) -> Array:
        """Its group's value, for each row."""
        return per_group[self._order].repeat(self._sizes_in_order)

    def at(self, values: Array, offsets: Array) -> Array:
        """For each group, the value so far into its run, or NaN if the run has none there."""
        is_inside = (offsets >= 0) & (offsets < self.sizes)
        found = values.take(self.starts + offsets, mode="clip") if len(values) else np.nan
        return np.where(is_inside, found, np.float64(np.nan))

    def extended(self, values: Array, last: Array) -> Array:
        """The values as floats, with one more at the end of each run."""
        lasts = np.broadcast_to(last, self.sizes.shape)[self._order]
        return np.insert(values.astype(float, copy=False), self.stops[self._order], lasts)

    def appended(self, values: Array, last: Array) -> Any:
        return self.resized(self.sizes + 1).apart(self.extended(values, last))

    def apart(self, values: Array) -> Any:
        return RaggedSegments(values, self)

    def matrices(self, values: Array) -> Iterator[tuple[int, Array]]:
        """Neighbouring runs of one size as the rows of a view, and where the first starts."""
        sizes = self._sizes_in_order
        firsts = np.flatnonzero(np.diff(sizes, prepend=-1))
        starts = self.starts[self._order[firsts]].tolist()
        for start, stop, size in zip(
            starts, [*starts[1:], len(values)], sizes[firsts].tolist(), strict=True
        ):
            if size > 1:
                yield start, values[start:stop].reshape(-1, size)


class _SingleSegment(Segments):
    """All the rows as one run."""

    def __init__(self, size: int) -> None:
        self.sizes, self.starts, self.stops = size, 0, size

    def kept(self, mask: Array) -> Segments:
        return _SingleSegment(int(np.count_nonzero(mask)))

    def reduce(self, operation: Any, values: Array, if_empty: float, dtype: Any = float) -> Array:
        return operation.reduce(values, dtype=dtype, initial=if_empty)

    def dot(self, first: Array, second: Array) -> Array:
        return first @ second

    def spread(self, per_group: Array) -> Array:
        return per_group

    def at(self, values: Array, offsets: Array) -> Array:
        if np.ndim(offsets):
            return super().at(values, offsets)
        return np.float64(values[offsets] if 0 <= offsets < len(values) else np.nan)

    def resized(self, sizes: Array) -> Segments:
        return _SingleSegment(sizes)

    def extended(self, values: Array, last: Array) -> Array:
        return np.concatenate([values, [last]], dtype=float)

    def apart(self, values: Array) -> Array:
        return values

    def matrices(self, values: Array) -> Iterator[tuple[int, Array]]:
        yield 0, values[None]


def create_equal_segments(matrix: Array) -> Segments:
    """Those of an array with a last axis and, for groups, a first one, when it is flattened."""
    return (
        _SingleSegment(len(matrix))
        if matrix.ndim == 1
        else Segments(np.full(len(matrix), matrix.shape[1]))
    )


def is_whole(runs: Segments) -> bool:
    return type(runs) is _SingleSegment


class RaggedSegments:
    """A vector for each group."""

    def __init__(self, values: Array, runs: Segments, step: int = 1) -> None:
        self.values, self.runs, self._step = values, runs, step

    def __getitem__(self, direction: slice) -> RaggedSegments:
        """`[::-1]` reverses each vector."""
        return RaggedSegments(self.values, self.runs, self._step * direction.step)

    def spoiled(self, groups: Array) -> RaggedSegments:
        """With NaN throughout the groups that are marked."""
        return RaggedSegments(
            np.where(self.runs.spread(groups), np.nan, self.values), self.runs, self._step
        )

    def vectors(self, dtype: Any) -> list[Array]:
        values, starts, stops = (
            self.values.astype(dtype or self.values.dtype, copy=False),
            self.runs.starts,
            self.runs.stops,
        )
        if self._step < 0:
            values, starts, stops = values[::-1], len(values) - stops, len(values) - starts
        return list(
            map(values.__getitem__, map(slice, starts.tolist(), stops.tolist(), strict=True))
        )


def partition_by_group(
    groups: Groups | None, arrays: Sequence[Array], by_size: bool = True
) -> tuple[Segments, list[Array]]:
    """The arrays with each group's rows together, in a stable order. An array may be None.

    Runs of one size lie together too, to be sorted as one matrix, unless `by_size` is false.
    """
    if groups is None:
        return _SingleSegment(len(arrays[0])), list(arrays)
    codes = np.ascontiguousarray(groups.codes)
    in_loops = numba_engine.should_sort_in_kernels(len(codes)) and all(
        a is None or a.ndim == 1 for a in arrays
    )
    if in_loops:
        numba_engine.run(
            "sort_kernels.group_sizes", (), codes, sizes := np.zeros(groups.total, np.int64)
        )
    else:
        sizes = np.bincount(codes, minlength=groups.total)
    runs = Segments(sizes, _sort_indices_stably(sizes) if by_size else None)
    if in_loops:
        return runs, run_in_parallel(
            len(codes), *(partial(_scatter_to_segments, codes, runs, a) for a in arrays)
        )
    order = _sort_indices_stably(runs.starts[codes])
    return runs, [None if array is None else array[order] for array in arrays]


def _sort_indices_stably(numbers: Array) -> Array:
    """The narrowest type gets a radix sort."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0))).argsort(kind="stable")


def _scatter_to_segments(codes: Array, runs: Segments, array: Array) -> Array:
    if array is None:
        return None
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    out = np.empty_like(bits)
    numba_engine.run("sort_kernels.deal", (), codes, bits, runs.starts.copy(), out)
    return out.view(array.dtype)


def sum_by(groups: Groups | None, values: Array) -> Array:
    """For each group, the sum of its rows' values."""
    if not is_on_host(values if groups is None else groups.codes):
        if groups is None:
            return values.sum()
        return scatter_add([(ops.whole(groups.codes), values)], groups.total)
    return (
        values.sum(dtype=float)
        if groups is None
        else np.bincount(groups.codes, values, groups.total)
    )
