"""The import hook for Tallymark's own modules. Any other import costs it one string comparison.

`pickle.load` resolves a stored path by importing its module, so only a hook can serve a module
that no longer exists. For a module that exists, it assigns the public paths, adds the names that
have moved out of it, and records which version of its source file was loaded.
"""

import os
import sys
from collections.abc import Sequence
from importlib import machinery
from types import ModuleType
from typing import Any

from tallymark.migrations import MIGRATIONS, is_legacy_module
from tallymark.public_paths import assign_public_paths, import_attribute

type FileVersion = tuple[int, int, int] | None

LOADED_FILE_VERSIONS: dict[str, FileVersion] = {}
"""By path, for every module that the hook has loaded."""


def get_file_version(path: str) -> FileVersion:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Loader:
    """Wraps the loader of a module that exists. With None, it loads a module that was removed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)  # runpy asks for get_code.

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec) if self._loader else None

    def exec_module(self, module: Any) -> None:
        if self._loader:
            module.__loader__ = module.__spec__.loader = self._loader
            if path := module.__spec__.origin:
                LOADED_FILE_VERSIONS.setdefault(os.path.abspath(path), get_file_version(path))
            self._loader.exec_module(module)
            assign_public_paths(module)
        if paths := MIGRATIONS.get(module.__name__):
            module.__getattr__ = lambda name: import_attribute(module.__name__, paths, name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        if not name.startswith("tallymark."):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            # A directory that holds only stale bytecode is found as a package with no loader.
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        if is_legacy_module(name):
            return machinery.ModuleSpec(name, _Loader(None), is_package=True)  # type: ignore[arg-type]
        return None


def install_import_hook() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
