"""Input that says less than it seems to is measured as the plainer kind that it equals.

So even weights, a cluster for each row, and values of 0 and 1 get the exact methods.
"""

import numpy as np

from tallymark.array_utils import Array
from tallymark.evaluation.spec import EvaluationSpec
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.accuracy import Accuracy
from tallymark.metrics.classification.agreement import ZeroOneLoss


def needs_weights(lightest: float, heaviest: float, spec: EvaluationSpec) -> bool:
    if not (0 < lightest == heaviest < float("inf") and spec.uncertainty):
        return True
    metrics = [each.metric for each in spec.measures]
    are_ratios = all(each.is_scalar and not each.is_total for each in metrics)
    return lightest != 1 and bool(spec.pairs_from or not are_ratios)


def has_other_values(values: Array) -> bool:
    """Whether any is not 0, 1 or missing."""
    return bool(np.any((values != 0) & (values != 1) & (values == values)))


def create_proportion_metric(
    name: str, higher_is_better: bool, nan_policy: str
) -> tuple[Metric, int]:
    """For the mean of values of 0 and 1: a metric, and the truth against which it gives that."""
    kind = Accuracy if higher_is_better else ZeroOneLoss
    return kind(name, nan_policy=nan_policy), int(higher_is_better)  # type: ignore[arg-type]
