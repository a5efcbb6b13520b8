"""Every use of Numba that its documentation does not promise to keep.

tests/test_host_internals.py checks each of them by name.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils, config
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.core.imputils import impl_ret_borrowed

__all__ = ["NumbaError", "cgutils", "impl_ret_borrowed"]


def clear_disk_cache(function: Callable[..., Any]) -> None:
    FunctionCache(function).flush()


def get_entry_point(dispatcher: Any) -> Callable[..., Any]:
    """The one compiled overload of `dispatcher`, which does not check its arguments' types."""
    return dispatcher.get_overload(dispatcher.signatures[0])  # type: ignore[no-any-return]


def get_array_value(array_struct: Any) -> Any:
    """The LLVM value of what a target context's `make_array` builds."""
    return array_struct._getvalue()


def get_codegen_settings() -> tuple[Any, ...]:
    """The `NUMBA_*` settings that change the generated code."""
    return config.BOUNDSCHECK, config.CPU_NAME, config.CPU_FEATURES, bool(config.ENABLE_AVX)


def is_target_overridden() -> bool:
    """Whether Numba may compile for other CPU features than the host's."""
    return config.CPU_NAME is not None or config.CPU_FEATURES is not None or not config.ENABLE_AVX


@contextmanager
def enable_jit() -> Iterator[None]:
    """Compile despite `NUMBA_DISABLE_JIT`: the kernels' LLVM intrinsics have no Python form.

    Numba reads the setting again for each overload that a kernel calls, so it must stay off for the
    whole compilation.
    """
    with global_compiler_lock:
        previous, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = previous
