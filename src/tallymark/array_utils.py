"""What the Array API leaves out, for every array library that Tallymark meets."""

import sys
from typing import Any

import numpy as np

from tallymark.errors import InputError

type Array = Any
"""An array of any library, or one number inside a compiled loop."""

HOST_TYPES = (np.ndarray, np.generic, int, float)
_namespaces: dict[type, Any] = dict.fromkeys((np.ndarray, np.float64, float, int, bool), np)


def get_namespace(array: Array) -> Any:
    """The Array API module that works on `array`."""
    kind = type(array)
    if kind not in _namespaces:
        if isinstance(array, HOST_TYPES):
            _namespaces[kind] = np
        else:
            from array_api_compat import array_namespace

            _namespaces[kind] = array_namespace(array)
    return _namespaces[kind]


def is_on_host(array: Array) -> bool:
    return isinstance(array, HOST_TYPES)


def is_torch(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_jax(array: Array) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.Array)


def is_traced(array: Array) -> bool:
    return is_jax(array) and isinstance(array, sys.modules["jax"].core.Tracer)


def get_device(array: Array) -> Any:
    # JAX places new arrays by itself, and a traced or sharded array has no single device.
    return None if is_jax(array) else getattr(array, "device", None)


def get_widest_types(array: Array) -> tuple[Any, Any]:
    """The widest float and integer dtypes on the device of `array`."""
    xp = get_namespace(array)
    if is_jax(array) and not sys.modules["jax"].config.jax_enable_x64:
        return xp.float32, xp.int32
    if is_torch(array) and array.device.type == "mps":
        return xp.float32, xp.int64
    return xp.float64, xp.int64


def is_float(array: Array) -> bool:
    if is_on_host(array):
        # NumPy does not know the kind of bfloat16.
        return np.asarray(array).dtype.kind in "fV"
    return bool(get_namespace(array).isdtype(array.dtype, "real floating"))


def cast(array: Array, dtype: Any) -> Array:
    if is_on_host(array):
        return np.asarray(array, dtype)
    return get_namespace(array).astype(array, dtype, copy=False)


def to_device(values: Array, like: Array) -> Array:
    """Host `values` as an array beside `like`, without waiting for its device."""
    if is_torch(like):
        tensor = sys.modules["torch"].from_numpy(np.array(values, order="C"))
        if tensor.is_floating_point():
            tensor = tensor.to(get_widest_types(like)[0])
        # CUDA stages the copy before it returns. MPS would read a temporary that may be gone.
        return tensor.to(like.device, non_blocking=like.device.type == "cuda")
    moved = get_namespace(like).asarray(values, device=get_device(like))
    is_narrowed = values.dtype.kind in "iu" and is_jax(moved) and moved.dtype != values.dtype
    if is_narrowed and (values.astype(moved.dtype) != values).any():
        raise InputError("These integers do not fit JAX's 32 bits: enable jax_enable_x64.")
    return moved


