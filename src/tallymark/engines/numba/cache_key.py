"""The key of a kernel in the disk cache. Numba's own notices a change only in the kernel's file."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from llvmlite import binding

from tallymark import ops
from tallymark.engines.numba import internals
from tallymark.import_hook import LOADED_FILE_VERSIONS, FileVersion, get_file_version

_PACKAGE_DIRECTORY = Path(os.path.abspath(__file__)).parents[2]
SHARED_SOURCES = (
    "array_utils.py",
    "engines/array_api.py",
    "engines/numba/*.py",
    "engines/rank_gains.py",
    "inputs/predicates.py",
    "ops.py",
)
"""All that the kernel modules import from the package."""


def compute_cache_key(constants: Iterable[object]) -> str | None:
    """A digest of the CPU, Numba's settings, the shared sources and what `constants` depend on.

    None if one of those source files has changed since it was loaded.
    """
    paths, values = set(_list_shared_paths()), [_describe_target()]
    visited: set[FunctionType] = set()
    pending = list(constants)
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionType):
            values.append(f"{value.__module__}.{value.__qualname__}")
            path = os.path.abspath(value.__code__.co_filename)
            is_in_package = Path(path).is_relative_to(_PACKAGE_DIRECTORY)
            # The functions of `ops` are the array forms, which no kernel runs.
            is_array_form = value.__module__ == ops.__name__
            if is_in_package and value not in visited and not is_array_form:
                visited.add(value)
                paths.add(path)
                pending += [value.__defaults__, *_iter_referenced_globals(value)]
        elif isinstance(value, np.ndarray):
            values.append(f"{value.dtype} {value.shape} {value.tobytes().hex()}")
        elif isinstance(value, tuple):
            values.append(f"tuple of {len(value)}")
            pending += value
        elif not isinstance(value, ModuleType):
            values.append(repr(value))
    for path in sorted(paths):
        digest, version = _hash_file(path)
        if version is None or LOADED_FILE_VERSIONS.get(path, version) != version:
            return None
        values.append(digest)
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _iter_referenced_globals(function: FunctionType) -> Iterator[object]:
    """The globals that its code names, and what it may read from the package's modules."""
    names = list(dict.fromkeys(_iter_names(function.__code__)))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, ModuleType) and value.__name__.startswith("tallymark."):
            yield from (vars(value)[name] for name in names if name in vars(value))
        yield value


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


@cache
def _list_shared_paths() -> list[str]:
    return [str(path) for pattern in SHARED_SOURCES for path in _PACKAGE_DIRECTORY.glob(pattern)]


@cache
def _describe_target() -> str:
    return f"{binding.get_host_cpu_features().flatten()} {internals.get_codegen_settings()}"


@cache
def _hash_file(path: str) -> tuple[str, FileVersion]:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest(), get_file_version(path)
    except OSError:  # An upgrade may be removing it.
        return "", None
