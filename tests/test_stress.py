"""Long streams, interruptions, and the compile cache in bad conditions."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tallymark as tm
from tests.support import ROOT, run_python

COMPILING = "import tallymark as tm; print(tm.accuracy([1, 2], [1, 0], sample_weight=[3.0, 1.0]))"


def test_more_than_2_to_the_32_elements_are_counted_exactly():
    truth = np.ones(2**26 + 1, np.int8)
    pred = np.concatenate([truth[1:], np.zeros(1, np.int8)])
    accuracy, matrix = tm.Accuracy(), tm.ConfusionMatrix()
    for _ in range(65):
        accuracy.update_state(truth, pred)
    matrix.update_state(truth, pred)
    assert (accuracy.total, accuracy.count) == (65 * 2**26, 65 * 2**26 + 65)
    assert sum([matrix] * 65).result().tolist() == [[0, 0], [65, 65 * 2**26]]


def test_processes_that_start_together_on_an_empty_cache_then_a_damaged_one(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        printed = pool.map(lambda _: run_python(COMPILING, NUMBA_CACHE_DIR=str(tmp_path)), range(3))
        assert list(printed) == ["0.75"] * 3
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:40])
        assert run_python(COMPILING, NUMBA_CACHE_DIR=str(tmp_path)) == "0.75"
    run_python(COMPILING, NUMBA_CACHE_DIR=str(tmp_path))
    assert "data loaded" in run_python(
        COMPILING, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1"
    )


def test_an_install_with_nowhere_to_write(tmp_path):
    shutil.copytree(
        ROOT / "src/tallymark", tmp_path / "tallymark", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file where a folder is needed stops even root from writing.
    (blocked := tmp_path / "tallymark/engines/numba/__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked / "home"))
    assert run_python(COMPILING, PYTHONPATH=str(tmp_path), **nowhere) == "0.75"
    assert not list(tmp_path.rglob("*.nbi"))


def test_ctrl_c_stops_a_large_update_and_leaves_the_state_whole():
    printed = run_python("""
        import os, signal, threading, numpy as np, tallymark as tm
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
        metric, endless = tm.MeanSquaredError(), np.broadcast_to(1.0, 20_000_000_000)
        metric.update_state(endless[:1_000_000], endless[:1_000_000] + 2)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            metric.update_state(endless, endless)
        except KeyboardInterrupt:
            print(metric.count, metric([0], [2]))
    """)
    assert printed == "1000000 4.0"


def test_ctrl_c_during_a_file_leaves_nothing_behind(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "p.csv").write_text("label,pred\n" + "1,1\n0,1\n" * 10_000_000)
    command = [sys.executable, "-m", "tallymark", "score", "p.csv", "--report", "r.html"]
    env = os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    # A job in the background ignores the signal, and so would its child.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    with process:
        while process.poll() is None and not list((tmp_path / "scratch").glob("tallymark-*")):
            time.sleep(0.01)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 130)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["p.csv", "scratch"]


def test_each_limit_is_refused_under_a_cap_on_memory_and_time():
    printed = run_python("""
        import resource, numpy as np, tallymark as tm
        tm.set_num_threads(2)
        many = np.arange(200_000)
        tm.Grouped(tm.F1Score())(many[:9] % 2, many[:9] % 2, 1.0, groups=many[:9] // 9)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
        for job in (
            lambda: tm.confusion_matrix(many, many),
            lambda: tm.Grouped(tm.F1Score(average="macro"))(many, many, groups=many),
            lambda: tm.calibration_error([0], [0.5], n_bins=10**9),
            lambda: tm.interval(tm.F1Score(), [1], [1], n_resamples=10**9),
        ):
            try:
                job()
            except tm.InputError as error:
                print("limit is" in str(error) or "100,000" in str(error))
    """)
    assert printed.split() == ["True"] * 4


def test_no_loop_reads_or_writes_outside_an_array():
    code = (
        f"import pytest; raise SystemExit(pytest.main([{str(ROOT / 'tests/hostile_input.py')!r}]))"
    )
    assert "passed" in run_python(code, NUMBA_BOUNDSCHECK="1")


@pytest.mark.parametrize(
    ("module", "absent", "extra"),
    [("torch", "torch", "torch"), ("plots", "matplotlib", "plot"), ("keras", "keras", "keras")],
)
def test_a_missing_extra_says_what_to_install(module, absent, extra):
    printed = run_python(f"""
        import sys
        sys.modules[{absent!r}] = None
        try:
            import tallymark.{module}
        except ImportError as error:
            print(error)
    """)
    assert f"pip install '.[{extra}]'" in printed
