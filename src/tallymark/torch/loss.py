"""`torch.nn.MSELoss` without its silent broadcast and its overflow, and faster on large input."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import Proxy
from torch.nn import functional

from tallymark.errors import InputError
from tallymark.inputs.batch import gather
from tallymark.metrics.regression.mean_errors import MeanSquaredError
from tallymark.runtime.dispatch import measure
from tallymark.runtime.fused_launch import is_triton_usable

# Below this PyTorch's temporaries fit the cache and its allocator, and its own loss is fastest.
_FUSED_ELEMENTS = 1 << 22
# Below this a GPU finishes PyTorch's kernels sooner than Python can launch ours.
_FUSED_CUDA_ELEMENTS = 1 << 24
_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}
_FULL_PRECISION = (torch.float32, torch.float64)
_HALF_PRECISION = (torch.float16, torch.bfloat16)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
_aten_mse_loss = torch.ops.aten.mse_loss.default
_SQUARES = MeanSquaredError(nan_policy="propagate").statistics


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error of `input` against `target`, as `torch.nn.functional.mse_loss` gives it.

    A column may face a vector, and any other difference in shape is an error. Half precision is
    lifted to float32, and so is the result.
    """
    if type(input) is not Tensor or type(target) is not Tensor or input.is_nested:
        options = size_average, reduce, reduction, weight
        proxies: list[Any] = [tensor for tensor in (input, target) if isinstance(tensor, Proxy)]
        if proxies:
            # torch.fx cannot trace the branches below, so the graph gets one node for this call.
            tracer = proxies[0].tracer
            return tracer.create_proxy("call_function", mse_loss, (input, target, *options), {})  # type: ignore[no-any-return]
        if input.is_nested or target.is_nested:
            raise InputError(
                "mse_loss takes no nested tensor: pass torch.cat(tensor.unbind()) for each."
            )
    if input.shape != target.shape:
        target = _match_target_shape(target, input)
    is_basic = weight is None and size_average is None and reduce is None
    if input.is_cuda and is_basic and reduction in ("mean", "sum") and _has_kernel(input, target):
        return _FusedOnCuda.apply(input, target, reduction)  # type: ignore[no-any-return]
    if input.dtype not in _FULL_PRECISION:
        input = input.to(torch.promote_types(target.dtype, torch.float32))
    if target.dtype != input.dtype:
        dtype = torch.promote_types(input.dtype, target.dtype)
        input, target = input.to(dtype), target.to(dtype)
    if not is_basic:
        weight = (
            None if weight is None else weight.to(torch.promote_types(weight.dtype, input.dtype))
        )
        return functional.mse_loss(input, target, size_average, reduce, reduction, weight)
    if reduction not in _REDUCTIONS:
        raise InputError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    is_large = not torch.compiler.is_compiling() and input.numel() >= _FUSED_ELEMENTS
    if is_large and reduction != "none" and input.is_cpu and _are_plain(input, target):
        return _Fused.apply(input, target, reduction)  # type: ignore[no-any-return]
    return _aten_mse_loss(input, target, _REDUCTIONS[reduction])  # type: ignore[no-any-return]


def _match_target_shape(target: Tensor, input: Tensor) -> Tensor:
    if input.shape == (*target.shape, 1) or target.shape == (*input.shape, 1):
        return target.reshape(input.shape)
    raise InputError(
        f"input has shape {tuple(input.shape)} and target {tuple(target.shape)}: they must be "
        "equal, apart from a trailing axis of length 1. Use target.expand_as(input) to broadcast."
    )


class _TransformProbe(torch.autograd.Function):
    """Every `torch.func` transform rejects a `Function` that has no `setup_context`."""

    @staticmethod
    def forward(context: Any) -> None:
        return None


def _is_traced_or_transformed() -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return True
    proxy_tensor = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if proxy_tensor is not None and proxy_tensor.get_proxy_mode() is not None:  # In make_fx.
        return True
    try:
        _TransformProbe.apply()
    except RuntimeError:
        return True
    return False


def _has_storage(tensor: Tensor) -> bool:
    """False for the batched gradients of `autograd.grad(is_grads_batched=True)`."""
    try:
        return tensor.data_ptr() != 0
    except RuntimeError:
        return False


