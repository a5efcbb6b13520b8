"""Accumulated sums during a trace. What a statistic does to them is applied when they are read."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from tallymark.array_utils import Array, get_device, get_namespace, is_on_host, to_device
from tallymark.engines.triton.sinks import Sink


@dataclass
class Totals:
    """One reading of an accumulator."""

    get_cells: Callable[[Sink], Array]
    example: Array
    """An array of the same library, dtype and device as the cells."""
    results: dict[Hashable, Array] = field(default_factory=dict)


def _define_operator(function: Callable[..., Array], is_reflected: bool = False) -> Any:
    def apply_operator(self: Deferred, other: object) -> Deferred:
        return defer_call(function, *((other, self) if is_reflected else (self, other)))

    return apply_operator


class Deferred:
    """A float64 array that is a function of the totals of `sinks`."""

    dtype = np.dtype(np.float64)

    def __init__(self, compute: Callable[[Totals], Array], sinks: Sequence[Sink]) -> None:
        self._compute, self.sinks = compute, tuple(dict.fromkeys(sinks))
        with np.errstate(all="ignore"):
            zeros = Totals(lambda sink: np.zeros(sink.total_shape), np.zeros(0))
            self.shape: tuple[int, ...] = getattr(compute(zeros), "shape", ())

    def evaluate(self, totals: Totals) -> Array:
        if id(self) not in totals.results:
            totals.results[id(self)] = self._compute(totals)
        return totals.results[id(self)]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> Deferred:  # noqa: N802  The Array API's name.
        return defer_call(operator.attrgetter("mT"), self)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return NAMESPACE

    def __getitem__(self, index: object) -> Deferred:
        return defer_call(operator.getitem, self, index)

    __eq__ = _define_operator(operator.eq)
    __add__, __radd__ = _define_operator(operator.add), _define_operator(operator.add, True)
    __sub__, __rsub__ = _define_operator(operator.sub), _define_operator(operator.sub, True)


def defer_call(function: Callable[..., Array], *arguments: Any) -> Deferred:
    def compute(totals: Totals) -> Array:
        return function(*(x.evaluate(totals) if type(x) is Deferred else x for x in arguments))

    return Deferred(compute, [s for x in arguments if type(x) is Deferred for s in x.sinks])


def defer_total(sink: Sink) -> Deferred:
    return Deferred(lambda totals: totals.get_cells(sink), [sink])


def defer_zeros(shape: tuple[int, ...]) -> Deferred:
    def compute(totals: Totals) -> Array:
        example = totals.example
        return get_namespace(example).zeros(shape, dtype=example.dtype, device=get_device(example))

    return Deferred(compute, [])


def _define_join(name: str) -> Callable[..., Deferred]:
    def join_arrays(arrays: Sequence[Deferred], axis: int = 0) -> Deferred:
        return defer_call(lambda *x: getattr(get_namespace(x[0]), name)(x, axis=axis), *arrays)

    return join_arrays


def _take_slices(array: Deferred, indices: np.ndarray, axis: int) -> Deferred:
    if np.array_equal(indices, np.arange(array.shape[axis])):
        return array

    def compute(x: Array) -> Array:
        return get_namespace(x).take(
            x, indices if is_on_host(x) else to_device(indices, x), axis=axis
        )

    return defer_call(compute, array)


NAMESPACE = ModuleType(__name__)
vars(NAMESPACE).update(
    astype=lambda array, dtype, copy: array,
    float64=Deferred.dtype,
    int64=np.dtype(np.int64),
    asarray=lambda values, device: values,
    concat=_define_join("concat"),
    stack=_define_join("stack"),
    take=_take_slices,
    reshape=lambda array, shape: defer_call(lambda x: get_namespace(x).reshape(x, shape), array),
    where=lambda *arrays: defer_call(lambda *x: get_namespace(x[0]).where(*x), *arrays),
    zeros_like=lambda array: defer_zeros(array.shape),
)
