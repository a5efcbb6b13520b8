import os

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

# Read by the frameworks when they are imported.
os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
os.environ.setdefault("TALLYMARK_TRITON", "1")
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

import tallymark as tm
from tallymark.inputs import batch

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _use_the_compiled_loops():
    """A process that has compiled nothing gives small jobs to NumPy. Weights end that."""
    tm.accuracy([0], [0], sample_weight=[1.0])


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few hundred rows take the path of millions: many blocks, on several threads."""
    limits = "SMALL_BATCH _BLOCK_ELEMENTS _COPIED_BLOCK_ELEMENTS _SCORE_BLOCK_ROWS _LEAN_BYTES"
    for name in limits.split():
        monkeypatch.setattr(batch, name, 32)
    monkeypatch.setattr("tallymark.runtime.fast_path.SMALL_BATCH", 32)
    monkeypatch.setattr("tallymark.runtime.dispatch._REMEMBERED_SIGNATURES", 0)
    tm.set_num_threads(3)
    yield
    tm.set_num_threads(None)
