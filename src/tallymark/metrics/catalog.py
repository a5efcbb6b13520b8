"""Every metric, as a class and as a function. `catalog.pyi` shows their signatures."""

# ruff: noqa: F401  Importing a module registers its metrics.
from tallymark.metrics.classification import (
    accuracy,
    agreement,
    auc,
    calibration,
    confusion,
    curves,
    hinge,
    precision_recall,
    probabilities,
    thresholds,
)
from tallymark.metrics.forecasting import probabilistic
from tallymark.metrics.registry import REGISTERED, create_metric_function
from tallymark.metrics.regression import (
    d2,
    deviances,
    explained_variance,
    mean_errors,
    order_statistics,
    vectors,
)
from tallymark.metrics.retrieval import (
    label_ranking,
    pass_at_k,
    ranked_lists,
)

METRICS = REGISTERED

_classes = {metric.__name__: metric for metric in METRICS.values()}
_functions = {name: create_metric_function(metric) for name, metric in METRICS.items()}
globals().update(_classes | _functions)
__all__ = [*_classes, *_functions]
