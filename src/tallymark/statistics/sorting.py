"""Sorting and ranking on the host, of all the rows or within each group."""

import math
import sys
from functools import partial

import numpy as np

from tallymark.array_utils import Array, get_namespace, is_on_host
from tallymark.engines.numba import engine as numba_engine
from tallymark.statistics.segments import Groups, Segments, is_whole, partition_by_group
from tallymark.threads import run_in_parallel

_LARGE = 1 << 15
_FEW_RUNS = 64
_MERGES = 4


def partition(marks: Array, values: Array) -> tuple[Array, Array]:
    """New arrays of the unmarked and the marked values. The second is in reverse order."""
    if not numba_engine.should_sort_in_kernels(len(values)):
        return values[~marks], values[marks][::-1].copy()
    parted = np.empty(len(values), values.dtype)
    arguments = np.ascontiguousarray(marks), np.ascontiguousarray(values), parted
    front = numba_engine.run("sort_kernels.partition", (), *arguments)
    return parted[:front], parted[front:]


def count_below(values: Array, queries: Array, inclusive: bool) -> Array:
    """`values.searchsorted(queries)` for sorted queries, in linear time."""
    if not numba_engine.should_sort_in_kernels(len(queries)) or len(values) > 64 * len(queries):
        return values.searchsorted(queries, "right" if inclusive else "left")
    cuts = np.arange(_MERGES + 1) * len(queries) // _MERGES
    starts = values.searchsorted(queries[cuts[:-1]])
    stops = values.searchsorted(queries[cuts[1:] - 1], "right")
    return _count_by_merge(values, queries, inclusive, [starts, stops, cuts[:-1], cuts[1:]])


def _count_by_merge(values: Array, queries: Array, inclusive: bool, bounds: list[Array]) -> Array:
    counts = np.empty(len(queries), np.int32 if len(values) < 2**31 else np.int64)
    numba_engine.run(
        "sort_kernels.count_below",
        (inclusive,),
        values,
        queries,
        np.stack(bounds, 1).ravel(),
        counts,
    )
    return counts


def argsort(values: Array) -> Array:
    if values.dtype != np.float32 or not _LARGE <= len(values) < 2**32:
        return values.argsort()
    # Sorting a float's bits with its position beside them is several times quicker.
    packed = np.empty(len(values), "<i8")
    halves, bits = packed.view("<i4").reshape(-1, 2), values.view(np.int32)
    halves[:, 0] = np.arange(len(values), dtype=np.uint32).view(np.int32)
    halves[:, 1] = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def _sort_within_segments(values: Array, runs: Segments) -> Array:
    if is_whole(runs):
        return argsort(np.ascontiguousarray(values))
    order = np.arange(len(values))
    for start, matrix in runs.matrices(values):
        own = order[start : start + matrix.size].reshape(matrix.shape)
        np.add(matrix.argsort(), own[:, :1].copy(), out=own)
    return order


def split_weights(weights: Array, total: Array) -> tuple[Array, Array]:
    """Coarse parts, which add up exactly as far as `total`, and what they leave."""
    xp = get_namespace(total)
    scale = 2.0 ** xp.ceil(xp.log2(total + sys.float_info.min))
    coarse = (weights + scale) - scale
    return coarse, weights - coarse


def sum_exactly(weights: Array) -> float:
    pieces = (
        weights[at : at + _LARGE].astype(float, copy=False) for at in range(0, len(weights), _LARGE)
    )
    return math.fsum(part.sum() for piece in pieces for part in split_weights(piece, piece.sum()))


def _accumulate(matrix: Array) -> None:
    """Replace each row by its cumulative sums, without the drift of `cumsum`."""
    coarse, rest = split_weights(matrix, matrix.sum(axis=1, keepdims=True))
    np.add(coarse.cumsum(axis=1, out=coarse), rest.cumsum(axis=1, out=rest), out=matrix)


