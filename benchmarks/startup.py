"""The first call in a new process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import tables
from benchmarks.harness import Contest


def _process(code, empty_cache=False):
    def call():
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | ({"NUMBA_CACHE_DIR": folder} if empty_cache else {})
            return float(subprocess.check_output([sys.executable, "-c", code], env=env))

    return call


def _new_processes():
    for name, theirs, ours in (
        ("accuracy", "accuracy_score", "accuracy"),
        ("MSE", "mean_squared_error", "mean_squared_error"),
    ):
        call = "([0, 2, 2, 1], [0, 1, 2, 1]))"
        peer = {"scikit-learn": _process(f"import sklearn.metrics as m; print(m.{theirs}{call}")}
        code = f"import tallymark as tm; print(tm.{ours}{call}"
        yield Contest(f"a new process: import and one small {name}", _process(code), peer, 2)
        yield Contest(f"the first {name} ever, nothing compiled", _process(code, True), peer)


def _help():
    def printed(*command):
        return lambda: len(subprocess.check_output(command)) > 0

    ours = printed(Path(sys.executable).with_name("tallymark"), "--help")
    peer = {"importing NumPy": printed(sys.executable, "-c", "import numpy; print(1)")}
    return Contest("`tallymark --help`, with a target of 300 ms", ours, peer)


def _large_calls():
    data = "import numpy as np; t = np.arange(500_000) % 10; s = np.eye(10, dtype='f4')[t]; "
    ours = data + "import tallymark as tm; print(tm.accuracy(t, s))"
    theirs = data + "import sklearn.metrics as m; print(m.accuracy_score(t, s.argmax(1)))"
    peer = {"scikit-learn": _process(theirs)}
    yield Contest("a new process: argmax accuracy of 500,000 x 10", _process(ours), peer)
    yield Contest("the first such call ever, which compiles", _process(ours, True), peer)


def lines(only):
    return tables.listing([*_new_processes(), *_large_calls(), _help()], only)
