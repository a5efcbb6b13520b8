"""The options that metrics of one kind share, and helpers for their formulas."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark.array_utils import Array, cast, get_namespace, is_on_host, sum_last, to_device
from tallymark.errors import InputError
from tallymark.inputs.keys import as_keys, check_same_kind
from tallymark.inputs.spec import ONLY_LABELS_MISS, InputFormat, InputSpec, Label, NanPolicy
from tallymark.metrics.base import Metric
from tallymark.metrics.options import is_nan, require

type Excluded = Sequence[Label] | Label | None

_MATRIX_MEANINGS = {None: "columns if 2-D", True: "columns", False: "elements"}


class Classification(Metric):
    labels: Sequence[Label] | None = None
    one_hot: bool = False
    class_axis: int = -1
    ignore_index: Label | None = None
    nan_policy: NanPolicy = "raise"

    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def reading(self, predictions: Literal["labels", "scores"], **fields: Any) -> InputSpec:
        """How to read the input. Options that cannot matter are left out, so suites can share."""
        labels = None if self.labels is None else tuple(self.labels)
        if labels is not None:
            require(len(set(labels)) == len(labels), f"labels names a class twice: {labels}.")
            is_text = {isinstance(label, str) for label in labels}
            require(len(is_text) == 1, f"labels mixes text and numbers: {labels}.")
        threshold = self._options.get("threshold")
        each = threshold if isinstance(threshold, tuple) else (threshold,)
        require(not any(map(is_nan, each)), "threshold must be a number, not NaN.")
        if "multilabel" in self._options:
            fields.setdefault("matrix", _MATRIX_MEANINGS[self._options["multilabel"]])
        require(not is_nan(self.ignore_index), "To skip NaN labels pass nan_policy='omit'.")
        pos_label = None
        if predictions == "scores" or threshold is not None:
            require(self.nan_policy != "miss", ONLY_LABELS_MISS)
            pos_label = self._options.get("pos_label")
        return InputSpec(
            predictions,
            nan_policy=self.nan_policy,
            ignore_index=self.ignore_index,
            labels=labels,
            pos_label=pos_label,
            threshold=threshold,
            one_hot=self.one_hot,
            class_axis=self.class_axis,
        )._replace(**fields)

    def score_reading(self, matrix: str) -> InputSpec:
        """Of two named labels, the second is the one that single scores are of."""
        reading = self.reading("scores", matrix=matrix)
        labels = reading.labels
        is_named_pair = labels and len(labels) == 2 and set(labels) not in ({0, 1}, {-1, 1})
        if reading.pos_label is None and labels and is_named_pair:
            return reading._replace(pos_label=labels[1])
        return reading

    def create_one_hot_reading(self) -> InputSpec:
        """Each element of a multilabel matrix is a binary row, so that True and False both pool."""
        is_pooled = self._options["multilabel"] is not None
        return self.score_reading("elements" if is_pooled else "one-hot if 2-D")

    def kept_positions(self, classes: Array) -> Array:
        """Where the classes lie that `exclude` does not name."""
        given = self._options["exclude"]
        excluded = given if isinstance(given, tuple) else (given,)
        check_same_kind(classes, as_keys(excluded), ("The data has", "exclude= has"))
        return np.flatnonzero([label not in excluded for label in classes.tolist()])


class Regression(Metric):
    nan_policy: NanPolicy = "raise"

    higher_is_better: ClassVar[bool | None] = False
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def reading(self, by_column: bool) -> InputSpec:
        require(self.nan_policy != "miss", ONLY_LABELS_MISS)
        # Pooled elements need their columns only so that a row can be left out whole.
        has_columns = by_column or self.nan_policy == "omit"
        return InputSpec("values", "columns" if has_columns else "elements", self.nan_policy)


class Multioutput(Regression):
    multioutput: Literal["uniform_average", "raw_values"] | Sequence[float] = "uniform_average"

    def over_outputs(self, values: Array) -> Array:
        """One value for each output, along the last axis, combined as `multioutput` says."""
        if not getattr(values, "ndim", 0):  # The only output.
            if self.multioutput in ("uniform_average", "variance_weighted"):
                return values
            values = np.array([values])
        if self.multioutput == "raw_values":
            return values
        if isinstance(self.multioutput, str):
            return sum_last(values) / values.shape[-1]
        weights = np.array(self.multioutput)
        require(
            len(weights) == values.shape[-1],
            f"multioutput has {len(weights)} weights for {values.shape[-1]} outputs.",
        )
        require(
            bool(np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0),
            f"The weights in multioutput must be finite, not negative and not all 0: {weights}.",
        )
        return compute_weighted_mean(values, to_constant_like(weights, values))


class OfWholeRows(Regression):
    """The mean of a value that takes a whole row to work out."""

    def row_reading(
        self, wider: Literal["classes", "members"], forms: tuple[InputFormat, ...], otherwise: str
    ) -> InputSpec:
        return self.reading(by_column=True)._replace(wider=wider, needs=(forms, otherwise))

    def formula(self, view: list[Array]) -> Array:
        return view[0] / view[1]


def to_constant_like(values: Array, like: Array) -> Array:
    """Host `values` in the library and dtype of `like`."""
    return cast(values if is_on_host(like) else to_device(values, like), like.dtype)


def compute_weighted_mean(values: Array, weights: Array) -> Array:
    """Along the last axis. A value with weight 0 has no effect, even if it is NaN."""
    terms = get_namespace(values).where(weights > 0, values * weights, 0.0)
    return sum_last(terms) / sum_last(weights)


def raise_or_mask(problem: Array, value: Array, message: str) -> Array:
    """`value`, or an error if there is a problem. Under tracing, where none can be raised, NaN."""
    if not is_on_host(problem):
        xp = get_namespace(problem)
        return xp.where(xp.any(problem), xp.nan, value)
    if problem if type(problem) is np.bool_ else np.any(problem):
        raise InputError(message)
    return value
