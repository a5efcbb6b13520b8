"""The public path of each class and function, which is the path that a pickle stores.

When a definition moves or is renamed, change its location here. Never change or remove a name.
"""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

TOP_LEVEL_LOCATIONS = {
    "Comparison": "report.result_views.Comparison",
    "FromArrays": "metrics.custom.FromArrays",
    "Grouped": "metrics.composite.Grouped",
    "InputError": "errors.InputError",
    "Interval": "uncertainty.results.Interval",
    "Leaderboard": "report.leaderboard_view.Leaderboard",
    "Mean": "metrics.mean.Mean",
    "MeanOf": "metrics.custom.MeanOf",
    "MeanOfRows": "metrics.custom.MeanOfRows",
    "Metric": "metrics.base.Metric",
    "PerClass": "metrics.per_class.PerClass",
    "PerUnit": "metrics.per_unit.PerUnit",
    "Report": "report.result_views.Report",
    "Suite": "metrics.composite.Suite",
    "UndefinedMetricWarning": "errors.UndefinedMetricWarning",
    "auc": "metrics.classification.curve_functions.auc",
    "compare": "api.array_evaluation.compare",
    "evaluate": "api.evaluate.evaluate",
    "find_slices": "api.find_slices.find_slices",
    "get_num_threads": "threads.get_num_threads",
    "interval": "api.array_evaluation.interval",
    "leaderboard": "api.array_evaluation.leaderboard",
    "mean": "metrics.mean.mean",
    "metric_at_thresholds": "metrics.classification.curve_functions.metric_at_thresholds",
    "set_num_threads": "threads.set_num_threads",
}
"""Where each name of `tallymark` is defined within the package, apart from the catalog's."""

STORED_LOCATIONS = {
    "BlockErrors": "uncertainty.time_blocks.BlockErrors",
    "BoosterMetric": "adapter_utils.boosting.BoosterMetric",
    "BoundedAuc": "metrics.classification.auc.BoundedAuc",
    "CalibrationBins": "metrics.classification.calibration.CalibrationBins",
    "ClassScore": "evaluation.results.ClassScore",
    "ClassScores": "metrics.classification.precision_recall.ClassScores",
    "ComparisonReport": "report.result_views.ComparisonReport",
    "Condition": "evaluation.slice_results.Condition",
    "Confusion": "evaluation.results.Confusion",
    "CountsAtThresholds": "metrics.classification.curves.CountsAtThresholds",
    "Det": "metrics.classification.curves.Det",
    "Difference": "uncertainty.results.Difference",
    "EvaluationResult": "evaluation.results.EvaluationResult",
    "ExtremeGap": "evaluation.results.ExtremeGap",
    "Feature": "analysis.slices.features.Feature",
    "FromRetainedLabels": "metrics.classification.retained_labels.FromRetainedLabels",
    "Gap": "uncertainty.results.Gap",
    "GroupResult": "report.group_results.GroupResult",
    "GroupResults": "report.group_results.GroupResults",
    "Grouping": "evaluation.spec.Grouping",
    "InputFormat": "inputs.spec.InputFormat",
    "InputSpec": "inputs.spec.InputSpec",
    "KerasNumber": "keras.adapter.Number",
    "LeaderboardPairs": "report.leaderboard_view._Pairs",
    "Lift": "metrics.classification.thresholds.Lift",
    "LightGBMEarlyStopping": "lightgbm._SingleMetricEarlyStopping",
    "LightGBMEstimatorMetric": "lightgbm._EstimatorEvalFunction",
    "LightGBMObjectiveReader": "lightgbm._ObjectiveReader",
    "LightGBMTrainMetric": "lightgbm._EvalFunction",
    "LightningCollection": "lightning._Collection",
    "LightningPart": "lightning._Part",
    "LikelihoodRatios": "metrics.classification.precision_recall.LikelihoodRatios",
    "LogKeys": "adapter_utils.log_keys.LogKeys",
    "McNemarTests": "uncertainty.comparisons.McNemar",
    "MetricSpec": "evaluation.spec.MetricSpec",
    "NumberFormat": "io.parsing.NumberFormat",
    "OfUnitValues": "metrics.unit_mean.OfUnitValues",
    "OfUnits": "metrics.unit_mean.OfUnits",
    "OperatingPoint": "metrics.classification.thresholds.OperatingPoint",
    "PairTests": "uncertainty.comparisons.Tests",
    "Plot": "evaluation.results.Plot",
    "PrecisionRecall": "metrics.classification.curves.PrecisionRecall",
    "Range": "evaluation.slice_results.Range",
    "Ranking": "uncertainty.ranking.Ranking",
    "Reliability": "metrics.classification.calibration.Reliability",
    "RequirementResult": "evaluation.results.RequirementResult",
    "ResultKey": "evaluation.results.ResultKey",
    "ResultRow": "evaluation.results.ResultRow",
    "Roc": "metrics.classification.curves.Roc",
    "SampleSize": "uncertainty.outcomes.SampleSize",
    "Slice": "evaluation.slice_results.Slice",
    "Slices": "evaluation.slice_results.Slices",
    "Standing": "uncertainty.results.Standing",
    "StudentTests": "uncertainty.comparisons.Student",
    "TimeBlockTests": "uncertainty.comparisons.OverTime",
    "UnitCount": "evaluation.results.UnitCount",
    "XGBoostEarlyStopping": "xgboost._RestartingEarlyStopping",
    "XGBoostEstimatorMetric": "xgboost._EstimatorEvalFunction",
    "XGBoostMetricEarlyStopping": "xgboost._MetricEarlyStopping",
    "XGBoostTrainMetric": "xgboost._TrainEvalFunction",
    "create_per_class": "metrics.per_class.create_per_class",
    "load_lightning_rows": "lightning._load_rows",
    "save_lightning_rows": "lightning._save_rows",
}
"""The same for `tallymark.stored`."""

