"""From generated source to a launcher. Triton caches the binary on disk, by the source's hash."""

import hashlib
import linecache
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton.compiler import ASTSource, CompiledKernel

from tallymark.engines.triton import device_functions
from tallymark.engines.triton.codegen import KERNEL_NAME, KernelSource

IS_INTERPRETED: bool = triton.knobs.runtime.interpret
"""Whether `TRITON_INTERPRET=1` runs kernels on the CPU."""


class Launcher(NamedTuple):
    """Call `run(program_count, 1, 1, stream, *handles, *arguments)`, with pointers as integers.

    This skips the binding of arguments in `kernel[grid](...)`, which takes twice as long as the
    launch.
    """

    run: Callable[..., None]
    handles: tuple[object, ...]


def check_driver() -> None:
    """Raise if Triton cannot build its launcher, as when there is no C compiler."""
    if not IS_INTERPRETED:
        triton.runtime.driver.active.get_current_target()


def get_stream_getter() -> Callable[[int], int]:
    """The function from a device index to the handle of its current stream."""
    if IS_INTERPRETED:
        return lambda device_index: 0
    return triton.runtime.driver.active.get_current_stream  # type: ignore[no-any-return]


def _define_kernel(source: KernelSource, prologue: str = "") -> Any:
    names = ", ".join(parameter.name for parameter in source.parameters)
    text = f"def {KERNEL_NAME}({names}):\n{prologue}{source.body}\n"
    # Triton reads a function's source through `inspect`, which asks `linecache`.
    file_name = f"<tallymark kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file_name] = len(text), None, text.splitlines(keepends=True), file_name
    scope = vars(device_functions) | {"__name__": __name__}
    exec(compile(text, file_name, "exec"), scope)
    return triton.jit(scope[KERNEL_NAME])


def compile_kernel(source: KernelSource, target: object = None) -> CompiledKernel:
    """For the `GPUTarget` given, or else that of the current device."""
    signature = {parameter.name: parameter.type for parameter in source.parameters}
    attributes = {
        (index,): [["tt.divisibility", parameter.divisor]]
        for index, parameter in enumerate(source.parameters)
        if parameter.divisor > 1
    }
    # A fused multiply-add would break compensated sums, and move scores across bin edges.
    options = {"num_warps": source.warp_count, "enable_fp_fusion": False}
    return triton.compile(
        ASTSource(_define_kernel(source), signature, attrs=attributes), target, options
    )


def load_launcher(source: KernelSource) -> Launcher:
    """For the current device."""
    if IS_INTERPRETED:
        return _create_interpreter(source)
    kernel = compile_kernel(source)
    run = kernel.run  # This loads the binary, and sets `kernel.function`.
    _loaded_kernels.append(kernel)
    return Launcher(run, (kernel.function, kernel.packed_metadata, None, None, None))


_loaded_kernels: list[CompiledKernel] = []
"""Triton unloads a binary when its kernel is collected."""


def _create_interpreter(source: KernelSource) -> Launcher:
    """The interpreter takes no signature, so the kernel converts its own arguments."""
    lines = []
    for name, type_name, _ in source.parameters:
        dtype = f"tl.dtype({tl.str_to_ty(type_name.lstrip('*'), None).name!r})"
        value = f"tl.full((), {name}, {dtype})"
        if type_name.startswith("*"):
            value = f"tl.full((), {name}, tl.int64).to(tl.pointer_type({dtype}))"
        lines.append(f"    {name} = {value}\n")
    kernel = _define_kernel(source, "".join(lines))

    def run(program_count: int, _y: int, _z: int, _stream: int, *arguments: float) -> None:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            kernel[(program_count,)](*arguments)

    return Launcher(run, ())
