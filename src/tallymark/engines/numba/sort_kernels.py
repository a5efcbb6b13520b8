"""The compiled loops over sorted values. The merges do not branch, which would mispredict."""

from typing import Any

import numpy as np

from tallymark.engines.numba.intrinsics import prefetch
from tallymark.engines.numba.pair_kernels import Loop
from tallymark.engines.numba.simd import LANES, in_order, load_lanes, store_lanes

_AHEAD = 32


def partition() -> Loop:
    def loop(marks: Any, values: Any, out: Any) -> int:
        """Unmarked values to the front of `out` and marked ones to its back. Counts the front."""
        front, back = 0, len(values) - 1
        for i in range(len(values)):
            out[np.uint64(front)] = out[np.uint64(back)] = values[i]
            is_marked = marks[i] != 0
            front, back = front + 1 - is_marked, back - is_marked
        return front

    return loop


def group_sizes() -> Loop:
    def loop(groups: Any, out: Any) -> None:
        for group in groups:
            if 0 <= group < len(out):
                out[np.uint64(group)] += 1

    return loop


def deal() -> Loop:
    def loop(groups: Any, values: Any, out_places: Any, out: Any) -> None:
        """Each value to the next place of its group."""
        for i, group in enumerate(groups):
            later = groups[np.uint64(min(i + _AHEAD, len(groups) - 1))]
            if 0 <= later < len(out_places):
                prefetch(out, out_places[np.uint64(later)])
            if 0 <= group < len(out_places):
                out[np.uint64(out_places[np.uint64(group)])] = values[i]
                out_places[np.uint64(group)] += 1

    return loop


def count_below(inclusive: bool) -> Loop:
    """`bounds` has four numbers for each merge: the start and stop of its values and queries.

    Each step of a merge waits for the last, so four merges take turns.
    """

    def loop(values: Any, queries: Any, bounds: Any, out: Any) -> None:
        def step(j: int, i: int) -> Any:
            value, query = values[np.uint64(j)], queries[np.uint64(i)]
            is_below = value <= query if inclusive else value < query
            out[np.uint64(i)] = j
            return j + is_below, i + 1 - is_below

        def finish(j: int, i: int, at: int) -> None:
            while j < bounds[at + 1] and i < bounds[at + 3]:
                j, i = step(j, i)
            for rest in range(i, bounds[at + 3]):
                out[np.uint64(rest)] = j

        for a in range(0, len(bounds), 16):
            b, c, d = (
                min(a + 4, len(bounds) - 4),
                min(a + 8, len(bounds) - 4),
                min(a + 12, len(bounds) - 4),
            )
            ja, ia, jb, ib = bounds[a], bounds[a + 2], bounds[b], bounds[b + 2]
            jc, ic, jd, id_ = bounds[c], bounds[c + 2], bounds[d], bounds[d + 2]
            while True:
                safe = min(
                    bounds[a + 1] - ja, bounds[a + 3] - ia, bounds[b + 1] - jb, bounds[b + 3] - ib,
                    bounds[c + 1] - jc, bounds[c + 3] - ic, bounds[d + 1] - jd, bounds[d + 3] - id_,
                )  # fmt: skip
                if safe < 4:
                    break
                for _ in range(safe):
                    ja, ia = step(ja, ia)
                    jb, ib = step(jb, ib)
                    jc, ic = step(jc, ic)
                    jd, id_ = step(jd, id_)
            finish(ja, ia, a)
            finish(jb, ib, b)
            finish(jc, ic, c)
            finish(jd, id_, d)

    return loop


def dense_ranks() -> Loop:
    def loop(ordered: Any, order: Any, starts: Any, stops: Any, out: Any) -> None:
        """At each row's own place, how many distinct values of its run lie below it."""
        for run in range(len(starts)):
            rank = 0
            for i in range(starts[run], stops[run]):
                rank += (i > starts[run]) & (ordered[i] != ordered[i - 1])
                out[np.uint64(order[i])] = rank

    return loop


def ordered_pairs() -> Loop:
    """Rows come by rising level. A Fenwick tree gives the weight of earlier ones below a rank."""

    def loop(
        levels: Any, ranks: Any, weights: Any, starts: Any, stops: Any, out_counters: Any, out: Any
    ) -> None:
        def weight_of(i: int) -> Any:
            return 1 if weights is None else weights[i]

        runs = len(starts)
        for run in range(runs):
            start, stop, size = starts[run], stops[run], 0
            for i in range(start, stop):
                size = max(size, ranks[i] + 1)
            out_counters[: 2 * size + 1] = 0
            tree, at_rank = out_counters[: size + 1], out_counters[size + 1 :]
            agreement, untied, seen, entered = 0.0, 0.0, 0.0, start
            for i in range(start, stop + 1):
                # Rows of one level enter together, since they make no pair with each other.
                while entered < i and (i == stop or levels[entered] != levels[i]):
                    node, weight = np.int64(ranks[entered]) + 1, weight_of(entered)
                    at_rank[np.uint64(node - 1)] += weight
                    while node <= size:
                        tree[np.uint64(node)] += weight
                        node += node & -node
                    seen, entered = seen + weight, entered + 1
                if i < stop:
                    node, below = np.int64(ranks[i]), tree[0]
                    while node:
                        below += tree[np.uint64(node)]
                        node &= node - 1
                    above = seen - below - at_rank[np.uint64(ranks[i])]
                    agreement += weight_of(i) * (below - above)
                    untied += weight_of(i) * seen
            out[run], out[runs + run], untied, seen = agreement, untied, 0.0, 0.0
            for rank in range(size):
                untied, seen = untied + at_rank[rank] * seen, seen + at_rank[rank]
            out[2 * runs + run] = untied

    return loop


def sort_rows() -> Loop:
    def loop(values: Any, swaps: Any, out_tile: Any, out: Any) -> None:
        """A sorting network, on as many rows at once as a vector has lanes."""
        width = len(out_tile) // LANES
        for first in range(0, len(values), LANES * width):
            lanes = min(LANES, (len(values) - first) // width)
            for lane in range(lanes):
                for k in range(width):
                    out_tile[np.uint64(k * LANES + lane)] = values[
                        np.uint64(first + lane * width + k)
                    ]
            for swap in range(len(swaps) // 2):
                a, b = swaps[np.uint64(2 * swap)] * LANES, swaps[np.uint64(2 * swap + 1)] * LANES
                low, high = in_order(load_lanes(out_tile, a), load_lanes(out_tile, b))
                store_lanes(out_tile, b, high)
                store_lanes(out_tile, a, low)
            for lane in range(lanes):
                for k in range(width):
                    out[np.uint64(first + lane * width + k)] = out_tile[np.uint64(k * LANES + lane)]

    return loop
