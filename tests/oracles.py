"""Definitions written the slow and plain way, for metrics that scikit-learn lacks."""

import math
from functools import cache
from itertools import permutations, product

import numpy as np
from scipy import optimize
from sklearn import metrics as sk


def concordance(truth, pred, sample_weight=None):
    (first, cross), (_, second) = np.cov(truth, pred, aweights=sample_weight, ddof=0)
    return 2 * cross / (first + second + np.average(truth - pred, weights=sample_weight) ** 2)


def kendall(truth, pred, sample_weight=None):
    weight = 1 if sample_weight is None else np.outer(sample_weight, sample_weight)
    first, second = (np.sign(x[:, None] - x) for x in (truth, pred))
    untied = np.sum(weight * first**2) * np.sum(weight * second**2)
    return np.sum(weight * first * second) / math.sqrt(untied)


def crps(truth, members, fair=False):
    count, apart = len(members), sum(abs(a - b) for a, b in product(members, repeat=2))
    return sum(abs(x - truth) for x in members) / count - apart / (2 * count * (count - fair))


def interval_score(truth, quantiles, alphas):
    """From the intervals, outermost first, as Bracher and others define it."""
    total = abs(truth - quantiles[len(alphas)]) / 2
    for alpha, low, high in zip(alphas, quantiles, quantiles[::-1], strict=False):
        outside = max(low - truth, 0) + max(truth - high, 0)
        total += alpha / 2 * (high - low + 2 / alpha * outside)
    return total / (len(alphas) + 0.5)


def equal_error_rate(truth, scores, sample_weight=None):
    fpr, tpr, _ = sk.roc_curve(truth, scores, sample_weight=sample_weight)
    steps = np.arange(len(fpr))
    at = optimize.brentq(lambda x: np.interp(x, steps, fpr + tpr - 1), 0, steps[-1], xtol=1e-15)
    return np.interp(at, steps, fpr)


def widest_gap(truth, scores, sample_weight=None):
    fpr, tpr, _ = sk.roc_curve(truth, scores, sample_weight=sample_weight)
    return abs(tpr - fpr).max()


def lift(truth, scores, sample_weight=None, *, bins):
    _, false, _, true, cuts = sk.confusion_matrix_at_thresholds(
        truth, scores, sample_weight=sample_weight
    )
    shares, reached = np.arange(1, bins + 1) / bins, (false + true) / (false + true)[-1]
    gains = np.interp(shares, [0, *reached], [0, *true / true[-1]])
    lowest = cuts[reached.searchsorted(shares - 1e-13)]
    return shares, lowest, gains, gains / shares, np.diff(gains, prepend=0) * bins


def _dcg(top):
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(top, 1))


def _ranks(top):
    return [rank for rank, gain in enumerate(top, 1) if gain]


OF_AN_ORDER = {
    "dcg_score": lambda top, every, k: _dcg(top),
    "ndcg_score": lambda top, every, k: _dcg(top) / _dcg(sorted(every, reverse=True)[:k]),
    "mean_reciprocal_rank": lambda top, every, k: 1 / min(_ranks(top), default=math.inf),
    "mean_average_precision": lambda top, every, k: (
        sum(found / rank for found, rank in enumerate(_ranks(top), 1)) / len(_ranks(every))
    ),
    "precision_at_k": lambda top, every, k: len(_ranks(top)) / k,
    "recall_at_k": lambda top, every, k: len(_ranks(top)) / len(_ranks(every)),
    "hit_rate": lambda top, every, k: float(any(top)),
}
"""Of the relevance of the top `k` items in order, and of all of them."""


def over_orders(name, k, relevance, scores):
    """The mean over every order of the tied scores. Minus infinity is not retrieved."""
    levels = sorted(set(scores) - {-math.inf}, reverse=True)
    pairs = list(zip(relevance, scores, strict=True))
    ties = tuple(tuple(gain for gain, score in pairs if score == level) for level in levels)
    return _over_orders(name, k, tuple(relevance), ties) if any(relevance) else 0.0


@cache
def _over_orders(name, k, every, ties):
    orders = product(*(set(permutations(own)) for own in ties))
    return float(np.mean([OF_AN_ORDER[name](sum(order, ())[:k], every, k) for order in orders]))
