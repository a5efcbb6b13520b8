"""Resampling units: clusters, or buckets of rows chosen at random.

A state whose groups are `group << UNIT_BITS | unit` takes memory that does not grow with the rows.
"""

import hashlib
import re
from collections.abc import Iterator
from numbers import Real

import numpy as np

from tallymark.array_utils import Array
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.validation import Position, RowError
from tallymark.statistics.base import Statistic, remap_chunk_groups, sort_groups
from tallymark.statistics.segments import partition_by_group
from tallymark.statistics.state import RowChunk, State

UNIT_BITS = 9
UNITS = 1 << UNIT_BITS
UNITS_IN_A_GROUP = 128
MIN_UNIT_COUNT = 32
_SKETCH_SIZE = 1024
_MANY_CELLS, _MOST_CELLS = 750, 30_000

_INTEGER = re.compile(r"-?[1-9][0-9]{0,17}|0")


def hash_integers(numbers: Array, seed: int) -> Array:
    """Well-stirred 64-bit hashes (SplitMix64)."""
    x = numbers.astype(np.uint64) + np.uint64((0x9E3779B97F4A7C15 * (seed + 1)) % 2**64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def count_for(state: State) -> int:
    """How many units to keep beside this state of all the rows. More rows never raise it."""
    cells = state.sums[0].size
    if cells > _MOST_CELLS:
        return MIN_UNIT_COUNT
    return UNITS_IN_A_GROUP if cells > _MANY_CELLS else UNITS


def compute_effective_count(weights: Array, collision_probability: float) -> Array:
    """Kish's count of the rows or clusters behind the weights of some units, for each column.

    Several may share a bucket. They fell there at random, so the spread of the buckets' weights
    still tells how many there are.
    """
    concentration = ((weights / weights.sum(axis=0)) ** 2).sum(axis=0)
    return (1 - collision_probability) / np.maximum(concentration - collision_probability, 1e-15)


def assign(identities: Array, seed: int, count: int) -> Array:
    """Each row's unit, of `count`. Rows with one identity share theirs."""
    return (hash_integers(identities, seed) % np.uint64(count)).astype(np.int64)


def _count_slots(identity_count: int) -> int:
    return next(x for x in (MIN_UNIT_COUNT, UNITS_IN_A_GROUP, UNITS) if identity_count <= x)


def assign_buckets(identities: Array, seed: int, known: Array | None) -> Array:
    """Of `UNITS`. If all the identities are few and `known`, in order, each has its own."""
    if known is None:
        return assign(identities, seed, UNITS)
    slots = np.random.default_rng(seed).permutation(_count_slots(len(known)))
    return slots[known[:-1].searchsorted(identities)]


def compute_collision_probability(known_count: int | None, bucket_count: int) -> float:
    """That two identities share a unit, once `assign_buckets` is taken modulo `bucket_count`."""
    if known_count is None:
        return 1 / bucket_count
    slot_count = _count_slots(known_count)
    return max(slot_count / bucket_count - 1, 0) / (slot_count - 1)


def build_distinct_sketch(*hashes: Array) -> Array:
    """The smallest distinct hashes, which merge and tell how many there are (Bar-Yossef, 2002)."""
    return np.unique(np.concatenate(hashes))[:_SKETCH_SIZE]


def count_distinct(sketch: Array) -> float:
    return len(sketch) if len(sketch) < _SKETCH_SIZE else (_SKETCH_SIZE - 1) * 2.0**64 / sketch[-1]


def compute_cluster_ids(clusters: DictionaryArray) -> Array:
    """A number for each row's cluster: the same in every process, and for 1, 1.0 and "1"."""
    is_missing = np.array([name is None for name in clusters.names])[clusters.codes]
    if is_missing.any():
        problem, row = "clusters has a missing value (NaN, None or null)", int(is_missing.argmax())
        raise RowError(problem, Position(row), "Give each row a cluster.", lacking="clusters")
    return np.array(list(map(compute_identity, clusters.names)), np.int64)[clusters.codes]


def compute_identity(name: object) -> int:
    text = str(name)
    text = text.removesuffix(".0") if isinstance(name, Real) else text
    if _INTEGER.fullmatch(text):
        return int(text)
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def merge_units(statistic: Statistic, state: State, codes: Array) -> State:
    """The state that the rows of one group would have had with `codes` for their units."""
    if np.array_equal(codes, state.groups):
        return state
    kept, positions = np.unique(codes, return_inverse=True)
    members = (positions == np.arange(len(kept))[:, None]).astype(float)
    return remap_chunk_groups(statistic.resampled(state, members), positions)._replace(groups=kept)


def group_retained_rows(statistic: Statistic, state: State, seed: int) -> tuple[State, float]:
    """Also the collision probability."""
    rows = statistic.view(state)
    indices = np.arange(len(rows.pred))
    is_few = len(indices) <= UNITS
    codes = assign_buckets(indices, seed, indices if is_few else None).astype(np.int32)
    sizes = np.bincount(codes, minlength=UNITS).astype(float)[None, :, None]
    chunks = (rows._replace(groups=codes),)
    by_unit = state._replace(sums=sizes, groups=np.arange(UNITS), chunks=chunks, faults=None)
    return sort_groups(statistic, by_unit), 0.0 if is_few else 1 / UNITS


def iter_group_states(statistic: Statistic, state: State) -> Iterator[tuple[int, State]]:
    """Each group of a state that has units, with the state of its own."""
    keys = state.groups >> UNIT_BITS
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])).tolist()
    rows = statistic.view(state) if state.chunks else None
    if rows is not None:
        # The order is stable, so two models' rows stay paired.
        runs, ordered = partition_by_group(
            rows.groups, [*rows[:3], rows.groups.codes], by_size=False
        )
        rows = RowChunk(*ordered)
    for start, stop in zip(starts, [*starts[1:], len(keys)], strict=True):
        part = state.map_groups(lambda array: array[:, start:stop])  # noqa: B023
        if rows is not None:
            span = slice(runs.starts[start], runs.stops[stop - 1])
            own = RowChunk(*(None if array is None else array[span] for array in rows))
            part = part._replace(chunks=(own._replace(groups=own.groups - start),))
        yield int(keys[start]), part._replace(groups=state.groups[start:stop])
