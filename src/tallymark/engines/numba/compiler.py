"""Compiling loops with Numba, and keeping them on disk between processes."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba.extending import register_jitable

import tallymark.engines.numba.vector_math  # noqa: F401  Its import registers exp and log.
from tallymark import ops
from tallymark.engines.numba import internals as numba_internals
from tallymark.engines.numba.cache_key import compute_cache_key
from tallymark.engines.numba.scalar_ops import INLINED
from tallymark.errors import InputError

_OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
_registered: set[Callable[..., Any]] = set()


def compile_loop(
    make: Callable[..., Any], constants: tuple[Any, ...], arguments: tuple[Any, ...]
) -> Callable[..., Any]:
    """The loop `make(*constants)`, compiled for the types of `arguments`."""
    terms = [constant for constant in constants if callable(constant)]
    for function in {*ops.JITABLE, *terms} - _registered:
        fastmath = {"contract"} if function in ops.FUSED else False
        register_jitable(**INLINED, fastmath=fastmath)(function)
        _registered.add(function)
    loop = make(*constants)
    signature = tuple(
        map(_get_numba_type, inspect.signature(loop).parameters, arguments, strict=False)
    )

    def build(on_disk: bool) -> Any:
        with numba_internals.enable_jit():
            return numba.njit(signature, cache=on_disk, **_OPTIONS)(loop)

    if not all(map(ops.is_built_in, terms)):
        try:
            return build(on_disk=False)  # type: ignore[no-any-return]
        except numba_internals.NumbaError as error:
            raise InputError(
                "Numba cannot compile this metric's function. It must take two numbers and "
                f"return one, using arithmetic, `math` or `tallymark.ops`.\n{error}"
            ) from None

    if (cache_key := compute_cache_key(constants)) is None:
        return build(on_disk=False)  # type: ignore[no-any-return]

    # A cache file for each variant, since Numba's shared index is not safe between processes.
    identity = repr((signature, cache_key))
    loop.__qualname__ = f"{make.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:20]}"
    try:
        return build(on_disk=True)  # type: ignore[no-any-return]
    except Exception:
        # No folder is writable, or a cache file is damaged. Neither should stop the work.
        with suppress(Exception):
            numba_internals.clear_disk_cache(loop)  # The next process then writes it afresh.
        return build(on_disk=False)  # type: ignore[no-any-return]


def _get_numba_type(name: str, argument: Any) -> Any:
    """Inputs are typed read-only, so that one loop serves writable and read-only memory."""
    kind = numba.typeof(argument)
    if isinstance(kind, numba.types.Array) and not name.startswith("out"):
        return kind.copy(readonly=True)
    return kind


@cache
def supports_float16() -> bool:
    """Whether the CPU converts float16 itself. Without that, Numba cannot link the loop."""
    is_x86 = binding.get_process_triple().startswith("x86")
    if numba_internals.is_target_overridden():
        return False
    return not is_x86 or bool(binding.get_host_cpu_features().get("f16c"))
