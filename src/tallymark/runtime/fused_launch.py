"""The kernel launches for a batch of CUDA tensors, prepared once for each signature.

Nothing here states a rule. A batch that no kernel can take goes to the Array API engine, which
also raises for wrong shapes and dtypes.
"""

import math
import os
import warnings
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import NamedTuple

import ml_dtypes  # noqa: F401  Its import teaches NumPy bfloat16.
import numpy as np
import torch

from tallymark.array_utils import Array
from tallymark.engines.triton import cuda
from tallymark.engines.triton.codegen import INPUT_NAMES, KernelSource, generate_source
from tallymark.engines.triton.tiling import VECTOR_BYTES, TensorView, plan_geometry
from tallymark.errors import InputError
from tallymark.inputs.batch import Arrays, Batch, match
from tallymark.inputs.spec import InputFormat, Layout
from tallymark.inputs.tensors import has_custom_dispatch
from tallymark.runtime.fast_path import Given
from tallymark.runtime.tracing import Trace, TracedInput, trace_statistics
from tallymark.statistics.base import Statistic

_DTYPE_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
)
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _DTYPE_NAMES.split()}
_NUMBER_TYPES = frozenset({bool, int, float, np.int32, np.int64, np.float32, np.float64})
_CACHED_SIGNATURE_COUNT = 1024
_MAX_TILE_COUNT = 1 << 30
_MAX_WIDTH = 1 << 30
_ALIGNMENT_MASK = VECTOR_BYTES - 1

_generate_source = lru_cache(maxsize=_CACHED_SIGNATURE_COUNT)(generate_source)


@cache
def is_triton_usable() -> bool:
    """The kernels are opt-in until `make gpu` has passed on a GPU."""
    if os.environ.get("TALLYMARK_TRITON") != "1" or torch.version.hip:
        return False
    try:
        from tallymark.engines.triton import compiler

        compiler.check_driver()
    except Exception:  # A missing Triton, C compiler or Python.h each raises in its own way.
        return False
    return True


def has_plain_memory(tensor: object) -> bool:
    """Whether a kernel can read it: it is no sparse, fake or distributed tensor."""
    return (
        isinstance(tensor, torch.Tensor)
        and not has_custom_dispatch(tensor)
        and tensor.is_cuda
        and tensor.layout is torch.strided
        and not (tensor.is_neg() or tensor.is_nested)
    )


class Launch(NamedTuple):
    """One kernel, for the statistics at `indices`. They all read the batch in the same shape."""

    trace: Trace
    indices: tuple[int, ...]
    run: Callable[..., None]
    handles: tuple[object, ...]
    scalars: tuple[float, ...]
    program_count: int
    row_count: int
    outputs: tuple[tuple[int, torch.dtype], ...]
    """The length and dtype of each."""
    uses_groups: bool


class FusedUpdate(NamedTuple):
    launches: tuple[Launch, ...]
    device: torch.device
    device_index: int
    get_stream_handle: Callable[[int], int]


