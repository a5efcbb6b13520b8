"""A kernel's cache key follows the code that it depends on, and no other."""

import ast
import shutil

from tallymark.engines.numba.cache_key import SHARED_SOURCES
from tests.support import ROOT, run_python

PACKAGE = ROOT / "src/tallymark"


def test_kernel_modules_import_only_the_shared_sources():
    shared = {path for pattern in SHARED_SOURCES for path in PACKAGE.glob(pattern)}
    host_modules = {"engine.py", "compiler.py", "cache_key.py"}
    imported = set()
    for path in (x for x in PACKAGE.glob("engines/numba/*.py") if x.name not in host_modules):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tallymark"):
                base = PACKAGE.joinpath(*node.module.split(".")[1:])
                modules = [base / alias.name for alias in node.names] if base.is_dir() else [base]
                imported.update(module.with_suffix(".py") for module in modules)
    assert PACKAGE / "ops.py" in imported
    assert imported <= shared


def test_the_key_changes_only_with_a_dependency(tmp_path):
    package = tmp_path / "tallymark"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    sources = {
        "constant.py": "SCALE = 2.0",
        "helper.py": "from tallymark.constant import SCALE\ndef scale(x): return x * SCALE",
        "term.py": "from tallymark import helper\ndef term(x): return helper.scale(x)",
    }
    for name, source in sources.items():
        (package / name).write_text(source)
    code = """
        from tallymark.engines.numba.cache_key import compute_cache_key
        from tallymark.term import term
        print(compute_cache_key([term, 1]))
    """

    def compute_key_after_edit(name, line="# An edit."):
        with open(package / name, "a", encoding="utf-8") as file:
            file.write(f"\n{line}\n")
        return run_python(code, PYTHONPATH=str(tmp_path))

    keys = [compute_key_after_edit("io/join.py")]
    assert compute_key_after_edit("metrics/classification/accuracy.py") == keys[0] != "None"
    keys += map(compute_key_after_edit, ["helper.py", "engines/numba/simd.py"])
    keys.append(compute_key_after_edit("constant.py", "SCALE = 3.0"))
    assert len(set(keys)) == len(keys)
