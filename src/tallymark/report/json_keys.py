"""The keys that records have in JSON, CSV and frames. They do not follow a renamed field."""

from typing import Any

from tallymark.evaluation.results import ClassScore, Confusion, RequirementResult, UnitCount
from tallymark.evaluation.slice_results import Range, Slice
from tallymark.metrics.classification.auc import BoundedAuc
from tallymark.metrics.classification.calibration import CalibrationBins, Reliability
from tallymark.metrics.classification.curves import CountsAtThresholds, Det, PrecisionRecall, Roc
from tallymark.metrics.classification.precision_recall import ClassScores, LikelihoodRatios
from tallymark.metrics.classification.thresholds import Lift, OperatingPoint
from tallymark.uncertainty.results import Difference, Gap, Interval, Standing

JSON_KEYS: dict[type, tuple[str, ...]] = {
    BoundedAuc: ("value", "low", "high"),
    CalibrationBins: ("prob_true", "prob_pred", "rows"),
    ClassScore: ("label", "precision", "recall", "f1", "support"),
    ClassScores: ("precision", "recall", "fscore", "support"),
    Confusion: ("truth", "pred", "rows"),
    CountsAtThresholds: ("tns", "fps", "fns", "tps", "thresholds"),
    Det: ("fpr", "fnr", "thresholds"),
    Difference: (
        "a", "b", "difference", "low", "high", "p_value", "adjusted_p_value", "method", "outcome",
        "rows_needed", "clusters_needed",
    ),
    Gap: ("difference", "low", "high", "ratio", "ratio_low", "ratio_high", "p_value"),
    Interval: ("value", "low", "high", "method"),
    Lift: ("share", "threshold", "gain", "lift", "bin_lift"),
    LikelihoodRatios: ("positive", "negative"),
    OperatingPoint: ("threshold", "fscore", "precision", "recall", "specificity"),
    RequirementResult: ("requirement", "is_met", "value", "group", "reason"),
    PrecisionRecall: ("precision", "recall", "thresholds"),
    Range: ("low", "high"),
    Reliability: ("prob_true", "prob_pred"),
    Roc: ("fpr", "tpr", "thresholds"),
    Standing: (
        "model", "value", "low", "high", "rank", "rank_low", "rank_high", "could_be_best", "runs",
        "spread",
    ),
    UnitCount: ("units", "left_out"),
}  # fmt: skip
"""A key for each field, in order. Pickles store fields by position too, so add them at the end."""


def to_record(value: Any) -> dict[str, Any]:
    """A named tuple by its keys. One from a user's own metric goes by its field names."""
    return dict(zip(JSON_KEYS.get(type(value)) or value._fields, value, strict=True))


def slice_to_record(data_slice: Slice, metric: str) -> dict[str, Any]:
    return {
        "text": str(data_slice),
        "conditions": data_slice.conditions,
        "metric": metric,
        "rows": data_slice.rows,
        "value": data_slice.value,
        "low": data_slice.low,
        "high": data_slice.high,
        "rest": data_slice.rest,
        "rest_low": data_slice.rest_low,
        "rest_high": data_slice.rest_high,
        "error_share": data_slice.error_share,
        "p_value": data_slice.p_value,
        "support": data_slice.support,
        "support_of": data_slice.support_of,
        "error_kind": data_slice.error_kind,
    }
