"""A serialized metric state as a `state_dict` entry.

It must be a tensor, for safetensors and for code that assumes one in every entry. Its length varies
with the state, which `torch.distributed.checkpoint` and weight averaging do not expect.
"""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch import Tensor

REDUNDANT_KEY = "is_redundant"
"""True in the state of a rank whose rows were gathered to rank 0."""

_AVERAGING_OPERATORS = {"add", "sub", "mul", "div", "lerp"}


def pack_arrays(arrays: Mapping[str, Any]) -> StateTensor:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8).as_subclass(StateTensor)


def unpack_arrays(packed: Tensor) -> dict[str, Any]:
    with np.load(io.BytesIO(packed.numpy(force=True).tobytes())) as file:
        return dict(file)


class StateTensor(Tensor):
    """The bytes of an `.npz` file. `copy_` resizes, and an average of states is the last one."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Iterable[type], args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # fmt: skip
        name = getattr(func, "__name__", "")
        states = [argument for argument in args if isinstance(argument, cls)]
        is_resize = name == "copy_" and len(args) > 1 and args[0].shape != args[1].shape
        if states and (is_resize or name.removesuffix("_") in _AVERAGING_OPERATORS):
            source = args[1] if is_resize else states[-1]
            if not name.endswith("_"):
                return source.clone()
            args[0].data = source.to(args[0].device, copy=True)
            return args[0]
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Stored as a plain tensor, which `torch.load` accepts with `weights_only=True`."""
        return self.as_subclass(Tensor).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __create_write_items__(self, fqn: str, _: object) -> list[Any]:
        """Have `torch.distributed.checkpoint` store an object, whose size it does not check."""
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        # It keeps the entry of an arbitrary rank, so only rank 0 may offer a gathered state.
        if unpack_arrays(self).get(REDUNDANT_KEY):
            return []
        return [WriteItem(MetadataIndex(fqn), WriteItemType.BYTE_IO)]
