"""Messages for habits from other libraries, which would otherwise fail obscurely or in silence."""

import sys
from typing import Any, NoReturn

from tallymark.errors import InputError
from tallymark.host_internals.keras import WRAPPER_MODULES
from tallymark.host_internals.sklearn import SCORER_MODULE

_COUNTED = "Classes are found from the data. To fix them, pass labels=range(n)."
TORCHMETRICS_OPTIONS = {
    "num_classes": _COUNTED,
    "num_labels": "A multilabel matrix shows its own number of labels: leave it out.",
    "num_outputs": "Shapes show the outputs. For a value each, pass multioutput='raw_values'.",
    "task": "Shapes show the task. Binary scores need threshold=, and classes average=.",
    "from_logits": "The highest logit wins as it is. For binary logits, pass threshold=0.",
    "include_background": "Pass exclude=0 to leave the background out of the average.",
    "validate_args": "The checks are part of the sums, and are always on.",
}

_KEEPS_ROWS = (
    "A metric object keeps its rows, so make_scorer would add the folds together. Use "
    "tallymark.sklearn.scorer(metric)."
)


def create_renamed_method_guard(theirs: str, ours: str) -> Any:
    def refuse(metric: object) -> NoReturn:
        raise AttributeError(f"{type(metric).__name__} has no {theirs}(): call {ours}.", name="")

    return property(refuse)


def reject_use_as_callback(is_stateful: bool) -> None:
    """Raise if Keras, or for a stateful metric `make_scorer`, called the function that calls this.

    Both accept any callable and run no hook on it, so only the calling frame identifies them.
    """
    module = str(sys._getframe(2).f_globals.get("__name__"))
    if module.startswith(WRAPPER_MODULES):
        raise InputError(
            "Keras would average this over its batches, which is wrong for most metrics. In "
            "compile(), wrap it in tallymark.keras.KerasMetric."
        )
    if is_stateful and module == SCORER_MODULE:
        raise InputError(_KEEPS_ROWS)


def reject_use_as_function(metric: object) -> NoReturn:
    """XGBoost and some of scikit-learn's tools read a function's name before they call it."""
    raise AttributeError(
        f"{type(metric).__name__} has no __name__. {_KEEPS_ROWS} For XGBoost, use "
        "tallymark.xgboost.early_stopping(metric, rounds).",
        name="",
    )