class FusedDispatcher:
    """For one set of statistics."""

    def __init__(self, statistics: tuple[Statistic, ...]) -> None:
        self._statistics = statistics
        self._updates: dict[Hashable, FusedUpdate | None] = {}

    def route(self, given: Given) -> tuple[FusedUpdate | None, tuple[float, ...]]:
        """The update for this batch, and the pointer or value of each argument."""
        truth, pred, weight, groups = given
        try:  # These are the hot lines of a small update.
            arguments: tuple[float, ...] = (first := truth.data_ptr(), second := pred.data_ptr())
            signature: tuple[object, ...] = (
                type(truth), truth.dtype, truth.shape, truth.stride(), truth.get_device(),
                truth.is_neg(), first & _ALIGNMENT_MASK == 0,
                type(pred), pred.dtype, pred.shape, pred.stride(), pred.get_device(),
                pred.is_neg(), second & _ALIGNMENT_MASK == 0,
            )  # fmt: skip
            if weight is not None or groups is not None:
                for extra in weight, groups:
                    if extra is None:
                        signature += (None,)
                    elif type(extra) in _NUMBER_TYPES:
                        arguments, signature = (*arguments, float(extra)), (*signature, float)
                    else:
                        arguments += (pointer := extra.data_ptr(),)
                        signature += (
                            type(extra), extra.dtype, extra.shape, extra.stride(),
                            extra.get_device(), extra.is_neg(), pointer & _ALIGNMENT_MASK == 0,
                        )  # fmt: skip
        except AttributeError, RuntimeError:  # It is no tensor, or one without memory.
            return None, ()
        try:
            return self._updates[signature], arguments
        except KeyError:
            if len(self._updates) >= _CACHED_SIGNATURE_COUNT:
                self._updates = {}
        update = self._updates[signature] = self._prepare_update(given)
        return update, arguments

    def _prepare_update(self, given: Given) -> FusedUpdate | None:
        has_scalar_weight = type(given[2]) in _NUMBER_TYPES
        arrays = Arrays(*given[:2], None if has_scalar_weight else given[2], given[3])
        tensors = [array for array in arrays if array is not None]
        if not all(has_plain_memory(x) and x.dtype in _DTYPES and x.data_ptr() for x in tensors):
            return None
        if not all(statistic.is_traceable for statistic in self._statistics):
            return None
        if not is_triton_usable():
            return None
        by_shape: dict[Hashable, tuple[Batch, list[int]]] = {}
        for index, statistic in enumerate(self._statistics):
            try:
                batch = match(arrays, statistic.reading)
            except InputError:
                return None
            if batch is None or 0 in batch.layout.elements:
                return None
            key = batch.layout, statistic.reading.grouped
            by_shape.setdefault(key, (batch, []))[1].append(index)
        launches = [
            self._prepare_launch(batch, tuple(indices), has_scalar_weight)
            for batch, indices in by_shape.values()
        ]
        if None in launches:
            return None
        from tallymark.engines.triton.compiler import get_stream_getter

        device, device_index = arrays.pred.device, arrays.pred.get_device()
        return FusedUpdate(tuple(filter(None, launches)), device, device_index, get_stream_getter())

    def _prepare_launch(
        self, batch: Batch, indices: tuple[int, ...], has_scalar_weight: bool
    ) -> Launch | None:
        layout, named = batch.layout, zip(INPUT_NAMES, batch.arrays, strict=True)
        tensors = {name: tensor for name, tensor in named if tensor is not None}
        views = {name: _create_view(tensor, layout) for name, tensor in tensors.items()}
        inputs = {
            name: TracedInput(
                name, view.dtype, tensors[name].ndim > len(layout.rows), not view.column_stride
            )
            for name, view in views.items()
        }
        if has_scalar_weight:
            inputs["sample_weight"] = TracedInput(
                "sample_weight", None, layout.form is InputFormat.COLUMNS, True
            )
        statistics = tuple(self._statistics[index] for index in indices)
        trace = trace_statistics(statistics, layout, tuple(map(inputs.get, INPUT_NAMES)))
        if trace is None or layout.width > _MAX_WIDTH:
            return None
        program = trace.program
        geometry, integers = plan_geometry(
            layout.rows, layout.width, views, bool(program.outputs), program.has_column_state
        )
        if integers["tile_count"] > _MAX_TILE_COUNT:
            return None
        vectorised = [tensors[item.name] for item in geometry.inputs if item.is_vectorised]
        if any(tensor.data_ptr() & _ALIGNMENT_MASK for tensor in vectorised):
            geometry = geometry.drop_alignment()
        source = _generate_source(program, geometry, has_scalar_weight)
        if not (launcher := _load_launcher(source, batch.arrays.pred.get_device())):
            return None
        row_count = math.prod(layout.rows)
        scalars = {
            name: float(node.value) for node, name in program.number_names.items()
        } | integers
        return Launch(
            trace,
            indices,
            *launcher,
            tuple(scalars[item.name] for item in source.parameters if item.name in scalars),
            min(integers["tile_count"], program.max_program_count),
            row_count,
            tuple(
                (
                    row_count * (layout.width if sink.mask.has_columns else 1),
                    getattr(torch, sink.value.dtype.name),
                )
                for sink in program.outputs
            ),
            "groups" in views,
        )


def _create_view(tensor: Array, layout: Layout) -> TensorView:
    strides, axis_count = tensor.stride(), len(layout.rows)
    return TensorView(_DTYPES[tensor.dtype], strides[:axis_count], sum(strides[axis_count:]))


@cache
def _load_launcher(
    source: KernelSource, device_index: int
) -> tuple[Callable[..., None], tuple[object, ...]] | None:
    from tallymark.engines.triton import compiler

    try:
        device = torch.cuda.device(device_index) if device_index >= 0 else nullcontext()
        with device, cuda.bypass_capture():
            return compiler.load_launcher(source)
    except Exception as error:  # Such as a GPU that is too old for this Triton.
        warnings.warn(
            f"Triton cannot compile a metric's kernel, so slower array code runs instead: {error}",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
