"""Seeded random samples of rows. A stride would see one phase of a periodic column."""

from functools import lru_cache

import numpy as np

from tallymark.array_utils import Array


@lru_cache(maxsize=8)
def _draw_indices(row_count: int, sample_size: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))


def sample_values(values: Array, sample_size: int) -> Array:
    """All of `values`, unless they are at least twice `sample_size`."""
    if len(values) < 2 * sample_size:
        return values
    return values.take(_draw_indices(len(values), sample_size))
