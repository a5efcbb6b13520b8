"""Keras metrics that count exactly, for `model.compile(metrics=[...])`."""

from typing import TYPE_CHECKING

from tallymark.errors import needs_extra

with needs_extra("keras"):
    import keras

    from tallymark.keras.adapter import KerasMetric
    from tallymark.keras.classes import (
        AUC,
        Accuracy,
        BinaryAccuracy,
        BinaryCrossentropy,
        BinaryIoU,
        CategoricalAccuracy,
        CategoricalCrossentropy,
        F1Score,
        FBetaScore,
        IoU,
        MeanAbsoluteError,
        MeanIoU,
        MeanSquaredError,
        OneHotIoU,
        OneHotMeanIoU,
        Precision,
        R2Score,
        Recall,
        RootMeanSquaredError,
        SparseCategoricalAccuracy,
        SparseCategoricalCrossentropy,
        SparseTopKCategoricalAccuracy,
        TopKCategoricalAccuracy,
    )

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "BinaryIoU",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "F1Score",
    "FBetaScore",
    "IoU",
    "KerasMetric",
    "MeanAbsoluteError",
    "MeanIoU",
    "MeanSquaredError",
    "OneHotIoU",
    "OneHotMeanIoU",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "TopKCategoricalAccuracy",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        advice = f": keep keras.metrics.{name}, or wrap one of ours in KerasMetric"
        is_theirs = not name.startswith("_") and hasattr(keras.metrics, name)
        raise AttributeError(f"tallymark.keras has no {name}{advice * is_theirs}.")
