"""A user's own metric, from a function of one pair, of whole rows or of all the rows."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace
from tallymark.inputs.block import Block
from tallymark.inputs.spec import ONLY_LABELS_MISS, InputSpec, Label, NanPolicy
from tallymark.metrics.base import Metric
from tallymark.metrics.options import require
from tallymark.metrics.regression.mean_errors import MeanError
from tallymark.statistics.retained_rows import RetainedRows, Rows
from tallymark.statistics.row_means import RowMeans, get_row_arrays, get_value_term
from tallymark.statistics.sums import Term


class OfFunction(Metric):
    function: Any

    undefined: ClassVar[str] = "its function gave NaN"
    stored_as: ClassVar[str]

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, **options: Any
    ) -> None:
        require(callable(function), f"{type(self).__name__} needs a function, not {function!r}.")
        self._configure((), {"function": function, "name": name, **options})
        self._set_up()

    def default_name(self) -> str:
        return str(
            getattr(getattr(self.function, "func", self.function), "__name__", self.stored_as)
        )

    def identity(self) -> Any:
        settings = {key: repr(value) for key, value in self.settings().items()}
        return {self.stored_as: settings | {"function": _describe_function(self.function)}}


def _describe_function(function: Any) -> list[str]:
    """Lambdas share a name, so their code and what they close over must tell them apart."""
    if hasattr(function, "keywords"):
        return [*_describe_function(function.func), repr((function.args, function.keywords))]
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function):
        return [getattr(function, "__qualname__", type(function).__qualname__)]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    name = [function.__qualname__, *(repr(c) for c in cells if isinstance(c, int | float))]
    if function.__name__ == "<lambda>":
        name += [function.__code__.co_code.hex(), repr(function.__code__.co_consts)]
    return name


@cache
def _create_function_term(function: Callable[[Any, Any], Any]) -> Term:
    ops.jitable(function)

    def term(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
        return (ops.real(function(ops.real(truth), ops.real(pred))),)

    return Term(term)


class MeanOf(OfFunction, MeanError):
    """The weighted mean of `function(truth, prediction)`, which gets each pair as two floats.

    Numba compiles the function into the same loop as the built-in metrics, so it may use
    arithmetic, `if` and `math`. On a GPU or under `jit` it is traced or called on whole arrays, and
    must keep to operators, `abs` and `tallymark.ops`.

    >>> def within_one(truth, prediction):
    ...     return abs(truth - prediction) <= 1
    >>> tm.MeanOf(within_one, higher_is_better=True)([1, 5, 9, 9], [2, 5, 0, 8.5])
    0.75
    """

    higher_is_better: bool = False  # type: ignore[misc]

    stored_as: ClassVar[str] = "mean_of"

    def term(self) -> Term:
        function = getattr(self.function, "py_func", self.function)  # Numba's own wrapper.
        require(inspect.isfunction(function), f"MeanOf needs a plain function, not {function!r}.")
        return _create_function_term(function)


class OfRows(OfFunction):
    higher_is_better: bool | None = None  # type: ignore[misc]
    class_axis: int = -1
    ignore_index: Label | None = None
    nan_policy: NanPolicy = "raise"

    @property
    def is_scalar(self) -> bool:
        return True

    def reading(self) -> InputSpec:
        require(self.nan_policy != "miss", ONLY_LABELS_MISS)
        # An ignored label cannot be cut out of a matrix row, so each label is then a row.
        matrix: Literal["columns", "elements"] = (
            "columns" if self.ignore_index is None else "elements"
        )
        return InputSpec(
            "labels", matrix, self.nan_policy, self.ignore_index, class_axis=self.class_axis
        )


class MeanOfRows(OfRows):
    """The weighted mean of `function(y_true, y_pred)`, which gives a value for each row.

    It gets some of the rows at a time: as NumPy arrays, or on a device as that library's.

    >>> def top_score(truth, scores):
    ...     return scores.max(axis=1)
    >>> tm.MeanOfRows(top_score)([0, 1], [[0.5, 0.5], [0.0, 1.0]])
    0.75
    """

    stored_as: ClassVar[str] = "mean_of_rows"

    def statistic(self) -> RowMeans:
        return RowMeans(self.reading(), Term(get_value_term), function=self.function)

    def formula(self, view: list[Array]) -> Array:
        return view[0] / view[1]


def _copy_arrays(block: Block) -> tuple[Array, Array]:
    truth, pred = get_row_arrays(block)
    return get_namespace(truth).asarray(truth, copy=True), get_namespace(pred).asarray(
        pred, copy=True
    )


class FromArrays(OfRows):
    """`function(y_true, y_pred)` of all the rows, as NumPy arrays. The rows are retained.

    Weights go to its `sample_weight`. If it has none, whole weights repeat the rows.

    >>> def gap_in_medians(truth, pred):
    ...     return sorted(pred)[len(pred) // 2] - sorted(truth)[len(truth) // 2]
    >>> tm.FromArrays(gap_in_medians)([1, 2, 3], [1, 2.75, 9])
    0.75
    """

    stored_as: ClassVar[str] = "from_arrays"

    @property
    def scores_groups_at_once(self) -> bool:
        return False

    def statistic(self) -> RetainedRows:
        return RetainedRows(self.reading(), _copy_arrays)

    def formula(self, view: Rows) -> Array:
        truth, pred, weight, _ = view
        if weight is None:
            value = self.function(truth.copy(), pred.copy())  # It must not change the state.
        else:
            weight = weight.reshape(len(weight), -1).max(axis=1).astype(float)
            if "sample_weight" in inspect.signature(self.function).parameters:
                kept = weight > 0
                value = self.function(truth[kept], pred[kept], sample_weight=weight[kept])
            else:
                require(
                    not (weight % 1).any(),
                    f"{self.name} needs a sample_weight parameter for these weights.",
                )
                value = self.function(
                    *(a.repeat(weight.astype(int), axis=0) for a in (truth, pred))
                )
        require(
            np.ndim(value) == 0, f"{self.name} must give one number, not shape {np.shape(value)}."
        )
        return np.float64(value)