def view_as_numpy(tensor: Any) -> Array:
    """A CPU tensor as a NumPy array, which is a view wherever one is possible."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype is sys.modules["torch"].bfloat16:
        from ml_dtypes import bfloat16

        return tensor.view(sys.modules["torch"].int16).numpy().view(bfloat16)
    try:
        return tensor.numpy()
    except TypeError, RuntimeError:
        # Sparse, 8-bit float and lazily negated tensors have no memory that NumPy can read.
        dense = tensor.to_dense()
        return (dense.double() if dense.is_floating_point() else dense).numpy(force=True)


def to_host(arrays: list[Array]) -> list[Array]:
    """NumPy copies of the arrays of one device, for a single wait."""
    if is_jax(arrays[0]):
        return list(sys.modules["jax"].device_get(arrays))
    if not is_torch(arrays[0]):
        return [np.from_dlpack(array, device="cpu") for array in arrays]
    torch = sys.modules["torch"]
    if len(arrays) == 1:
        return [view_as_numpy(arrays[0].detach().to("cpu", copy=True).as_subclass(torch.Tensor))]
    parts = [array.detach().contiguous().view(-1).view(torch.uint8) for array in arrays]
    pieces = torch.cat(parts).cpu().split([len(part) for part in parts])
    return [
        view_as_numpy(piece.clone().view(array.dtype).view(array.shape).as_subclass(torch.Tensor))
        for piece, array in zip(pieces, arrays, strict=True)
    ]


def scatter_add(additions: list[tuple[Array, Array]], size: int, replicas: int = 1) -> Array:
    """`size` wide totals. Each addition is a vector of places, and the values to add there.

    A scatter adds one value at a time. Taking turns at `replicas` of the totals keeps each chain of
    additions short, for precision, and keeps a GPU's threads out of each other's way.
    """
    index, values = additions[0]
    xp, real, length = get_namespace(values), get_widest_types(values)[0], index.shape[0]
    if is_torch(values):
        totals, even = values.new_zeros((size, replicas)), length - length % replicas
        for pair in additions:
            totals.scatter_add_(0, *(vector[:even].view(-1, replicas) for vector in pair))
            if even < length:
                totals.scatter_add_(0, *(vector[None, even:] for vector in pair))
        return totals.sum(1, dtype=real)
    starts = xp.arange(length, dtype=index.dtype, device=get_device(index)) % replicas * size
    totals = sum(
        _scatter_add_values(starts + at, cast(each, real), replicas * size)
        for at, each in additions
    )
    return totals if replicas == 1 else _sum_first(xp.reshape(totals, (replicas, size)))


def _scatter_add_values(index: Array, values: Array, size: int) -> Array:
    if is_on_host(values):
        return np.bincount(index, values, size).astype(np.float64, copy=False)
    xp = get_namespace(values)
    if is_jax(values):
        return xp.zeros(size, dtype=values.dtype).at[index].add(values)
    return xp.sum(_expand_by_index(index, values, size), axis=1)


def scatter_count(index: Array, mask: Array, size: int) -> Array:
    """For each of `size` cells, how many true values `index` sends there, as a wide float."""
    if hasattr(xp := get_namespace(mask), "scatter_count"):
        return xp.scatter_count(index, mask, size)
    return scatter_add([(index, cast(mask, get_widest_types(mask)[0]))], size)


def scatter_max(index: Array, values: Array, size: int) -> Array:
    """For each of `size` places, the largest of 0 and the values that `index` sends there."""
    if hasattr(xp := get_namespace(values), "scatter_max"):
        return xp.scatter_max(index, values, size)
    peaks = xp.zeros(size, dtype=values.dtype, device=get_device(values))
    if xp is np:
        with np.errstate(invalid="ignore"):
            np.maximum.at(peaks, index, values)
        return peaks
    if is_torch(values):
        return peaks.scatter_reduce_(0, index.long(), values, "amax")
    if is_jax(values):
        return peaks.at[index].max(values)
    return xp.max(_expand_by_index(index, values, size), axis=1)


def _expand_by_index(index: Array, values: Array, size: int) -> Array:
    """The standard alone has no scatter, so every place is compared with every index."""
    xp = get_namespace(values)
    places = xp.arange(size, dtype=index.dtype, device=get_device(values))
    return xp.where(places[:, None] == index, values, 0.0)


def add_optimization_barrier(array: Array) -> Array:
    """`array`, hidden from XLA, whose algebra would cancel a rounding error that we need."""
    return sys.modules["jax"].lax.optimization_barrier(array) if is_jax(array) else array


def count_true(mask: Array, axis: int | None = None) -> Array:
    """How many are true, as a wide float."""
    real = get_widest_types(mask)[0]
    if is_torch(mask):
        return mask.sum(axis, dtype=real)
    return cast(get_namespace(mask).count_nonzero(mask, axis=axis), real)


def promote_half_precision(array: Array) -> Array:
    """A device's array, with half precision lifted to float32."""
    xp = get_namespace(array)
    is_half = xp is not np and is_float(array) and xp.finfo(array.dtype).bits < 32
    return cast(array, xp.float32) if is_half else array


def get_sortable_dtype(values: Array) -> Any:
    """One that holds these host values, and sorts quickly."""
    return np.float32 if values.dtype.itemsize <= 2 else values.dtype


def compute_row_max_and_argmax(scores: Array) -> tuple[Array, Array]:
    """Along the last axis: the highest score, which is NaN if any is, and its first column."""
    if is_torch(scores):
        return tuple(scores.max(-1))
    xp = get_namespace(scores)
    columns = xp.argmax(scores, axis=-1)
    return xp.take_along_axis(scores, columns[..., None], axis=-1)[..., 0], columns


def _sum_first(matrix: Array) -> Array:
    xp = get_namespace(matrix)
    if is_jax(matrix) and len(matrix) <= 32:
        # On a CPU, XLA takes 50 times as long to sum a few long rows as to multiply them by ones.
        return xp.matmul(xp.ones(len(matrix), matrix.dtype), matrix, precision="highest")
    return xp.sum(matrix, axis=0)


def sum_last(array: Array) -> Array:
    if type(array) is np.ndarray:
        # Both take a fraction of the time of np.sum on a small array.
        if array.ndim == 1 and len(array) <= 32 and array.dtype.char == "d":
            return np.float64(sum(array.tolist()))
        return np.add.reduce(array, -1)
    return get_namespace(array).sum(array, axis=-1)


def accumulate_last_axis(array: Array) -> Array:
    if is_on_host(array):
        return array.cumsum(-1)
    return get_namespace(array).cumulative_sum(array, axis=-1)


def unstack_last(array: Array) -> list[Array]:
    if array.ndim == 1 and type(array) is np.ndarray:
        return list(map(np.float64, array.tolist()))
    return [array[..., i] for i in range(array.shape[-1])]
