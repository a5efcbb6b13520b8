"""The textbook intervals and paired tests that the simulations are measured against."""

import math

import numpy as np
from scipy import special, stats

import tallymark as tm
from tallymark.metrics.classification.averaging import disable_zero_fill

Z = special.ndtri(0.975)


def estimate_mean(values, sample_weight=None, clusters=None):
    """The mean, its cluster-robust standard error (Liang and Zeger), and the degrees of freedom."""
    weights = np.ones(len(values)) if sample_weight is None else sample_weight
    mean = np.average(values, weights=weights)
    terms = weights * (values - mean) / weights.sum()
    if clusters is not None:
        terms = np.bincount(np.unique(clusters, return_inverse=True)[1], terms)
    return mean, math.sqrt(terms @ terms * len(terms) / (len(terms) - 1)), len(terms) - 1


def compute_t_interval(values, **design):
    mean, error, degrees = estimate_mean(values, **design)
    half = special.stdtrit(degrees, 0.975) * error
    return mean - half, mean + half


def compute_t_test(differences, **design):
    mean, error, degrees = estimate_mean(differences, **design)
    return 2 * special.stdtr(degrees, -abs(mean) / error) if error else 1.0


class MeanMethod:
    """Student's t, or for plain rows of 0 and 1 Wilson's interval and McNemar's exact test."""

    def __init__(self, metric):
        self.metric, self.is_binary = tm.Grouped(disable_zero_fill(metric)), False

    def compute_row_values(self, y_true, y_pred):
        arguments = (y_pred,) if y_true is None else (y_true, y_pred)
        by_row = self.metric.fresh()(*arguments, groups=np.arange(len(y_pred)))
        return np.array([by_row.get(row, math.nan) for row in range(len(y_pred))], float)

    def compute_interval(self, y_true, y_pred, **design):
        values = self.compute_row_values(y_true, y_pred)
        values = values[~np.isnan(values)]
        if not self.is_binary:
            return compute_t_interval(values, **design)
        return tuple(stats.binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson"))

    def test(self, y_true, first, second, **design):
        changes = self.compute_row_values(y_true, second) - self.compute_row_values(y_true, first)
        if not self.is_binary:
            return compute_t_test(changes[~np.isnan(changes)], **design)
        rises, falls = np.sum(changes > 0), np.sum(changes < 0)
        return min(2 * special.bdtr(min(rises, falls), rises + falls, 0.5), 1.0)


class DeLongMethod:
    def compute_placements(self, y_true, scores):
        """For each class, the fraction of the other that each of its rows is ordered right with."""
        ranks = stats.rankdata(scores)
        beaten = [(ranks[x] - stats.rankdata(scores[x])) / np.sum(~x) for x in (y_true, ~y_true)]
        return beaten[0], 1 - beaten[1]

    def estimate(self, placements):
        return placements[0].mean(), math.sqrt(sum(x.var(ddof=1) / len(x) for x in placements))

    def compute_interval(self, y_true, scores):
        area, error = self.estimate(self.compute_placements(y_true, scores))
        return area - Z * error, area + Z * error

    def test(self, y_true, first, second):
        a, b = (self.compute_placements(y_true, scores) for scores in (first, second))
        difference, error = self.estimate([b[0] - a[0], b[1] - a[1]])
        return 2 * special.ndtr(-abs(difference) / error) if error else 1.0


def select_method(metric, y_true, predictions, design):
    """From one sample. It is None unless the metric is a mean over rows, or a binary AUC."""
    if isinstance(metric, tm.RocAucScore):
        return DeLongMethod() if predictions[0].ndim == 1 and not design else None
    if not metric.statistics[0].has_fixed_size or metric.certainty(False).kind == "gaps":
        return None
    method = MeanMethod(metric)
    first, second = (method.compute_row_values(y_true, y_pred) for y_pred in predictions)
    value = metric.score(*(x for x in (y_true, predictions[0]) if x is not None))
    if not math.isclose(np.nanmean(first), value) or (np.isnan(first) != np.isnan(second)).any():
        return None
    method.is_binary = not design and bool(np.isin(first[~np.isnan(first)], (0, 1)).all())
    return method
