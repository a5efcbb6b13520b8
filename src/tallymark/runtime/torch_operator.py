"""The operator through which a compiled graph calls back. Only code being compiled imports it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tallymark.runtime.torch_compile import HANDLES, Handle

_library: Any = torch.library.Library("tallymark", "DEF")  # type: ignore[no-untyped-call]
# The operator claims to change `turn`, so that no call is dropped, repeated or moved past another.
_library.define(
    "call(Tensor(a!) turn, Tensor handle, str method, Tensor?[] arrays, Tensor like) -> Tensor",
    tags=[torch.Tag.cudagraph_unsafe],
)


def _call(turn: Tensor, handle: Tensor, method: str, arrays: list[Any], like: Tensor) -> Tensor:
    result = _call_method(HANDLES[int(handle)], method, *arrays)
    return like.new_empty(like.shape) if result is None else result


_library.impl("call", _call, "CompositeExplicitAutograd")
torch.library.register_fake(
    "tallymark::call", lambda *given: given[-1].new_empty(given[-1].shape), lib=_library
)


def _create_handle_tensor(number: int) -> Tensor:
    return torch.from_numpy(np.array([number]))


# Not NumPy arrays: Dynamo's guards on those fail under inference_mode.
with torch.inference_mode(False):
    _turn = torch.from_numpy(np.zeros(1))
    Handle.create_tensor = _create_handle_tensor
    for _handle in list(HANDLES.values()):
        _handle.tensor = _create_handle_tensor(_handle.number)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_eagerly(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **options)


def _call_method(handle: Handle, method: str, *arguments: Any) -> Any:
    return getattr(handle.get_owner(), method)(*arguments)


def call(handle: Handle, method: str, given: Sequence[Any], like: Tensor | None = None) -> Any:
    """A method of the handle's owner. It gives nothing, or a new tensor such as `like`."""
    if not all(x is None or isinstance(x, (Tensor, int, float)) for x in given):
        return call_eagerly(_call_method, handle, method, *given)
    devices = [x.device for x in given if isinstance(x, Tensor)] or [torch.device("cpu")]
    arrays = [
        x
        if x is None
        else x.detach()
        if isinstance(x, Tensor)
        else _to_scalar_tensor(x, devices[0])
        for x in given
    ]
    key = handle.tensor
    return torch.ops.tallymark.call(_turn, key, method, arrays, key if like is None else like)


def _to_scalar_tensor(value: float, device: torch.device) -> Tensor:
    dtype = torch.float32 if device.type == "mps" else torch.float64
    return torch.ones((), dtype=dtype, device=device) * value