class Sorted:
    """Weighted values, ascending within the run of each group."""

    def __init__(self, values: Array, weights: Array, runs: Segments) -> None:
        self.values, self.weights, self.runs = values, weights, runs
        self.total: Array = runs.sizes * np.float64(1) if weights is None else runs.sum(weights)

    @property
    def parallel_size(self) -> int:
        """The amount of work, for `threads.run_in_parallel`."""
        return len(self.values)

    @classmethod
    def of(cls, values: Array, weights: Array, groups: Groups | None) -> Sorted:
        """Takes `values` over, and may sort it in place."""
        runs, (values, weights) = partition_by_group(groups, (values, weights))
        if weights is not None:
            return cls.with_order(values, weights, runs)[0]
        matrices = [matrix for _, matrix in runs.matrices(values)]
        run_in_parallel(
            len(values) if len(matrices) > 1 else 0,
            *(partial(_sort_matrices, matrices[k::2]) for k in range(2)),
        )
        return cls(values, None, runs)

    @classmethod
    def with_order(cls, values: Array, weights: Array, runs: Segments) -> tuple[Sorted, Array]:
        """Values that lie in runs already, and the place from which each came."""
        order = _sort_within_segments(values, runs)
        weights = None if weights is None else weights[order].astype(float, copy=False)
        return cls(values[order], weights, runs), order

    def distinct(self) -> Sorted:
        """Each group's values without repeats or weights."""
        values, is_new = self.values, np.empty(len(self.values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=is_new[1:-1])
        is_new[self.runs.starts] = True
        is_new = is_new[:-1]
        return Sorted(values if is_new.all() else values[is_new], None, self.runs.kept(is_new))

    def running_sums(self, from_top: bool = False) -> Array:
        """For each value, its weight and that of those before it in its run, or after it."""
        sums = self.weights.copy()
        for _, matrix in self.runs.matrices(sums):
            _accumulate(matrix[:, ::-1] if from_top else matrix)
        return sums

    def _places(self, queries: Sorted, inclusive: bool) -> Array:
        """Where each query would lie among the values of its group."""
        if is_whole(self.runs):
            return count_below(self.values, queries.values, inclusive)
        bounds = [self.runs.starts, self.runs.stops, queries.runs.starts, queries.runs.stops]
        if len(bounds[0]) > _FEW_RUNS or numba_engine.should_sort_in_kernels(len(queries.values)):
            return _count_by_merge(self.values, queries.values, inclusive, bounds)
        places = np.empty(len(queries.values), np.int64)
        for start, stop, first, last in zip(*bounds, strict=True):
            own = self.values[start:stop], queries.values[first:last]
            places[first:last] = start + count_below(*own, inclusive)
        return places

    def below(self, queries: Sorted, inclusive: bool) -> Array:
        """For each query, the weight of its group's values below it."""
        places, starts = self._places(queries, inclusive), queries.runs.spread(self.runs.starts)
        if self.weights is None:
            return places if is_whole(self.runs) else places - starts
        return np.append(0.0, self.running_sums()).take(places) * (places > starts)

    def above(self, queries: Sorted, inclusive: bool) -> Array:
        places, stops = self._places(queries, not inclusive), queries.runs.spread(self.runs.stops)
        if self.weights is None:
            return stops - places
        return np.append(self.running_sums(from_top=True), 0.0).take(places) * (places < stops)

    def quantiles(self, shares: list[float]) -> list[Array]:
        """For each share and group, the first value by which the weights add up to it."""
        sums, runs = self.running_sums(), self.runs
        ends = runs.spread(runs.at(sums, runs.sizes - 1))
        return [runs.at(self.values, runs.kept(sums < ends * share).sizes) for share in shares]

    def sum_of(self, terms: Array) -> Array:
        """For each group, the weighted sum of one term for each value."""
        return self.runs.sum(terms if self.weights is None else terms * self.weights)


def _sort_matrices(matrices: list[Array]) -> None:
    for matrix in matrices:
        matrix.sort()


def sort_by_class(
    is_positive: Array, scores: Array, weights: Array, groups: Groups | None
) -> list[Sorted]:
    """The negatives' and the positives' scores. Tensors give a `DeviceSorted` for each."""
    if not is_on_host(scores):
        from tallymark.statistics import device_sorting

        return device_sorting.sort_by_class(is_positive, scores, weights, groups)  # type: ignore[return-value]
    columns = [scores, weights, groups and groups.codes]
    if weights is not None and not weights.all():
        counted = weights != 0
        is_positive, columns = (
            is_positive[counted],
            [c if c is None else c[counted] for c in columns],
        )
    parts = [(None, None) if c is None else partition(is_positive, c) for c in columns]
    jobs = [
        partial(Sorted.of, values, own_weights, groups and Groups(codes, groups.total))
        for values, own_weights, codes in zip(*parts, strict=True)
    ]
    return run_in_parallel(len(scores), *jobs)


def sort_against_all(
    is_member: Array, scores: Array, weights: Array, groups: Groups | None, tags: Array
) -> tuple[Sorted, Sorted, Array]:
    """The members' scores, all the scores, and `tags` in the order of those."""
    if not is_on_host(scores):
        from tallymark.statistics import device_sorting

        return device_sorting.sort_against_all(is_member, scores, weights, groups, tags)  # type: ignore[return-value]
    members = Sorted.of(
        scores[is_member],
        None if weights is None else weights[is_member],
        groups and groups.at(is_member),
    )
    runs, (scores, weights, tags) = partition_by_group(groups, (scores, weights, tags))
    everyone, order = Sorted.with_order(scores, weights, runs)
    return members, everyone, tags[order]


def count_ordered_pairs(first: Array, second: Array, weights: Array, runs: Segments) -> list[Array]:
    """For each group, the weight of its pairs of rows: those that two vectors put in one order less
    those in opposite orders, those that the first does not tie, and those that the second does not.
    """
    starts, stops = np.atleast_1d(runs.starts, runs.stops)

    def ranked(values: Array) -> tuple[Array, Array]:
        order, ranks = _sort_within_segments(values, runs), np.empty(len(values), np.int32)
        numba_engine.run("sort_kernels.dense_ranks", (), values[order], order, starts, stops, ranks)
        return order, ranks

    (order, levels), (_, ranks) = run_in_parallel(
        len(first), lambda: ranked(first), lambda: ranked(second)
    )
    weights = None if weights is None else weights[order].astype(float, copy=False)
    counters = np.empty(2 * np.max(stops - starts) + 2, np.int32 if weights is None else float)
    pairs, in_order = np.empty((3, len(starts))), (levels[order], ranks[order], weights)
    numba_engine.run(
        "sort_kernels.ordered_pairs", (), *in_order, starts, stops, counters, pairs.ravel()
    )
    return list(pairs[:, 0] if is_whole(runs) else pairs)
