import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from tallymark.runtime.dispatch import mark_small_job

ROOT = Path(__file__).resolve().parent.parent


class OffHost(torch.Tensor):
    """A real tensor that says it is not on the CPU, and so takes the path of a GPU's."""

    is_cpu = False


def off_host(values):
    """On the GPU if there is one."""
    tensor = torch.tensor(np.asarray(values))
    return tensor.cuda() if torch.cuda.is_available() else tensor.as_subclass(OffHost)


both_engines = pytest.mark.parametrize("on", [np.asarray, off_host], ids=["host", "device"])


@contextmanager
def on_numpy():
    """As in a short process, which never loads the compiled loops."""
    with mock.patch("tallymark.engines.numba.engine.is_warm", return_value=False), mark_small_job():
        yield


def assert_same(actual, expected, rtol=1e-11):
    """Equal to rounding, in the same structure and shape."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            assert_same(actual[key], expected[key], rtol)
    elif isinstance(expected, tuple):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, rtol)
    elif expected is None or isinstance(expected, str):
        assert actual == expected
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol * 1e-3)


def run_python(code, *arguments, **env):
    """What a new interpreter prints. `code` is source text or a file."""
    source = [code] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    done = subprocess.run(
        [sys.executable, *source, *map(str, arguments)],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
