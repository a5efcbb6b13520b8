"""Sums of each row's effect in boxes of coded columns, to find those that stand out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.engines.numba import engine as numba_engine
from tallymark.threads import get_num_threads, map_in_threads

MOST_EDGES = 127
_COUNT_BITS, _UNIT = 20, 2.0**-12
_MOST_CELLS = (1 << 16) - 1


@ops.jitable
def compute_bennett_score(total: Array, spread: Array, skew: float) -> Array:
    """Twice the log of how unlikely so high a total is, by Bennett's bound.

    It is `total ** 2 / spread` for effects of variance 1 and no skew, and lower for a long tail.
    """
    excess = skew * total / spread
    return 2 * spread / skew**2 * ((1 + excess) * ops.log1p(excess) - excess)


def bin_numbers(values: Array, edges: Array) -> Array:
    """A missing value comes one past the last bin."""
    padded, out = np.full(MOST_EDGES, np.nan), np.empty(len(values), np.uint8)
    padded[: len(edges)] = edges
    numba_engine.run(
        "slice_kernels.bin_numbers", (), np.ascontiguousarray(values), padded, len(edges) + 1, out
    )
    return out


def compute_cumulative_sums(codes: Array, size: int, rows: Array, effects: Array) -> Array:
    """For some rows, their total effect and their number below each of `size` codes, and in all."""
    out = np.zeros((size + 1, 2))
    numba_engine.run("slice_kernels.running_sums", (), codes, rows, effects, out.ravel())
    return out.T


def compute_residuals(
    effects: Array, mass: Array, cells: Array, rows: Array, least: float
) -> tuple[Array, Array]:
    """Some rows' effects less their cell's mean by mass, or `least`; and those means."""
    means, out = np.zeros((2, int(cells.max()) + 1)), np.empty(len(rows))
    numba_engine.run(
        "slice_kernels.residuals", (), effects, mass, cells, rows, least, means.ravel(), out
    )
    return out, means[0]


def compute_dot(first: Array, second: Array) -> float:
    """Without BLAS, whose threads would go on spinning on the cores that the search needs."""
    return float(np.einsum("i,i", first, second))


def encode_hashes(hashes: Array) -> tuple[Array, Array]:
    """A code for each hash, and a row that has each code."""
    (codes,), keys = numba_engine.factorize([hashes.view(np.int64)])
    examples = np.empty(len(keys), np.int32)
    examples[codes] = np.arange(len(codes), dtype=np.int32)
    return codes, examples


class Spans(NamedTuple):
    """The runs of codes that a condition on one column may take."""

    starts: Array
    stops: Array
    costs: Array


class Boxes:
    def __init__(self, codes: Sequence[Array], spans: Sequence[Spans]) -> None:
        """One more column, the last, has one code and stands for no condition."""
        self._codes = np.concatenate([*codes, np.zeros_like(codes[0])])
        spans = [*spans, Spans(np.array([0]), np.array([1]), np.array([0.0]))]
        self._sizes = np.array([*(int(own.max()) + 1 for own in codes), 1])
        self._sizes = np.maximum(self._sizes, [own.stops.max() for own in spans])
        self._firsts = np.cumsum([0, *(len(own.starts) for own in spans)])
        self._spans = Spans(*map(np.concatenate, zip(*spans, strict=True)))

    def best(
        self, sets: Array, effects: Array, least_rows: int, skew: float
    ) -> tuple[Array, Array]:
        """For each set of three columns, the best box's score, and which span it takes of each."""
        packed = ((effects / _UNIT).round().astype(np.int64) << _COUNT_BITS) + 1
        found = np.full((len(sets), 4), -np.inf)
        fitting = np.flatnonzero((self._sizes[sets] + 1).prod(axis=1) <= _MOST_CELLS)

        def piece(own: Array) -> None:
            table, out = np.empty(_MOST_CELLS + 512, np.int64), np.zeros((len(own), 4))
            given = self._codes, packed, sets[own].ravel(), self._sizes, self._firsts, *self._spans
            rest = least_rows, _UNIT, skew, table, out.ravel()
            numba_engine.run(
                "slice_kernels.best_boxes", (compute_bennett_score, _COUNT_BITS), *given, *rest
            )
            found[own] = out

        count = 2 * get_num_threads() if len(sets) * len(effects) > 1 << 19 else 1
        map_in_threads(piece, [fitting[k::count] for k in range(count)])
        return found[:, 0], np.nan_to_num(found[:, 1:], neginf=0).astype(int) - self._firsts[sets]
