"""Tensors for the Triton engine: on the GPU if there is one, and otherwise for the interpreter."""

import numpy as np
import pytest
import torch

from tests.support import OffHost

HAS_GPU = torch.cuda.is_available()
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


class Interpreted(OffHost):
    """CPU memory that reports itself as CUDA, which kernels read under `TRITON_INTERPRET=1`."""

    is_cuda = True


def to_triton(values, dtype=None):
    tensor = values.clone() if torch.is_tensor(values) else torch.tensor(np.asarray(values))
    tensor = tensor.to(dtype or tensor.dtype)
    return tensor.cuda() if HAS_GPU else tensor.as_subclass(Interpreted)


def to_cpu(tensor):
    return None if tensor is None else tensor.as_subclass(torch.Tensor).cpu()


def is_fused(metric, y_true, y_pred, sample_weight=None, groups=None):
    given = y_true, y_pred, sample_weight, groups
    return metric._stream._router.fused.route(given)[0] is not None


def update_fused(metric, y_true, y_pred, sample_weight=None, groups=None):
    """Fails if the batch would fall back to the Array API engine."""
    assert is_fused(metric, y_true, y_pred, sample_weight, groups)
    metric.update_state(y_true, y_pred, sample_weight, groups=groups)
    return metric


def compute_on_cpu(metric, *batches):
    """The result of the Numba engine, for batches of (y_true, y_pred, sample_weight, groups)."""
    metric = metric.fresh()
    for batch in batches:
        tensors = [to_cpu(x) if torch.is_tensor(x) else x for x in (*batch, None, None)[:4]]
        metric.update_state(*tensors[:3], groups=tensors[3])
    return metric.result()
