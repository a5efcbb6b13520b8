"""The fused squared-error loss of CUDA tensors."""

import pytest
import torch
from torch.nn import functional

from tallymark.torch import MSELoss, loss, mse_loss
from tests.gpu.support import HAS_GPU, Interpreted, requires_gpu, to_triton


@pytest.fixture(autouse=True)
def _fuse_small_tensors(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(loss, "_FUSED_CUDA_ELEMENTS", 1)
    monkeypatch.setattr(loss, "_PLAIN_TYPES", (*loss._PLAIN_TYPES, Interpreted))


def create_pair(shape, dtypes=(torch.float64, torch.float64)):
    return [to_triton(torch.randn(shape), dtype).requires_grad_() for dtype in dtypes]


def is_fused(value):
    node = value.grad_fn if HAS_GPU else value.grad_fn.next_functions[0][0] or value.grad_fn
    return "FusedOnCuda" in value.grad_fn.name() + node.name()


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.float32),
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_triton_loss_and_gradients_are_pytorchs(reduction, dtypes):
    tensors = create_pair((3, 1500), dtypes)
    dtype = torch.promote_types(dtypes[1], torch.float32)
    actual = mse_loss(*tensors, reduction=reduction)
    expected = functional.mse_loss(*(x.to(dtype) for x in tensors), reduction=reduction)
    assert is_fused(actual)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(3 * x, tensors) for x in (actual, expected)))


def test_triton_loss_has_higher_derivatives():
    tensors = create_pair((2, 3))
    assert torch.autograd.gradcheck(mse_loss, tensors, check_forward_ad=HAS_GPU)
    assert torch.autograd.gradgradcheck(mse_loss, tensors)


def test_triton_loss_pairs_elements_of_any_layout():
    first, second = create_pair((2, 3, 4, 5))
    last = [x.contiguous(memory_format=torch.channels_last) for x in (first, second)]
    expected = functional.mse_loss(first, second)
    for pair, should_fuse in (last, True), ((last[0], second), False):
        actual = mse_loss(*pair)
        assert is_fused(actual) == should_fuse
        torch.testing.assert_close(actual, expected)
        gradients = [torch.autograd.grad(x, first, retain_graph=True) for x in (actual, expected)]
        torch.testing.assert_close(*gradients)


def test_triton_loss_widens_half_precision_and_propagates_nan():
    zeros = to_triton([0.0, 0], torch.float16)
    assert mse_loss(to_triton([300.0, 100], torch.float16), zeros).item() == 50000
    assert mse_loss(to_triton([torch.nan, 1], torch.float16), zeros).isnan()


@requires_gpu
def test_triton_loss_under_transforms_and_compile():
    first, second = create_pair((4, 3))
    assert torch.autograd.gradcheck(mse_loss, (first, second), check_batched_grad=True)
    torch.testing.assert_close(torch.func.grad(mse_loss)(first, second), (first - second) / 6)
    compiled = torch.compile(MSELoss(), fullgraph=True, backend="aot_eager")
    values = compiled(first, second), functional.mse_loss(first, second)
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value, first) for value in values))
