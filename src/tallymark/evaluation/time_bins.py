"""Times as the ordered bins in which `uncertainty.time_blocks` looks for dependence."""

from typing import NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.uncertainty.buckets import UNITS, hash_integers

NO_TIME = -1
_MAX_SAMPLED_COUNT = 1 << 14


class TimeCounts(NamedTuple):
    """Distinct times with their rows: all, or those of the lowest hashes, whatever their order."""

    times: Array
    row_counts: Array

    @classmethod
    def from_times(cls, times: Array) -> TimeCounts:
        return cls._sample(*np.unique(times[~np.isnan(times)], return_counts=True))

    @classmethod
    def _sample(cls, distinct: Array, counts: Array) -> TimeCounts:
        if len(distinct) <= _MAX_SAMPLED_COUNT:
            return cls(distinct, counts)
        hashes = hash_integers(distinct.view(np.int64), 0)
        is_kept = hashes < np.partition(hashes, _MAX_SAMPLED_COUNT)[_MAX_SAMPLED_COUNT]
        return cls(distinct[is_kept], counts[is_kept])

    def merge(self, other: TimeCounts) -> TimeCounts:
        times, positions = np.unique(np.append(self.times, other.times), return_inverse=True)
        counts = np.bincount(positions, np.append(self.row_counts, other.row_counts))
        return self._sample(times, counts)


class TimeBins(NamedTuple):
    starts: tuple[float, ...]

    @classmethod
    def fit(cls, counts: TimeCounts) -> TimeBins:
        """A bin for each time, or else bins with about equal numbers of rows."""
        times, row_counts = counts
        if len(times) > UNITS:
            bins = (row_counts.cumsum() - row_counts / 2) * UNITS // row_counts.sum()
            times = times[np.diff(bins, prepend=-1) > 0]
        return cls(tuple(times.tolist()))

    def encode(self, times: Array) -> Array:
        """Codes that span `range(UNITS)`, so that dividing them merges neighbouring bins."""
        bins = np.array(self.starts[1:]).searchsorted(times, "right")
        codes = bins * UNITS // max(len(self.starts), 1)
        return np.where(np.isnan(times), NO_TIME, codes).astype(np.int16)
