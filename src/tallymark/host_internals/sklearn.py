"""Every dependency on scikit-learn's private names. Importing this does not import scikit-learn."""

from typing import Any

SCORER_MODULE = "sklearn.metrics._scorer"
"""The module that calls the function given to `make_scorer`."""

SCORER_ATTRIBUTES = frozenset({"_score_func", "_sign", "_kwargs", "_accept_sample_weight"})
"""What `TunedThresholdClassifierCV` and the searches read from a scorer."""


def is_label_encoding_proxy(estimator: Any) -> bool:
    """Whether `LogisticRegressionCV` or `RidgeClassifierCV` built `estimator` only for its scorer.

    Such an estimator was never fitted, and its `classes_` are the indices of the real classes.
    """
    is_linear_model = type(estimator).__module__.startswith("sklearn.linear_model.")
    return (
        is_linear_model
        and hasattr(estimator, "classes_")
        and not hasattr(estimator, "n_features_in_")
    )
