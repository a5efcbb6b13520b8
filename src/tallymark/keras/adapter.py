"""Any metric or suite of fixed-size state as a Keras metric."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np

from tallymark.adapter_utils.log_keys import LogKeys, Names, as_word, get_short_name
from tallymark.array_utils import (
    Array,
    cast,
    get_namespace,
    get_widest_types,
    is_torch,
    is_traced,
    to_device,
)
from tallymark.errors import InputError
from tallymark.host_internals.keras import (
    import_backend_helpers,
    set_direction,
    untrack_variable,
)
from tallymark.inputs.batch import Arrays
from tallymark.inputs.containers import as_array, as_numpy, remove_mask
from tallymark.inputs.spec import get_broadcast_shape, infer_layout
from tallymark.keras.config import describe, rebuild
from tallymark.keras.packing import Packing
from tallymark.keras.result_vector import ResultVector
from tallymark.metrics.base import Metric
from tallymark.metrics.composite import Suite, get_member_metrics, unwrap_grouped
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric
from tallymark.runtime.fixed_shape import require_fixed
from tallymark.runtime.torch_compile import Handle, exclude_from_graphs, is_compiling
from tallymark.statistics.base import Statistic
from tallymark.statistics.class_counts import ClassCounts
from tallymark.statistics.histograms import ThresholdHistogram
from tallymark.statistics.maximum import MaxAbsoluteError
from tallymark.statistics.sums import Sums

serializable: Any = keras.saving.register_keras_serializable(package="tallymark")
_BACKEND = keras.backend.backend()
get_keras_mask, in_stateless_scope, in_symbolic_scope = import_backend_helpers()


class Number(float):
    """An exact total or count, which reads like the scalar variable that Keras has there."""

    def numpy(self) -> np.float64:
        return np.float64(self)

    @property
    def value(self) -> float:
        return float(self)


@serializable
class KerasMetric(keras.Metric):  # type: ignore[misc]
    """`KerasMetric(tm.F1Score(average="macro"))`. A suite logs each member under its own name,
    and a metric by class or by group logs a key for each.

    A traced step cannot raise for bad input, and logs NaN. The error comes with the next result
    that is not traced, at the end of the epoch.
    """

    gives_vectors: ClassVar[bool] = False
    """Whether the values of the classes stay one tensor, as those of Keras's own metrics do."""

    def __init__(
        self, metric: Any, name: str | None = None, dtype: Any = None, *,
        class_names: Names = None, group_names: Names = None,
    ) -> None:  # fmt: skip
        metric = as_metric(metric)
        require(not metric.is_unary, "For a mean of values, keras.metrics.Mean serves.")
        inner = unwrap_grouped(metric)
        name = name or as_word(get_short_name(inner, str(inner.name)))
        self._set_up(metric, name, dtype, class_names, group_names)
        if self._names is not None and not isinstance(inner, Suite):
            self._names.keys = dict.fromkeys(self._names.keys, name)

    def _set_up(
        self, metric: Metric, name: str | None, dtype: Any, class_names: Names, group_names: Names
    ) -> None:
        names = None if self.gives_vectors else LogKeys(metric, "Keras", class_names, group_names)
        require_fixed(metric.statistics, str(metric.name))
        super().__init__(name=name, dtype=dtype)
        self._metric, self._names, self._handle = metric.fresh(), names, Handle(self)
        self._packing: Packing | None = None
        self._keys: tuple[str, ...] | None = None
        self._is_scalar = metric.is_scalar
        given = {"class_names": class_names, "group_names": group_names}
        self._given_names = tuple((key, value) for key, value in given.items() if value is not None)
        if metric.higher_is_better is not None:
            set_direction(self, metric.higher_is_better)
        if all(_suits_any_batch(statistic) for statistic in metric.statistics):
            self._build()  # Otherwise the first batch tells the state's shape.

    @exclude_from_graphs
    def _build(self, *shapes: tuple[int, ...]) -> None:
        packing = Packing(self._metric, *shapes)
        self._readout = ResultVector(
            get_member_metrics(unwrap_grouped(self._metric)), packing.blanks
        )
        if self._names is not None and not self._is_scalar:
            self._keys = tuple(
                as_word(k) if "/" not in k else k for k in self._readout.keys(self._names)
            )
        self._add_state(packing)

    def _add_state(self, packing: Packing) -> None:
        example = keras.ops.zeros(())
        wide = "float64" if _BACKEND == "tensorflow" else str(get_widest_types(example)[0])
        self.state = self.add_variable(
            packing.initial.shape,
            lambda shape, dtype: keras.ops.convert_to_tensor(packing.initial, dtype),
            "float64" if "64" in wide else "float32",
            name="state",
        )
        self._packing = packing

    def prepared(self, truth: Array, pred: Array, weight: Array) -> tuple[Array, Array, Array]:
        """What the metric is to read of a batch."""
        return truth, pred, weight

    def update_state(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, groups: Any = None
    ) -> None:
        mask = get_keras_mask(y_pred)
        given = [
            x if x is None or keras.ops.is_tensor(x) else _from_outside(x)
            for x in (y_true, y_pred, sample_weight, groups)
        ]
        if 0 in tuple(given[0].shape):
            return
        batch = (*self.prepared(*given[:3]), given[3], mask)
        if self._packing is None:
            self._build(*(tuple(1 if n is None else n for n in array.shape) for array in batch[:2]))
        vector = self.state.value
        if _BACKEND == "tensorflow":
            self.state.assign(_through_numpy(self._updated_on_host, (vector, *batch), vector.shape))
        elif is_compiling():
            from tallymark.runtime.torch_operator import call

            self.state.assign(call(self._handle, "_updated", (vector, *batch), vector))
        else:
            self.state.assign(self._updated(vector, *batch))

    def _updated(self, vector: Array, *batch: Array) -> Array:
        assert self._packing is not None
        if _finds_only_shapes():
            return vector
        # Moving a host batch to a GPU would narrow it to JAX's 32 bits.
        if not in_stateless_scope() and (_are_on_host(vector) or _are_on_host(*batch)):
            return to_device(self._updated_on_host(as_numpy(vector), *batch), vector)
        arrays = self._masked(*(x if x is None else _beside(x, vector) for x in batch))
        return self._packing.updated_on_device(vector, arrays)

    def _updated_on_host(self, vector: Array, *batch: Array) -> Array:
        assert self._packing is not None
        return self._packing.updated_on_host(
            vector, self._masked(*(x if x is None else as_array(x) for x in batch))
        )

    def _masked(
        self, truth: Array, pred: Array, weight: Array, groups: Array, mask: Array
    ) -> Arrays:
        """The batch, with masked steps given weight 0."""
        if weight is not None and tuple(weight.shape[:1]) == (1,) and truth.ndim:
            # Keras shares a weight whose first axis has length 1 among the rows.
            weight = get_namespace(weight).broadcast_to(weight, (truth.shape[0], *weight.shape[1:]))
        if mask is None:
            return Arrays(truth, pred, weight, groups)
        xp, reading = get_namespace(pred), self._metric.statistics[0].reading
        target = infer_layout(tuple(truth.shape), tuple(pred.shape), reading).elements
        kept = xp.reshape(mask, get_broadcast_shape(tuple(mask.shape), target, "The mask"))
        if weight is not None:
            weight = xp.reshape(
                weight, get_broadcast_shape(tuple(weight.shape), target, "sample_weight")
            )
            kept = xp.where(kept, weight, 0)
        return Arrays(
            truth, pred, xp.broadcast_to(cast(kept, get_widest_types(pred)[0]), target), groups
        )

    def result(self) -> Any:
        if self._packing is None:
            nothing = keras.ops.convert_to_tensor(np.nan, self.dtype)
            return (
                nothing
                if self._is_scalar or self._names is None
                else dict.fromkeys(self._names.known() or (), nothing)
            )
        vector, size = self.state.value, self._readout.size
        if _BACKEND == "tensorflow":
            values = _through_numpy(self._values_on_host, (vector,), (size,))
        elif is_compiling():
            from tallymark.runtime.torch_operator import call

            values = call(self._handle, "_values", (vector,), vector.new_empty(size))
        else:
            values = self._values(vector)
        values = keras.ops.convert_to_tensor(values[0] if self._is_scalar else values, self.dtype)
        return (
            values if self._keys is None else {key: values[k] for k, key in enumerate(self._keys)}
        )

    def _values(self, vector: Array) -> Array:
        assert self._packing is not None
        if _finds_only_shapes():
            return keras.ops.zeros(self._readout.size)
        # JAX's trainer scopes a step that it runs eagerly, and its errors wait for the epoch's end.
        if _BACKEND == "jax" and (in_stateless_scope() or is_traced(vector)):
            return self._readout.traced(self._packing.states(vector))
        return to_device(self._values_on_host(as_numpy(vector)), vector)

    def _values_on_host(self, vector: Array) -> Array:
        assert self._packing is not None
        return self._readout.on_host(self._packing.host_states(vector))

    def reset_state(self) -> None:
        if self._packing is None:
            return
        if self._packing.take_place_in_group():  # It was made before its process group.
            untrack_variable(self, self.state)
            self._add_state(self._packing)
        self.state.assign(self._packing.initial)

    def to_metric(self) -> Metric:
        """An ordinary Tallymark metric with the rows so far."""
        metric = self._metric.fresh()
        if self._packing is not None:
            metric.restore(self._packing.host_states(keras.ops.convert_to_numpy(self.state.value)))
        return metric

    @property
    def total(self) -> Number:
        return Number(self.to_metric().total)

    @property
    def count(self) -> Number:
        return Number(self.to_metric().count)

    def get_config(self) -> dict[str, Any]:
        # JSON would turn a mapping's keys into text.
        names = {
            key: list(map(list, v.items())) if isinstance(v, Mapping) else list(v)
            for key, v in self._given_names
        }
        return {"name": self.name, "dtype": self.dtype, "metric": describe(self._metric), **names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if "metric" in config:
            config = config | {"metric": rebuild(config["metric"])}
        for key in "class_names", "group_names":
            if config.get(key) and isinstance(config[key][0], list | tuple):
                config[key] = dict(config[key])
        return cls(**config)


def _from_outside(value: Any) -> Array:
    return value.numpy() if isinstance(value, keras.Variable) else remove_mask(as_numpy(value))


def _are_on_host(*arrays: Array) -> bool:
    return all(x is None or type(as_array(x)) is np.ndarray for x in arrays)


def _beside(array: Array, vector: Array) -> Array:
    if isinstance(array, np.ndarray):
        return to_device(array, vector)
    return array.detach() if is_torch(array) else array


def _finds_only_shapes() -> bool:
    """On PyTorch, Keras does that with made-up values, and mixes devices."""
    return bool(_BACKEND == "torch" and in_symbolic_scope())


def _suits_any_batch(statistic: Statistic) -> bool:
    """Whether its state has one shape, so that a loop can ask for the variable before any batch."""
    reading = statistic.reading
    if isinstance(statistic, Sums):
        return type(statistic) is Sums and not statistic.by_column
    if isinstance(statistic, MaxAbsoluteError):
        return True
    has_known_classes = (
        isinstance(statistic, ClassCounts) and reading.labels and not reading.renames_columns
    )
    return bool(
        reading.matrix == "elements"
        and (has_known_classes or isinstance(statistic, ThresholdHistogram))
    )


def _through_numpy(function: Callable[..., Array], arrays: Sequence[Any], shape: Any) -> Any:
    """TensorFlow has no Array API, so its graph calls back to the compiled loops."""
    import tensorflow as tf

    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        raise InputError("On TensorFlow, Tallymark's metrics run on one replica only.")
    if tf.inside_function() and tf.__internal__.get_enclosing_xla_context() is not None:
        raise InputError(
            "On TensorFlow, Tallymark's metrics cannot be compiled by XLA, which Keras turns on "
            "where there is a GPU: pass jit_compile=False to compile()."
        )

    def with_gaps(*present: Array) -> Array:
        given = iter(present)
        return function(*(None if x is None else np.asarray(next(given)) for x in arrays))

    present = [x for x in arrays if x is not None]
    return tf.reshape(tf.numpy_function(with_gaps, present, tf.float64), shape)
