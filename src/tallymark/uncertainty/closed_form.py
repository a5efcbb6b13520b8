"""Intervals and tests in closed form: Wilson, McNemar, Fisher, DeLong, Student and Holm."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from tallymark.array_utils import Array
from tallymark.metrics.classification.influence import compute_roc_slopes

Ends = tuple[float, float]

_PRIOR_ROWS = 2
"""`python -m benchmarks.constants` shows what they add to the coverage."""
_FISHER_REACH = 40
"""Beyond so many standard deviations a probability underflows."""


def compute_normal_quantile(level: float) -> float:
    return float(special.ndtri((1 + level) / 2))


def compute_t_quantile(level: float, freedom: float) -> float:
    return float(special.stdtrit(freedom, (1 + level) / 2))


def compute_wilson_interval(share: float, trials: float, level: float) -> Ends:
    if not trials:
        return 0.0, 1.0
    z = compute_normal_quantile(level)
    centre, scale = share + z * z / (2 * trials), 1 + z * z / trials
    half = z * math.sqrt(share * (1 - share) / trials + (z / (2 * trials)) ** 2)
    return (centre - half) / scale, (centre + half) / scale


def compute_mcnemar_p_value(gained: Array, lost: Array) -> Array:
    return np.minimum(1.0, 2 * special.bdtr(np.minimum(gained, lost), gained + lost, 0.5))


def compute_fisher_p(successes: Sequence[int], trials: Sequence[int]) -> float:
    """Fisher's exact test of two proportions, two-sided."""
    total, observed = sum(successes), successes[0]
    least, most = max(total - trials[1], 0), min(total, trials[0])
    mean = total * trials[0] / max(sum(trials), 1)
    reach = round(_FISHER_REACH * (math.sqrt(mean) + _FISHER_REACH))
    counts = np.arange(max(least, int(mean) - reach), min(most, int(mean) + reach) + 1)
    if not counts[0] <= observed <= counts[-1]:
        return 0.0
    cells = counts, trials[0] - counts, total - counts, trials[1] - total + counts
    log_weights = -sum(special.gammaln(cell + 1.0) for cell in cells)
    weights = np.exp(log_weights - np.max(log_weights))
    is_as_rare = weights <= weights[observed - counts[0]] * (1 + 1e-7)
    return float(weights[is_as_rare].sum() / weights.sum())


def compute_bonett_price_interval(
    gained: Array, lost: Array, rows: float, level: float
) -> tuple[Array, Array]:
    """Bonett and Price's interval for the difference of two shares of the same rows."""
    up, down = (gained + 1) / (rows + 2), (lost + 1) / (rows + 2)
    half = compute_normal_quantile(level) * np.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    return up - down - half, up - down + half


def compute_delong_error(negatives: Array, positives: Array) -> tuple[float, float]:
    """An AUC's standard error and degrees of freedom, from the rows at each score, ascending.

    A handful of positives often understate their own variance, so each class also gets two rows'
    worth of the variance that Hanley and McNeil's model expects.
    """
    auc, *slopes = compute_roc_slopes(negatives, positives)
    rows = np.array([negatives.sum(), positives.sum()])
    if rows.min() < 2:
        return math.inf, 1
    expected = auc * (1 - auc) * ((1 - auc) / (2 - auc) + auc / (1 + auc)) / 2
    squares = [(n * x * x).sum() for n, x in zip((negatives, positives), slopes, strict=True)]
    freedoms = rows - 1 + _PRIOR_ROWS
    parts = (rows**2 * squares + _PRIOR_ROWS * expected) / freedoms / rows
    return math.sqrt(parts.sum()), parts.sum() ** 2 / (parts**2 / freedoms).sum()


def compute_logit_interval(value: float, half_width: float, bounds: Ends) -> Ends:
    """`value` plus or minus `half_width`, bent to stay inside `bounds`."""
    least, span = bounds[0], bounds[1] - bounds[0]
    share = (value - least) / span
    if not 0 < share < 1:
        return value, value
    half = half_width / span / (share * (1 - share))
    low, high = least + span * special.expit(special.logit(share) + np.array([-half, half]))
    return float(low), float(high)


@np.errstate(over="ignore")
def compute_bounded_interval(value: float, half_width: float, bounds: Ends) -> Ends:
    """As `compute_logit_interval`, but on the log scale for one finite bound, or else linear."""
    finite = [bound for bound in bounds if math.isfinite(bound)]
    if len(finite) != 1:
        plain = value - half_width, value + half_width
        return compute_logit_interval(value, half_width, bounds) if finite else plain
    if not (distance := value - finite[0]):
        return value, value
    low, high = finite[0] + distance * np.exp(np.array([-half_width, half_width]) / distance)
    return float(low), float(high)


def compute_zero_count_bound(rows: Array, level: float) -> Array:
    """How common a kind of row could be, at this level, if none of `rows` was of that kind."""
    return np.where(rows >= 1, 1 - ((1 - level) / 2) ** (1 / np.maximum(rows, 1)), 1.0)


def adjust_holm(p_values: list[float]) -> list[float]:
    """P-values raised so that the chance of any false alarm among them is that of one test."""
    tested = [k for k, p in enumerate(p_values) if p == p]
    adjusted, highest = list(p_values), 0.0
    for rank, k in enumerate(sorted(tested, key=p_values.__getitem__)):
        adjusted[k] = highest = max(highest, min(1.0, (len(tested) - rank) * p_values[k]))
    return adjusted
