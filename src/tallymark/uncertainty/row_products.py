"""Sums of the products of several models' row values: all that a paired test of means needs."""

from typing import NamedTuple

import numpy as np

from tallymark.array_utils import Array

_EXACT_FLOAT32_COUNT = 1 << 24
_CANCELLATION = 1e-13
"""A difference of sums of squares below this fraction of them is rounding error."""


class RowProducts(NamedTuple):
    sums: Array
    """The last two axes are the models, and then one more whose value is 1 in each counted row."""
    scales: Array
    """What each model's values were divided by, so that no square overflows."""

    def select(self, group: int, models: list[int]) -> RowProducts:
        indices = [*models, -1]
        return RowProducts(self.sums[group][np.ix_(indices, indices)], self.scales[indices])

    def rescale(self, scales: Array) -> Array:
        return self.sums * np.outer(self.scales / scales, self.scales / scales)

    def add(self, other: RowProducts) -> RowProducts:
        scales = np.maximum(self.scales, other.scales)
        return RowProducts(self.rescale(scales) + other.rescale(scales), scales)


def remove_shared_offset(values: Array, out: Array | None = None) -> Array:
    """Differences along the first axis stay the same, and no value grows."""
    offsets = np.minimum(np.maximum(values.min(axis=0), 0), values.max(axis=0))
    return np.subtract(values, offsets, out=out)


def compute_row_products(
    values: Array, is_counted: Array, groups: Array | None, group_count: int
) -> RowProducts:
    """`values` has a row for each model: flags, or floats of which only the differences matter."""
    scales = np.ones(len(values) + 1)
    if values.dtype == bool:
        dtype = np.float32 if len(is_counted) <= _EXACT_FLOAT32_COUNT else float
        terms = np.vstack([values & is_counted, is_counted]).astype(dtype)
    else:
        if not (is_counted.all() and np.isfinite(values.sum())):
            values = np.where(is_counted & np.isfinite(values), values, 0.0)
        terms = np.empty((len(values) + 1, len(is_counted)))
        terms[-1] = is_counted
        remove_shared_offset(values, terms[:-1])
        largest = np.maximum(terms.max(axis=1), -terms.min(axis=1))
        # Powers of two scale exactly.
        scales[:-1] = np.ldexp(0.5, np.frexp(np.maximum(largest[:-1], np.finfo(float).tiny))[1])
        terms *= 1 / scales[:, None]
    if groups is None:
        return RowProducts((terms @ terms.T).astype(float)[None], scales)
    sums = [[np.bincount(groups, a * b, group_count) for a in terms] for b in terms]
    return RowProducts(np.transpose(sums), scales)


def sum_pair_squares(gram: Array, first: Array, second: Array) -> Array:
    """From the Gram matrix of some vectors, the squared length of each pair's difference."""
    totals = gram[first, first] + gram[second, second]
    squares = totals - 2 * gram[first, second]
    return np.where(squares > _CANCELLATION * totals, squares, 0.0)


@np.errstate(all="ignore")
def compute_pair_errors(products: RowProducts, first: Array, second: Array) -> Array:
    """The standard error of the mean difference of each pair."""
    sums, scales = products
    count, scale = sums[-1, -1], np.maximum(scales[first], scales[second])
    left, right = scales[first] / scale, scales[second] / scale
    totals = sums[first, first] * left**2 + sums[second, second] * right**2
    squares = totals - 2 * sums[first, second] * left * right
    shift = (sums[second, -1] * right - sums[first, -1] * left) ** 2 / count
    # Models that differ by less than the precision of the sums get that much error.
    centred = np.where(
        squares > _CANCELLATION * totals,
        np.where(squares - shift > _CANCELLATION * totals, squares - shift, 0.0),
        np.where(shift > 0, _CANCELLATION * totals, 0.0),
    )
    return np.nan_to_num(scale * np.sqrt(centred / (count * (count - 1))))


def compute_covariance(products: RowProducts) -> Array:
    """Of the models' means, up to a factor and to what they all share."""
    relative = products.scales[:-1] / products.scales[:-1].max()
    means = products.sums / products.sums[-1, -1]
    return (means - np.outer(means[-1], means[-1]))[:-1, :-1] * np.outer(relative, relative)
