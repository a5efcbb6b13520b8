"""Compiling for a GPU, and falling back where Triton cannot run."""

import pytest

import tallymark as tm
from tallymark.engines.triton import compiler
from tallymark.runtime import fused_launch
from tests.gpu.kernel_kinds import list_updates
from tests.gpu.support import is_fused, to_triton
from tests.support import ROOT, run_python


@pytest.fixture(autouse=True)
def _enter_the_project(monkeypatch):
    monkeypatch.chdir(ROOT)


def test_triton_compiles_each_kind_of_kernel_for_sm_90():
    code = "from tests.gpu.kernel_kinds import compile_kernels; compile_kernels()"
    assert run_python(code, TRITON_INTERPRET="0").splitlines() == ["90 True"] * len(list_updates())


def test_triton_and_torch_are_not_imported_with_tallymark():
    code = """
        import sys
        import tallymark as tm
        tm.Suite([tm.Accuracy(), tm.RocAucScore()])([0, 1], [[1, 0], [0, 1]])
        print(sorted({"torch", "triton"} & set(sys.modules)))
    """
    assert run_python(code) == "[]"


@pytest.mark.parametrize(
    ("setup", "environment"),
    [
        ("sys.modules['triton'] = None", {}),
        ("", {"CC": "/no/compiler", "TRITON_INTERPRET": "0"}),
        ("import os; del os.environ['TALLYMARK_TRITON']", {}),
    ],
    ids=["no Triton", "no C compiler", "not switched on"],
)
def test_triton_falls_back_to_the_array_api(setup, environment, tmp_path):
    code = f"""
        import sys
        {setup}
        import tallymark as tm
        from tests.gpu.support import is_fused, to_triton
        metric, batch = tm.F1Score(average="macro"), (to_triton([0, 7, 7]), to_triton([0, 7, 0]))
        print(is_fused(metric, *batch), round(metric(*batch), 4))
    """
    assert run_python(code, TRITON_CACHE_DIR=str(tmp_path), **environment) == "False 0.6667"


def test_triton_compile_error_warns_and_falls_back(monkeypatch):
    def fail_to_load(source):
        raise RuntimeError("unsupported architecture")

    monkeypatch.setattr(compiler, "load_launcher", fail_to_load)
    monkeypatch.setattr(fused_launch, "_load_launcher", fused_launch._load_launcher.__wrapped__)
    metric, batch = tm.Accuracy(), (to_triton([0, 1]), to_triton([0, 0]))
    with pytest.warns(RuntimeWarning, match="slower array code .* unsupported architecture"):
        assert not is_fused(metric, *batch)
    assert metric(*batch) == 0.5
