"""Conversion of PyTorch tensors. Imported only once a tensor is passed."""

import sys

import torch
from torch import Tensor
from torch.func import debug_unwrap

from tallymark.array_utils import Array, view_as_numpy
from tallymark.errors import InputError

_TRANSFORM_MESSAGE = (
    "A metric cannot read tensors inside a torch.func transform such as grad or vmap. Return the "
    "predictions from the transformed function (has_aux=True for grad) and score them outside it."
)
_NESTED_MESSAGE = (
    "A metric cannot read a nested tensor: pass torch.cat(tensor.unbind()) to pool its elements."
)


def convert_tensor(tensor: Tensor) -> Array:
    """A NumPy array for a CPU tensor, and a detached tensor for any other device."""
    # Checked first, since numpy() returns uninitialized memory under torch.func.functionalize.
    if debug_unwrap(tensor) is not tensor:
        raise InputError(_TRANSFORM_MESSAGE)
    if not tensor.is_cpu:
        if tensor.is_nested:
            raise InputError(_NESTED_MESSAGE)
        return tensor.detach()
    try:
        return view_as_numpy(tensor)
    except RuntimeError as error:
        if tensor.is_nested:
            raise InputError(_NESTED_MESSAGE) from None
        if debug_unwrap(copy := tensor.detach()) is not copy:  # grad wraps every new tensor.
            raise InputError(_TRANSFORM_MESSAGE) from None
        raise InputError(f"Cannot read this {type(tensor).__name__}: {error}") from error


def has_custom_dispatch(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def convert_dispatch_subclass(tensor: Tensor) -> Array:
    """`convert_tensor` for a subclass that implements its own operators."""
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed is not None and isinstance(tensor, distributed.DTensor):
        if not all(placement.is_replicate() for placement in tensor.placements):
            # Gathering here would hang a program that scores on one rank only.
            raise InputError(
                f"A DTensor with placements {tensor.placements} has only part of its values on "
                "this rank: call .full_tensor() on every rank, and pass the result."
            )
        return convert_tensor(tensor.to_local())
    is_fake = tensor.layout is torch.strided and tensor.untyped_storage().device.type == "meta"
    return tensor.detach() if is_fake else convert_tensor(tensor)
