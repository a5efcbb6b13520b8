"""Triton kernels for the squared-error loss of dense CUDA tensors that have equal strides."""

from contextlib import AbstractContextManager, nullcontext

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK_SIZE = 4096


@triton.jit
def _load_errors(
    first: tl.tensor, second: tl.tensor, count: tl.tensor, dtype: tl.constexpr, size: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The differences in this program's block, and their indices."""
    start = tl.program_id(0).to(tl.int64) * size
    index = start + tl.arange(0, size)
    if start + size <= count:  # A mask would force scalar loads.
        left, right = tl.load(first + index), tl.load(second + index)
    else:
        left = tl.load(first + index, index < count, 0.0)
        right = tl.load(second + index, index < count, 0.0)
    return left.to(dtype) - right.to(dtype), index


@triton.jit(do_not_specialize=["count"])
def _sum_squared_errors(
    first: tl.tensor, second: tl.tensor, partial_sums: tl.tensor, count: tl.int64,
    scale: tl.float64, size: tl.constexpr,
) -> None:  # fmt: skip
    dtype: tl.constexpr = partial_sums.dtype.element_ty
    errors, _ = _load_errors(first, second, count, dtype, size)
    tl.store(partial_sums + tl.program_id(0), tl.sum(errors * errors) * tl.full((), scale, dtype))


@triton.jit(do_not_specialize=["count"])
def _scale_errors(
    first: tl.tensor, second: tl.tensor, upstream: tl.tensor, gradient: tl.tensor, count: tl.int64,
    scale: tl.float64, size: tl.constexpr,
) -> None:  # fmt: skip
    dtype: tl.constexpr = upstream.dtype.element_ty
    errors, index = _load_errors(first, second, count, dtype, size)
    values = errors * tl.full((), scale, dtype) * tl.load(upstream)
    if (tl.program_id(0).to(tl.int64) + 1) * size <= count:
        tl.store(gradient + index, values)
    else:
        tl.store(gradient + index, values, index < count)


def _select_device(tensor: Tensor) -> AbstractContextManager[object]:
    index = tensor.get_device()
    return torch.cuda.device(index) if index >= 0 else nullcontext()


def compute_loss(input: Tensor, target: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    """`scale` times the sum of squared errors, computed in `dtype`."""
    count = input.numel()
    partial_sums = input.new_empty(-(-count // _BLOCK_SIZE), dtype=dtype)
    with _select_device(input):
        _sum_squared_errors[partial_sums.shape](
            input, target, partial_sums, count, scale, _BLOCK_SIZE
        )
    return partial_sums.sum()


def compute_gradient(upstream: Tensor, varied: Tensor, other: Tensor, scale: float) -> Tensor:
    """The gradient of `compute_loss` by `varied`, in its dtype."""
    count, gradient = varied.numel(), torch.empty_like(varied)
    with _select_device(varied):
        _scale_errors[(-(-count // _BLOCK_SIZE),)](
            varied, other, upstream, gradient, count, 2 * scale, _BLOCK_SIZE
        )
    return gradient