def _are_plain(*tensors: Tensor) -> bool:
    """Whether these are plain memory on one device, and no transform must see the operation."""
    return not _is_traced_or_transformed() and all(
        type(tensor) in _PLAIN_TYPES
        and tensor.device == tensors[0].device
        and tensor.layout == torch.strided
        and _has_storage(tensor)
        and forward_ad.unpack_dual(tensor).tangent is None  # type: ignore[no-untyped-call]
        for tensor in tensors
    )


def _has_kernel(input: Tensor, target: Tensor) -> bool:
    if torch.compiler.is_compiling() or input.numel() < _FUSED_CUDA_ELEMENTS:
        return False
    if not {input.dtype, target.dtype} <= {*_FULL_PRECISION, *_HALF_PRECISION}:
        return False
    if not _are_plain(input, target) or input.is_neg() or target.is_neg():
        return False
    return is_triton_usable() and any(
        input.is_contiguous(memory_format=order) and target.is_contiguous(memory_format=order)
        for order in _MEMORY_FORMATS
    )


class _FusedOnCuda(torch.autograd.Function):
    """One read of the inputs each way. Half precision is widened in registers."""

    @staticmethod
    def forward(context: Any, input: Tensor, target: Tensor, reduction: str) -> Tensor:
        from tallymark.torch.loss_kernels import compute_loss

        context.save_for_backward(input, target)
        context.reduction = reduction
        context.scale = 1 / input.numel() if reduction == "mean" else 1.0
        dtype = torch.float64 if torch.float64 in (input.dtype, target.dtype) else torch.float32
        return compute_loss(input, target, context.scale, dtype)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        from tallymark.torch.loss_kernels import compute_gradient

        def differentiate(varied: Tensor, other: Tensor) -> Tensor:
            if torch.is_grad_enabled() or not _are_plain(grad) or grad.is_neg():
                widened = varied.to(grad.dtype), other.to(grad.dtype)
                return _compute_aten_gradient(grad, *widened, context.reduction).to(varied.dtype)
            return compute_gradient(grad, varied, other, context.scale)

        return _differentiate_inputs(context, differentiate)


def _differentiate_inputs(
    context: Any, differentiate: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor | None, Tensor | None, None]:
    """The loss is symmetric, so `differentiate(varied, other)` serves for both."""
    input, target = context.saved_tensors
    needs_input, needs_target, _ = context.needs_input_grad
    return (
        differentiate(input, target) if needs_input else None,
        differentiate(target, input) if needs_target else None,
        None,
    )


def _compute_aten_gradient(
    grad: Tensor, varied: Tensor, other: Tensor, reduction: str, **options: Tensor
) -> Tensor:
    return torch.ops.aten.mse_loss_backward(grad, varied, other, _REDUCTIONS[reduction], **options)  # type: ignore[no-any-return]


class _Fused(torch.autograd.Function):
    """One read of the inputs each way, with no temporary array."""

    @staticmethod
    def forward(context: Any, input: Tensor, target: Tensor, reduction: str) -> Tensor:
        context.save_for_backward(input, target)
        context.reduction = reduction
        (state,) = measure(_SQUARES, gather(target, input))
        assert state is not None
        total = np.nan if state.faults is not None else _SQUARES[0].view(state)[0]
        return torch.tensor(
            total / input.numel() if reduction == "mean" else total, dtype=input.dtype, device="cpu"
        )

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        def differentiate(varied: Tensor, other: Tensor) -> Tensor:
            if torch.is_grad_enabled() or not _are_plain(grad):
                return _compute_aten_gradient(grad, varied, other, context.reduction)
            # NumPy asks for huge pages, which take a tenth of the time to touch first.
            memory = torch.from_numpy(np.empty_like(varied.detach().numpy()))
            return _compute_aten_gradient(grad, varied, other, context.reduction, grad_input=memory)

        return _differentiate_inputs(context, differentiate)


class MSELoss(torch.nn.MSELoss):
    """`mse_loss` as a module, with the arguments of `torch.nn.MSELoss`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)
