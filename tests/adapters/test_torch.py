import copy

import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import tallymark as tm
from tallymark.torch import EvaluationSampler, MSELoss, all_ranks, loss, mse_loss
from tests.cases import CASES
from tests.support import ROOT, OffHost, assert_same, off_host, run_python


@pytest.fixture(params=["PyTorch's", "fused"])
def either_path(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "fused":
        monkeypatch.setattr(loss, "_FUSED_ELEMENTS", 1)


def pair(*shape, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for _ in range(2)]


@pytest.mark.usefixtures("either_path")
class TestLoss:
    def test_by_hand(self):
        value = MSELoss()(torch.tensor([2.0, 4, 6]), torch.tensor([3, 4, 5]))
        assert (round(value.item(), 4), value.dtype, value.shape) == (0.6667, torch.float32, ())
        assert (
            mse_loss(
                torch.tensor([30, 100], dtype=torch.uint8),
                torch.tensor([10, 200], dtype=torch.uint8),
            )
            == 5200
        )

    @pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
    @pytest.mark.parametrize("weighted", [False, True])
    def test_values_and_both_gradients_are_pytorchs(self, reduction, weighted):
        tensors, weight = [t.T for t in pair(5, 3)], torch.rand(3, 5) if weighted else None
        values = [
            f(*tensors, reduction=reduction, weight=weight) for f in (mse_loss, functional.mse_loss)
        ]
        torch.testing.assert_close(*values)
        torch.testing.assert_close(*(torch.autograd.grad(v.sum() * 3, tensors) for v in values))

    def test_higher_derivatives_and_transforms(self):
        first, second = pair(4, 3)
        assert torch.autograd.gradcheck(
            mse_loss, (first, second), check_forward_ad=True, check_batched_grad=True
        )
        assert torch.autograd.gradgradcheck(mse_loss, (first, second))
        torch.testing.assert_close(
            torch.vmap(mse_loss)(first, second), (first - second).square().mean(1)
        )
        torch.testing.assert_close(torch.func.grad(mse_loss)(first, second), (first - second) / 6)
        with forward_ad.dual_level():
            dual = mse_loss(forward_ad.make_dual(first, torch.ones_like(first)), second)
            torch.testing.assert_close(
                forward_ad.unpack_dual(dual).tangent, 2 * (first - second).mean()
            )

    def test_traced_graphs_compute_on_new_inputs(self):
        traced, (first, second) = pair(4, 1), pair(4, 1)
        expected = functional.mse_loss(first, second)
        for graph in torch.fx.symbolic_trace(MSELoss()), make_fx(MSELoss())(*traced):
            torch.testing.assert_close(graph(first, second), expected)
        graph = torch.fx.symbolic_trace(lambda x, y: mse_loss(x, y, reduction="sum"))
        torch.testing.assert_close(graph(first, second[:, 0]), 4 * expected)

    def test_constant_inputs_under_a_transform_or_a_dispatch_mode(self):
        first, second = pair(4, 3)
        expected = functional.mse_loss(first, second)

        def scale_loss(factor):
            return factor * mse_loss(first, second)

        torch.testing.assert_close(torch.func.grad(scale_loss)(first.new_ones(())), expected)
        torch.testing.assert_close(torch.vmap(scale_loss)(first.new_ones(2))[0], expected)
        with FlopCounterMode(display=False):
            (gradient,) = torch.autograd.grad(mse_loss(first, second), first)
        torch.testing.assert_close(gradient, (first - second) / 6)

    def test_full_graph_compile(self):
        first, second = pair(4, 1, dtype=torch.float32)
        compiled = torch.compile(MSELoss(), fullgraph=True, backend="aot_eager")
        values = compiled(first, second[:, 0]), functional.mse_loss(first, second)
        torch.testing.assert_close(*values)
        torch.testing.assert_close(*(torch.autograd.grad(value, first) for value in values))

    def test_a_column_faces_a_vector_and_nothing_else_broadcasts(self):
        vector = torch.tensor([1.0, 2, 4])
        assert mse_loss(vector[:, None], vector) == mse_loss(vector, vector[:, None]) == 0
        assert mse_loss(vector[:, None], vector + 1, weight=vector[:, None]) == 1
        assert mse_loss(vector[:, None], vector, reduction="none").shape == (3, 1)
        for target in (torch.ones(3, 2), torch.ones(1), torch.ones(1, 3)):
            with pytest.raises(tm.InputError, match=r"input has shape \(3,\)"):
                mse_loss(vector, target)

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_half_precision_does_not_overflow(self, dtype):
        pred = torch.tensor([300.0, 100], dtype=dtype, requires_grad=True)
        for autocast in (False, True):
            with torch.autocast("cpu", dtype, enabled=autocast):
                value = mse_loss(pred, torch.zeros(2, dtype=dtype))
            assert (value.item(), value.dtype) == (50000, torch.float32)
            assert torch.autograd.grad(value, pred)[0].tolist() == [300, 100]

    def test_nan_and_nothing_are_as_in_pytorch(self):
        assert mse_loss(torch.tensor([1, torch.nan]), torch.ones(2)).isnan()
        assert mse_loss(torch.tensor([1, torch.inf]), torch.ones(2)).isinf()
        assert mse_loss(torch.ones(0), torch.ones(0)).isnan()

    def test_training_gives_the_same_weights(self):
        features, target = torch.randn(64, 5), torch.randn(64, 2)
        models = [torch.nn.Linear(5, 2)]
        models.append(copy.deepcopy(models[0]))
        for model, criterion in zip(models, (MSELoss(), torch.nn.MSELoss()), strict=True):
            optimizer = torch.optim.Adam(model.parameters(), 0.05)
            for _ in range(50):
                optimizer.zero_grad()
                criterion(model(features), target).backward()
                optimizer.step()
        torch.testing.assert_close(*(model.state_dict() for model in models))


def test_fake_tensors_are_scored_where_they_are():
    suite = tm.Suite([tm.Accuracy(top_k=2), tm.F1Score(average="macro")])
    with FakeTensorMode():
        for _ in range(2):
            suite.update_state(torch.zeros(8, dtype=torch.long), torch.zeros(8, 5))
        assert [type(pile[0].sums) for pile in suite._stream.piles()] == [FakeTensor] * 2


def test_a_result_makes_one_copy_to_the_host(monkeypatch):
    suite, copies = tm.Suite([tm.R2Score(), tm.MaxError(), tm.MedianAbsoluteError()]), []
    suite.update_state(*torch.rand(2, 9).as_subclass(OffHost))
    monkeypatch.setattr(OffHost, "cpu", lambda tensor: copies.append(1) or tensor, raising=False)
    suite.result()
    assert len(copies) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_cuda_updates_do_not_wait(case, rng):
    arrays, metric = case.data(rng, 200), case.metric(**case.device_options())
    tensors = [torch.tensor(array, device="cuda") for array in arrays]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for rows in (slice(100), slice(100, None)):
            metric.update_state(*(tensor[rows] for tensor in tensors))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(metric.result(), case.oracle(*arrays), rtol=1e-9)


def test_the_sampler_never_pads():
    shares = [list(EvaluationSampler(range(5), 4, rank)) for rank in range(4)]
    assert shares == [[0, 4], [1], [2], [3]]
    assert len(EvaluationSampler(range(2), 4, 3)) == 0
    assert list(EvaluationSampler(range(3))) == [0, 1, 2]


def test_one_process_is_all_the_ranks():
    metric = tm.Accuracy()
    metric.update_state([1], [1])
    assert all_ranks(metric).count == 1


def test_four_gloo_processes(tmp_path):
    assert (
        run_python(ROOT / "tests/adapters/four_ranks.py", tmp_path / "store").split() == ["ok"] * 4
    )


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors_are_refused_with_advice_that_works(layout):
    nested = torch.nested.nested_tensor([torch.ones(2), torch.zeros(3)], layout=layout)
    for score in tm.mean_squared_error, tm.MeanSquaredError(), mse_loss:
        with pytest.raises(tm.InputError, match=r"torch\.cat\(tensor\.unbind\(\)\)"):
            score(nested, nested * 2)
        pooled = (torch.cat(tensor.unbind()) for tensor in (nested, nested * 2))
        assert score(*pooled) == pytest.approx(0.4)


@pytest.mark.parametrize("convert", [torch.tensor, off_host])
@pytest.mark.parametrize("transform", [torch.func.grad, torch.vmap, torch.func.functionalize])
def test_tensors_inside_a_transform_are_refused(transform, convert):
    truth, metric = convert([1.0, 2.0]), tm.MeanAbsoluteError()

    def compute_loss(pred):
        metric.update_state(truth, pred)
        return pred.sum()

    with pytest.raises(tm.InputError, match="has_aux=True"):
        transform(compute_loss)(convert([1.0, 4.0]))
    _, pred = torch.func.grad(lambda x: (x.sum(), x * 2), has_aux=True)(truth)
    assert metric(truth, pred) == 1.5