_LOCATIONS = {"tallymark": TOP_LEVEL_LOCATIONS, "tallymark.stored": STORED_LOCATIONS}
# Modules whose whole `__all__` is public, and the module that users import it from.
_EXPORTING_MODULES = {
    "tallymark.keras": "tallymark.keras",
    "tallymark.metrics.catalog": "tallymark",
    "tallymark.torch": "tallymark.torch",
    "tallymark.transformers": "tallymark.transformers",
}

DEFINING_MODULES: dict[Any, str] = {}
"""The `__module__` that each class or function had before it got its public path."""


def import_attribute(
    module_name: str, paths: Mapping[str, str], name: str, prefix: str = ""
) -> Any:
    """For the `__getattr__` of `module_name`: import the object at `prefix + paths[name]`."""
    if name not in paths:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    defining_module, _, attribute = (prefix + paths[name]).rpartition(".")
    return getattr(importlib.import_module(defining_module), attribute)


def assign_public_paths(module: ModuleType) -> None:
    """Set `__module__` and `__qualname__` on the public objects of a module that has just run."""
    if public_module := _EXPORTING_MODULES.get(module.__name__):
        for name in module.__all__:
            _assign_path(getattr(module, name), public_module, name)
    if module.__name__ == "tallymark.errors":  # It is public itself, and tracebacks name it.
        return
    prefix = f"{module.__name__.removeprefix('tallymark.')}."
    for public_module, locations in _LOCATIONS.items():
        for name, location in locations.items():
            if location.startswith(prefix) and "." not in (attribute := location[len(prefix) :]):
                _assign_path(getattr(module, attribute), public_module, name)


def _assign_path(value: Any, public_module: str, name: str) -> None:
    DEFINING_MODULES.setdefault(value, value.__module__)
    value.__module__, value.__qualname__ = public_module, name
