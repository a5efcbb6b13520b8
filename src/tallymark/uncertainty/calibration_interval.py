"""The interval of a calibration error, which noise alone makes larger than 0."""

import numpy as np

from tallymark.array_utils import Array
from tallymark.uncertainty import closed_form
from tallymark.uncertainty.variance import Sample

_MOST_DRAWS = 2000
_HALVINGS = 12


def compute_bounds(sample: Sample) -> closed_form.Ends:
    """The low end is the smallest error that, with noise, could have given the one seen."""
    negatives, positives, expected = sample.view
    gaps, noise, level = positives - expected, _simulate_bin_noise(sample), sample.settings.level
    spread = noise.std(axis=0)

    def error(of_gaps: Array) -> Array:
        return sample.metric.formula([negatives, positives, positives - of_gaps])

    def shrunk(errors: float) -> Array:
        # The gaps that stand out least go first. Bins with no true gap add the most by noise.
        return np.sign(gaps) * np.maximum(abs(gaps) - errors * spread, 0)

    too_far, near = float(np.max(abs(gaps) / spread, where=spread > 0, initial=0)), 0.0
    for _ in range(_HALVINGS):
        middle = (too_far + near) / 2
        if np.quantile(error(shrunk(middle) + noise), (1 + level) / 2) < sample.value:
            too_far = middle
        else:
            near = middle
    half = closed_form.compute_normal_quantile(level) * error(gaps + noise).std()
    return float(error(shrunk(too_far))), sample.value + float(half)


def _simulate_bin_noise(sample: Sample) -> Array:
    """Draws of what chance adds to each bin's gap."""
    state, by_unit, settings = sample.state, sample.by_unit, sample.settings
    assert state is not None
    assert by_unit is not None
    negatives, positives, expected = sample.metric.statistics[0].view(by_unit)
    gaps, weights = positives - expected, negatives + positives
    shares = weights.sum(axis=1, keepdims=True) / weights.sum()
    residuals = (gaps - shares * gaps.sum(axis=0)) / np.sqrt(np.maximum(1 - shares, 1e-6))
    # A bin of a few rows shows too little of its own variance.
    rows, confidence = weights.sum(axis=0), expected.sum(axis=0)
    row_weight = rows.sum() / state.rows if state.weighted else 1.0
    least = row_weight * confidence * np.nan_to_num(1 - confidence / rows)
    rest = np.sqrt(np.maximum(least - (residuals**2).sum(axis=0), 0))
    rng, count = settings.rng(), min(settings.n_resamples, _MOST_DRAWS)
    draws = rng.standard_normal((count, len(residuals))) @ residuals
    draws += rng.standard_normal(draws.shape) * rest
    widening = closed_form.compute_t_quantile(settings.level, max(sample.count - 1, 1))
    return draws * widening / closed_form.compute_normal_quantile(settings.level)
