"""Any metric of fixed-size state as pure functions of a pytree, for `jit`, `scan` and shards."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tallymark.array_utils import is_jax, is_traced, to_device
from tallymark.errors import InputError, needs_extra
from tallymark.inputs.batch import Arrays
from tallymark.inputs.containers import remove_mask
from tallymark.inputs.keys import as_keys
from tallymark.metrics.base import Metric
from tallymark.metrics.resolve import as_metric
from tallymark.runtime import fixed_shape
from tallymark.statistics.state import FIELDS, State

with needs_extra("jax"):
    import jax
    import jax.numpy as jnp

__all__ = ["MetricState", "Pure"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MetricState:
    """A pytree. Each sum is two floats, which hold a count exactly up to 2**48 even in 32 bits."""

    arrays: tuple[dict[str, Any], ...]
    labels: tuple[Any, ...] = field(metadata={"static": True})


@dataclass(frozen=True)
class Pure:
    """A metric, suite or grouped metric as four functions that keep nothing themselves."""

    metric: Metric

    def __init__(self, metric: Any) -> None:
        object.__setattr__(self, "metric", as_metric(metric))
        fixed_shape.require_fixed(self.metric.statistics, str(self.metric.name))

    def empty(self, y_true: Any = None, y_pred: Any = None) -> MetricState:
        """The state of no rows.

        Its shape can depend on the classes or outputs in a batch, and `scan` needs it to stay the
        same. In that case pass a batch, or anything with its shapes, as an example.

        Inside `shard_map`, `scan` also needs it to vary over the same mesh axes as the batches.
        Those are the example's, or without one the mesh's only axis.
        """
        example = () if y_true is None else (np.shape(y_true), np.shape(y_pred))
        state = _pack(
            [
                fixed_shape.create_empty_state(statistic, *example)
                for statistic in self.metric.statistics
            ]
        )
        varying_state: MetricState = jax.lax.pcast(
            state, _get_varying_axes(y_true, y_pred), to="varying"
        )
        return varying_state

    def update(
        self, state: MetricState, y_true: Any, y_pred: Any = None, sample_weight: Any = None,
        *, groups: Any = None,
    ) -> MetricState:  # fmt: skip
        y_true, y_pred, sample_weight = self.metric.in_order(y_true, y_pred, sample_weight)
        like = jnp.asarray(state.arrays[0]["rows"])
        arrays = [
            value if value is None or is_jax(value) else to_device(remove_mask(value), like)
            for value in (y_true, y_pred, sample_weight, groups)
        ]

        def measured(*arrays: Any) -> MetricState | None:
            states = fixed_shape.FixedShapeDispatcher(self.metric.statistics).measure(
                Arrays(*arrays)
            )
            return None if states[0] is None else _pack([state for state in states if state])

        mesh = next(
            (
                jax.typeof(a).sharding.mesh
                for a in arrays[:2]
                if jax.typeof(a).sharding.mesh.explicit_axes
            ),
            None,
        )
        if mesh is not None:
            # On explicit mesh axes JAX asks how each gather and scatter is sharded. Let it choose.
            replicated = jax.NamedSharding(mesh, jax.P())  # type: ignore[no-untyped-call]
            measured = jax.sharding.auto_axes(measured, out_sharding=replicated)
        batch = measured(*arrays)
        if batch is None:
            return state
        try:
            return self.merge(state, batch)
        except InputError as error:
            raise InputError(
                f"{error} To set the shape, pass an example batch to empty()."
            ) from None

    def merge(self, first: MetricState, second: MetricState) -> MetricState:
        triples = zip(
            self.metric.statistics, self._unpack(first), self._unpack(second), strict=True
        )
        return _pack([statistic.merge(a, b) for statistic, a, b in triples])

    def merge_across(self, state: MetricState, axis_name: str) -> MetricState:
        """Inside `shard_map` or `pmap`: the merge of every device's state, on each of them."""
        count, index = jax.lax.axis_size(axis_name), jax.lax.axis_index(axis_name)

        def gathered(leaf: Any) -> Any:
            # Adding zeros is exact, and unlike all_gather's, a sum's result is known to be shared.
            stack = jnp.zeros((count, *leaf.shape), leaf.dtype).at[index].set(leaf)
            return jax.lax.psum(stack, axis_name)  # type: ignore[no-untyped-call]

        every = jax.tree.map(gathered, state)
        parts: list[MetricState] = [jax.tree.map(lambda leaf: leaf[k], every) for k in range(count)]  # noqa: B023
        return reduce(self.merge, parts)

    def result(self, state: MetricState) -> Any:
        """The value as JAX arrays. Bad input, which traced code cannot raise, gives NaN."""
        return self.metric.finish_traced(self._unpack(state))

    def to_metric(self, state: MetricState) -> Metric:
        """An ordinary metric with these rows: it has exact counts, and raises for bad input."""
        metric = self.metric.fresh()
        states = [
            s._replace(rows=int(s.rows), weighted=bool(s.weighted)) for s in self._unpack(state)
        ]
        metric.add_states([each if each.rows else None for each in states])
        return metric

    def _unpack(self, state: MetricState) -> list[State]:
        states = []
        for statistic, arrays, labels in zip(
            self.metric.statistics, state.arrays, state.labels, strict=True
        ):
            fields: dict[str, Any] = {name: jnp.asarray(array) for name, array in arrays.items()}
            fields |= {"weighted": fields["weighted"] > 0, "labels": labels and _keys(labels)}
            if statistic.reading.grouped:
                fields["groups"] = np.arange(statistic.reading.n_groups or 0)
            states.append(State(**fields))
        return states


def _get_varying_axes(*examples: Any) -> tuple[str, ...]:
    """The `shard_map` axes over which the state will vary. There are none outside `shard_map`."""
    manual_axes = jax.sharding.get_abstract_mesh().manual_axes
    types = [jax.typeof(example) for example in examples if is_traced(example)]
    if not types:
        return tuple(manual_axes) if len(manual_axes) == 1 else ()
    return tuple(
        axis for axis in manual_axes if any(axis in t.manual_axis_type.varying for t in types)
    )


def _keys(labels: Any) -> Any:
    return np.arange(labels.start, labels.stop) if isinstance(labels, range) else as_keys(labels)


def _constant(labels: Any) -> Any:
    """Hashable, and short where the labels are consecutive."""
    if labels is None:
        return None
    is_run = labels.dtype.kind == "i" and labels[-1] - labels[0] == len(labels) - 1
    return range(labels[0], labels[-1] + 1) if is_run else tuple(labels.tolist())


def _pack(states: list[State]) -> MetricState:
    real = jnp.result_type(float)
    arrays = tuple(
        {
            name: jnp.asarray(getattr(state, name), real)
            for name in (*FIELDS, "rows", "weighted")
            if getattr(state, name) is not None
        }
        for state in states
    )
    return MetricState(arrays, tuple(_constant(state.labels) for state in states))
