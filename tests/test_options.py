"""No option that should change a result is ignored: it takes effect, or is refused."""

import warnings

import numpy as np
import pytest

import tallymark as tm
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.families import Regression
from tests import cases
from tests.support import assert_same, on_numpy

OTHER_VALUES = {
    "labels": [[2, 1], [1, 0], [3, 2, 1, 0]],
    "threshold": [0.3, 1.5],
    "average": ["micro", None],
    "normalize": [False, "true"],
    "weights": ["linear"],
    "multi_class": ["ovo"],
    "gain": ["exponential"],
    "quantiles": [[0.9]],
    **{name: [100] for name in ("false_positive_cost", "false_negative_cost")},
    "norm": ["max"],
    "strategy": ["quantile"],
    "multioutput": ["raw_values"],
    "target_names": [["a"]],
    **{name: [0] for name in ("class_axis", "pos_label", "ignore_index")},
    **{name: [1, 3] for name in ("exclude", "top_k", "k", "beta", "n_bins", "digits", "power")},
    **{name: [0.3] for name in ("max_fpr", "eps", "alpha", "delta")},
    **{name: [0.99] for name in ("min_precision", "min_recall", "min_specificity")},
}
# Their own tests give them the missing, undefined or soft values that they act on.
FOR_RARE_INPUT = {
    *("name", "dtype", "nan_policy", "zero_division", "warn_for", "force_finite"),
    *("replace_undefined_by", "soft", "absolute", "ties"),
}
FLAT = {"labels", "binary_labels", "binary_scores"}
MATRICES = {"label_matrix", "score_matrix", "one_hot_rows"}
KINDS = [*FLAT, *MATRICES, "probability_rows", "values", "outputs"]


def has_nothing_to_act_on(name, option, data):
    is_area = name in ("roc_auc_score", "average_precision_score")
    is_elementwise = name in ("accuracy", "hamming_loss")
    is_calibration = name.startswith("calibration")
    return {
        # These choose among the readings of equal shapes with several axes.
        "class_axis": data in FLAT or is_elementwise or name == "selection_rate",
        "multilabel": data not in MATRICES or is_elementwise,
        "one_hot": data == "one_hot_rows",
        # A sigmoid keeps the order, and one area needs no average.
        "from_logits": is_area and data != "probability_rows",
        "average": is_area and data in FLAT,
        "multi_class": data in FLAT,
        # Accuracy's labels only name score columns, and a binary average is of one class.
        "labels": name == "accuracy" or data == "binary_labels",
        # The result is the same whichever class is called positive.
        "pos_label": data in ("labels", "binary_labels")
        or (data in ("probability_rows", "one_hot_rows") and not (is_area or is_calibration))
        or name in ("accuracy", "accuracy_score", "zero_one_loss", "hamming_loss")
        or name in ("ks_statistic", "selection_rate"),
        # Two values leave nothing to bin, drop or set apart, and recall sees no negatives.
        **dict.fromkeys(("n_bins", "strategy", "drop_intermediate"), data == "binary_labels"),
        "weights": "binary" in data,
        "ignore_index": name in ("recall_score", "false_negative_rate"),
        "gain": True,  # Both gains agree on 0 and 1, and these data have no other relevance.
        "ignore_ties": True,  # It only lets scikit-learn be less exact.
    }.get(option, False)


def outcome(kind, options, batch):
    try:
        with warnings.catch_warnings(action="ignore"), on_numpy():
            return kind(**options).score(*batch)
    except tm.InputError:
        return None


def is_same(first, second):
    try:
        assert_same(first, second)
    except AssertionError, TypeError, ValueError:
        return False
    return second is not None


def without_effect(name):
    kind = METRICS[name]
    for data in KINDS:
        batch = getattr(cases, data)(np.random.default_rng(0), 120)
        base = {"fbeta_score": {"beta": 2.0}, "weighted_interval_score": {"quantiles": [0.3]}}.get(
            name, {}
        )
        base |= {"k": 2} if name in ("precision_at_k", "recall_at_k", "hit_rate") else {}
        base |= {"threshold": 0.5} if "threshold" in kind.declared and "score" in data else {}
        if "average" in kind.declared and "binary" not in data:
            base["average"] = "macro"
        is_regression = issubclass(kind, Regression)
        if (
            is_regression != (data in ("values", "outputs"))
            or (usual := outcome(kind, base, batch)) is None
        ):
            continue
        for option in kind.declared.keys() - FOR_RARE_INPUT:
            if all(
                is_same(usual, outcome(kind, base | {option: v}, batch))
                for v in OTHER_VALUES.get(option, [True, False])
            ):
                yield option, data


@pytest.mark.parametrize("name", METRICS)
def test_every_option_acts_or_is_refused(name):
    assert [x for x in without_effect(name) if not has_nothing_to_act_on(name, *x)] == []
