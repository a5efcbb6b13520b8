"""Inside `torch.compile`, which cannot trace a metric and has no need to.

An update becomes one opaque operator of the graph, and all else runs after a graph break.
This is the only module that uses private names of PyTorch: see `is_compiling`.
"""

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

HANDLES: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Handle:
    """How the operator finds an object. `tensor` is a graph input, so one graph serves them all."""

    create_tensor: ClassVar[Callable[[int], object] | None] = None
    """Set by `torch_operator`, since a metric can be created before PyTorch is imported."""

    def __init__(self, owner: object) -> None:
        self.get_owner, self.number = weakref.ref(owner), next(_numbers)
        HANDLES[self.number] = self
        self.tensor: Any = Handle.create_tensor and Handle.create_tensor(self.number)


def is_compiling() -> bool:
    """Also in a frame that the compiler has skipped, since it still traces those that it calls."""
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # No public API tells whether the compiler's frame hook is installed.
    return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())


def exclude_from_graphs[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if is_compiling():
            from tallymark.runtime.torch_operator import call_eagerly

            return call_eagerly(function, *arguments, **options)  # type: ignore[no-any-return]
        return function(*arguments, **options)

    return wrapper
