"""Metrics that only Keras defines: counts at its thresholds, and its ways to pool outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, sum_last
from tallymark.inputs.spec import InputSpec, Label, NanPolicy
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.precision_recall import get_f_score_parts
from tallymark.metrics.classification.probabilities import LogLoss
from tallymark.metrics.families import compute_weighted_mean, to_constant_like
from tallymark.metrics.options import require
from tallymark.metrics.regression.explained_variance import R2Score
from tallymark.metrics.regression.mean_errors import MeanSquaredError
from tallymark.statistics.histograms import ThresholdHistogram
from tallymark.statistics.moments import Centred
from tallymark.statistics.sums import Sums


def _ratio(above: Array, below: Array) -> Array:
    """Keras takes 0 for 0/0."""
    return ops.where(below > 0, above / ops.where(below > 0, below, 1.0), 0.0)


class AtThresholds(Metric):
    """Its view is negatives and positives, with columns along axis -2 and thresholds along -1."""

    thresholds: Sequence[float] | None = None
    ignore_index: Label | None = None
    nan_policy: NanPolicy = "raise"

    higher_is_better: ClassVar[bool | None] = True

    def histogram(
        self, edges: Any, by_column: bool, are_probabilities: bool = False
    ) -> ThresholdHistogram:
        reading = InputSpec(
            "values", "columns" if by_column else "elements", self.nan_policy, self.ignore_index
        )
        return ThresholdHistogram(
            reading, tuple(np.array(edges, np.float32).tolist()), are_probabilities
        )


class Share(AtThresholds):
    """Precision or recall, at each threshold."""

    of: Literal["predicted", "true"]

    @property
    def is_scalar(self) -> bool:
        return len(self.thresholds or ()) == 1

    def statistic(self) -> ThresholdHistogram:
        return self.histogram(sorted(self.thresholds or ()), by_column=False)

    def formula(self, view: list[Array]) -> Array:
        false, true = (side[..., 0, :] for side in view)
        shares = _ratio(true, true + false if self.of == "predicted" else true[..., :1])
        places = 1 + np.argsort(np.argsort(self.thresholds or ()))
        each = [shares[..., place] for place in places.tolist()]
        return each[0] if self.is_scalar else get_namespace(shares).stack(each, axis=-1)


class FScore(AtThresholds):
    beta: float = 1.0
    average: Literal["micro", "macro", "weighted"] | None = None

    def statistic(self) -> ThresholdHistogram:
        require(self.beta > 0, f"beta must be above 0, not {self.beta}.")
        return self.histogram(self.thresholds, by_column=True)

    def formula(self, view: list[Array]) -> Array:
        support, hits, false_alarms = view[1][..., 0], view[1][..., 1], view[0][..., 1]
        cells = hits, support - hits, false_alarms
        pooled = tuple(map(sum_last, cells)) if self.average == "micro" else cells
        scores = _ratio(*get_f_score_parts(*pooled, None, self.beta))  # type: ignore[call-arg]
        if self.average == "weighted":
            return _ratio(sum_last(scores * support), sum_last(support))
        return sum_last(scores) / scores.shape[-1] if self.average == "macro" else scores


def _even_edges(count: int) -> Array:
    """Keras rounds `score * (count - 1)` to float32, which moves some edges by a last bit."""
    steps, scale = np.arange(1, count - 1, dtype=np.float32), np.float32(count - 1)
    near = (steps / scale).view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None]
    scores = near.view(np.float32)
    return np.where(scores * scale <= steps, scores, 0).max(axis=0, initial=0)


class Area(AtThresholds):
    num_thresholds: int = 200
    curve: Literal["roc", "pr", "prgain"] = "roc"
    summation_method: Literal["interpolation", "minoring", "majoring"] = "interpolation"
    multi_label: bool = False
    num_labels: int | None = None
    label_weights: Sequence[float] | None = None

    def statistic(self) -> ThresholdHistogram:
        require(
            self.num_thresholds > 1, f"num_thresholds must be above 1, not {self.num_thresholds}."
        )
        require(self.multi_label or not self.num_labels, "num_labels needs multi_label=True.")
        edges = sorted(self.thresholds) if self.thresholds else _even_edges(self.num_thresholds)
        return self.histogram(edges, self.multi_label or bool(self.label_weights), True)

    def formula(self, view: list[Array]) -> Array:
        width = view[0].shape[-2]
        weights = to_constant_like(np.array(self.label_weights or [1.0] * width), view[0])
        for count in self.num_labels or width, len(weights):
            require(
                count == width, f"The metric was made for {count} labels, and there are {width}."
            )
        if self.multi_label:
            return compute_weighted_mean(self._area(*view), weights)
        return self._area(
            *(get_namespace(side).sum(side * weights[:, None], axis=-2) for side in view)
        )

    def _area(self, false: Array, true: Array) -> Array:
        negatives, positives = false[..., :1], true[..., :1]
        if self.curve == "pr" and self.summation_method == "interpolation":
            return _interpolated_precision(true, true + false)
        if self.curve == "roc":
            across, up = _ratio(false, negatives), _ratio(true, positives)
        elif self.curve == "pr":
            across, up = _ratio(true, positives), _ratio(true, true + false)
        else:
            across, up = (
                1 - _ratio(positives, negatives) * _ratio(x, true)
                for x in (positives - true, false)
            )
            across = ops.where(true > 0, ops.maximum(across, 0.0), 0.0)
        ends = up[..., :-1], up[..., 1:]
        heights = {
            "interpolation": lambda a, b: (a + b) / 2,
            "minoring": ops.minimum,
            "majoring": ops.maximum,
        }[self.summation_method](*ends)
        return sum_last((across[..., :-1] - across[..., 1:]) * heights)


def _interpolated_precision(true: Array, predicted: Array) -> Array:
    """Davis and Goadrich: between two thresholds, hits grow in step with the rows predicted."""
    fewer, gained = predicted[..., 1:], true[..., :-1] - true[..., 1:]
    slope = _ratio(gained, predicted[..., :-1] - fewer)
    growth = ops.log(ops.where(fewer > 0, _ratio(predicted[..., :-1], fewer), 1.0))
    pieces = slope * (gained + (true[..., 1:] - slope * fewer) * growth)
    return _ratio(sum_last(pieces), true[..., 0])


class PooledRootMeanSquaredError(MeanSquaredError):
    """One root for all the outputs."""

    def formula(self, view: list[Array]) -> Array:
        return ops.sqrt(super().formula(view))


def _binary_crossentropy(y_true: Array, y_pred: Array, parameters: Any) -> tuple[Array]:
    clipped = ops.minimum(ops.maximum(ops.real(y_pred), parameters[0]), parameters[1])
    target = ops.real(y_true)
    return (-target * ops.log(clipped) - (1 - target) * ops.log1p(-clipped),)


class Float32ClippedLogLoss(LogLoss):
    """Keras rounds the upper bound, 1 - eps, to float32: for eps=1e-7 it is 1 - 1.19e-7."""

    def statistic(self) -> Sums:
        sums = super().statistic()
        bounds = self.eps, float(np.float32(1 - self.eps))
        term = sums.term._replace(function=_binary_crossentropy, parameters=bounds)
        return replace(sums, term=term)


class AdjustedR2(R2Score):
    regressors: int = 0

    def formula(self, view: Centred) -> Array:
        score = super().formula(view)
        if not self.regressors:
            return score
        rows = view.weight[..., 0] if view.weight.ndim else view.weight
        spare = rows - self.regressors - 1
        return ops.where(spare > 0, 1 - (1 - score) * (rows - 1) / spare, score)
