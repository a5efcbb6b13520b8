"""What can stand in for the units of class counts, when only their totals are known."""

import numpy as np

from tallymark.array_utils import Array
from tallymark.metrics.base import Metric
from tallymark.statistics.class_counts import ClassCounts, ClassMatrix
from tallymark.statistics.state import State, sum_planes
from tallymark.uncertainty import buckets, resampling
from tallymark.uncertainty.results import IntervalOptions


def has_paired_errors(metric: Metric) -> bool:
    """Whether its state counts classes, with each miss of one a false alarm of another."""
    statistic = metric.statistics[0]
    return (
        isinstance(statistic, ClassCounts | ClassMatrix) and statistic.reading.nan_policy != "miss"
    )


def sample_posterior(metric: Metric, state: State, settings: IntervalOptions) -> Array:
    """Rubin's Bayesian bootstrap of two classes' counts, in time that does not depend on the rows.

    Every cell gets Jeffreys' half a row, so that a kind of error which has not been seen yet is
    still allowed for.
    """
    statistic, cells, rng = metric.statistics[0], sum_planes(state.sums), settings.rng()

    def values(rows: slice) -> Array:
        drawn = rng.standard_gamma(cells + 0.5, (rows.stop - rows.start, *cells.shape))
        if isinstance(statistic, ClassCounts):
            drawn[..., 2] = drawn[:, ::-1, 1]
        drawn_state = state._replace(sums=drawn[None], groups=np.arange(len(drawn)), weighted=True)
        drawn *= (statistic.weight(state) / statistic.weight(drawn_state))[:, None, None]
        return metric.formula(statistic.view(drawn_state))

    return resampling.compute_in_chunks(settings.n_resamples, 64, values)


def partition_counts_randomly(metric: Metric, state: State, settings: IntervalOptions) -> State:
    """The counted rows, dealt into units at random."""
    cells, rng = sum_planes(state.sums).astype(np.int64), settings.rng()
    count = buckets.count_for(state)

    def deal(rows: Array) -> Array:
        return rng.multinomial(rows, np.full(count, 1 / count))

    sums = np.zeros((*cells.shape, count))
    if isinstance(metric.statistics[0], ClassMatrix):
        sums[cells > 0] = deal(cells[cells > 0])
    else:
        truths, preds, rows = _list_misclassifications(cells)
        sums[:, 0], errors = deal(cells[:, 0]), deal(rows)
        np.add.at(sums[:, 1], truths, errors)
        np.add.at(sums[:, 2], preds, errors)
    by_unit = np.ascontiguousarray(np.moveaxis(sums, -1, 0))[None]
    return state._replace(sums=by_unit, groups=np.arange(count), faults=None)


def _list_misclassifications(cells: Array) -> tuple[Array, Array, Array]:
    """A true class, a predicted one and a number of rows, for each kind of error.

    The state does not say where a miss went. Rare classes are taken to be confused with rare ones,
    which makes a mean over the classes vary most.
    """
    by_size = np.argsort(cells.sum(axis=1), kind="stable")
    neighbours = by_size[np.minimum(np.arange(len(cells)) ^ 1, len(cells) - 1)]
    missed, alarmed = cells[by_size, 1].cumsum(), cells[neighbours, 2].cumsum()
    ends = np.union1d(missed, alarmed)
    truths, preds = by_size[missed.searchsorted(ends)], neighbours[alarmed.searchsorted(ends)]
    return truths, preds, np.diff(ends, prepend=0)
