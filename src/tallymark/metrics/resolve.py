"""A metric from an object, a function, or a name such as `f1:average=macro` or `ndcg@10`."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from tallymark.errors import InputError, suggest_spelling
from tallymark.metrics.base import Metric
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.composite import Suite, get_member_metrics, unwrap_grouped
from tallymark.metrics.custom import FromArrays
from tallymark.metrics.mean import Mean

SHORT_NAMES = {
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "smape": "symmetric_mean_absolute_percentage_error",
    "wape": "weighted_mean_absolute_percentage_error",
    "msle": "mean_squared_log_error",
    "rmsle": "root_mean_squared_log_error",
    "r2": "r2_score",
    "f1": "f1_score",
    "precision": "precision_score",
    "recall": "recall_score",
    "specificity": "specificity_score",
    "balanced_accuracy": "balanced_accuracy_score",
    "mcc": "matthews_corrcoef",
    "kappa": "cohen_kappa_score",
    "auroc": "roc_auc_score",
    "roc_auc": "roc_auc_score",
    "auc": "roc_auc_score",
    "ap": "average_precision_score",
    "average_precision": "average_precision_score",
    "brier": "brier_score_loss",
    "ece": "calibration_error",
    "pearson": "pearson_correlation",
    "spearman": "spearman_correlation",
    "kendall": "kendall_tau",
    "fpr": "false_positive_rate",
    "fnr": "false_negative_rate",
    "ks": "ks_statistic",
    "lift": "lift_table",
    "eer": "equal_error_rate",
    "wis": "weighted_interval_score",
    "dcg": "dcg_score",
    "ndcg": "ndcg_score",
    "mrr": "mean_reciprocal_rank",
    "map": "mean_average_precision",
}
LABEL_OPTIONS = ("labels", "pos_label", "ignore_index", "exclude")
"""Their values stay text until the file has shown what its labels are."""

_CUTOFF_NAMES = {
    "ap": "map", "p": "precision_at_k", "precision": "precision_at_k", "recall": "recall_at_k",
    "hit": "hit_rate", "hits": "hit_rate", "pass": "pass_at_k",
}  # fmt: skip
"""What these names mean before `@k`."""
_MAX_ABBREVIATION_LENGTH = 5
_WORDS = {"none": None, "true": True, "false": False}


def parse(spec: str) -> tuple[type[Metric], dict[str, Any]]:
    """The class and options of a metric. A list is written with commas: `labels=a,b,c`."""
    name, _, rest = (text.strip() for text in spec.partition(":"))
    name, at_sign, cutoff = (text.strip() for text in name.lower().replace("-", "_").partition("@"))
    metric = _find_metric(_CUTOFF_NAMES.get(name, name) if at_sign else name)
    options: dict[str, Any] = {}
    if at_sign:
        if not (key := next((key for key in ("k", "top_k") if key in metric.declared), "")):
            raise InputError(f"{name} has no cutoff k, so it takes no '@{cutoff}'.")
        options[key] = _parse_option_value(cutoff)
    for item in re.split(r"[,:]\s*(?=\w+\s*=)", rest) if rest else ():
        key, equals, text = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f"In {spec!r}, an option needs a value, as in f1:average=macro.")
        if key not in metric.declared or key == "name":
            raise InputError(
                f"{name} has no option {key!r}.{suggest_spelling(key, metric.declared)}"
            )
        if key in options:
            raise InputError(f"{spec!r} gives {key} twice, and it takes one value.")
        is_list = key in ("labels", "target_names", "exclude", "quantiles") or (
            key not in LABEL_OPTIONS and "," in text
        )
        items = [part.strip() for part in text.strip("[]").split(",")] if is_list else [text]
        values = items if key in LABEL_OPTIONS else list(map(_parse_option_value, items))
        options[key] = values if is_list else values[0]
    return metric, options


def _find_metric(name: str) -> type[Metric]:
    if metric := METRICS.get(SHORT_NAMES.get(name, name)):
        return metric
    # An abbreviation with one other letter is another metric, as MASE is.
    known = [*METRICS, *(x for x in SHORT_NAMES if len(x) > _MAX_ABBREVIATION_LENGTH)]
    hint = suggest_spelling(name, known) or suggest_spelling(f"{name}_score", METRICS)
    raise InputError(f"There is no metric {name!r}.{hint} `tallymark metrics` lists them all.")


def from_spec(spec: str) -> Metric:
    """For arrays, where a label that looks like a number is one."""
    kind, options = parse(spec)
    for key in options.keys() & LABEL_OPTIONS:
        given = options[key]
        options[key] = (
            list(map(_parse_option_value, given))
            if isinstance(given, list)
            else _parse_option_value(given)
        )
    return build(kind, {**options, "name": spec})


def _parse_option_value(text: str) -> Any:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            pass
    return _WORDS.get(text.lower(), text)


def build(metric: type[Metric], options: dict[str, Any]) -> Metric:
    try:
        return metric(**options)
    except TypeError as error:
        raise InputError(str(error)) from None


def as_metric(given: Any) -> Metric:
    """An object, a name such as "f1:average=macro", a function, or a list or dict of those."""
    if isinstance(given, Metric):
        return given
    if isinstance(given, str):
        return Mean() if given == "mean" else from_spec(given)
    if isinstance(given, Mapping):
        return Suite({name: as_metric(each) for name, each in given.items()})
    if isinstance(given, list | tuple):
        return Suite(map(as_metric, given))
    function, options = (
        (given.func, given.keywords)
        if isinstance(given, partial) and not given.args
        else (given, {})
    )
    if kind := getattr(function, "metric_class", None):
        return kind(**options)  # type: ignore[no-any-return]
    if (
        callable(given)
        and not isinstance(given, type)
        and not hasattr(given, "update_state")
        and not hasattr(given, "compute")
    ):
        return FromArrays(function=given)
    hint = f" Write {given.__name__}()." if isinstance(given, type) else ""
    raise InputError(
        f"Expected a metric such as Accuracy(), its function or its name, not {given!r}.{hint}"
    )


def require_directions(metric: Metric, user: str) -> None:
    for name, member in get_member_metrics(unwrap_grouped(metric)).items():
        if not member.has_direction:
            raise InputError(
                f"{user} must know which way {name} improves: {member.direction_advice}."
            )
