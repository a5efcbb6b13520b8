"""Inside `torch.compile`, and as a member of a module."""

import copy
import io

import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

import tallymark as tm
from tallymark.lightning import as_lightning
from tallymark.runtime.torch_compile import is_compiling
from tallymark.torch import MetricModule, all_ranks
from tests.cases import CASES, probability_rows
from tests.support import ROOT, assert_same, run_python

ONE_OF_EACH = {(type(c.metric().statistics[0]), c.data.__name__): c for c in CASES}.values()


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch._dynamo.reset()


def batches(case, rng, count=4):
    arrays = *case.data(rng, 30 * count), rng.random(30 * count)
    return list(zip(*(torch.tensor(array).chunk(count) for array in arrays), strict=True))


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_one_whole_graph_gives_the_eager_value(case, rng):
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, backend=counter)
    def step(metric, truth, pred, weight):
        metric.update_state(truth, pred * 1, weight)

    eager, compiled = case.metric(), [case.metric(), case.metric()]
    for batch in batches(case, rng):
        eager.update_state(*batch)
        for metric in compiled:
            step(metric, *batch)
    assert counter.frame_count == 1
    for metric in compiled:
        assert_same(metric.result(), eager.result())


def test_a_training_step_under_inductor_in_a_new_process():
    code = """
        import torch
        import tallymark as tm
        model, loss_mean = torch.nn.Linear(5, 3), tm.Mean()
        suite = tm.Grouped(tm.Suite([tm.Accuracy(), tm.LogLoss(from_logits=True)]))
        eager, losses = suite.fresh(), []
        torch._dynamo.config.error_on_recompile = True

        @torch.compile(fullgraph=True)
        def step(x, y):
            logits = model(x)
            suite.update_state(y, logits, groups=y % 2)
            loss = torch.nn.functional.cross_entropy(logits.relu_(), y)
            loss_mean.update_state(loss, len(y))
            return loss

        for _ in range(5):
            x, y = torch.randn(16, 5), torch.arange(16) % 3
            (loss := step(x, y)).backward()
            losses.append(loss.item())
            eager.update_state(y, model(x), groups=y % 2)
        for group, values in suite.result().items():
            torch.testing.assert_close(values, eager.result()[group], rtol=1e-5, atol=0)
        print(loss_mean.count, abs(loss_mean.result() - sum(losses) / 5) < 1e-12)
    """
    assert run_python(code) == "80 True"


def test_counts_past_float32_and_a_fault_inside_a_graph():
    metric = tm.Accuracy()
    step = torch.compile(
        lambda *batch: metric.update_state(*batch), fullgraph=True, backend="aot_eager"
    )
    step(*[torch.ones(2**24, dtype=torch.int8)] * 2)
    for _ in range(3):
        step(torch.tensor([1.0]), torch.tensor([0.0]))
    with pytest.raises(tm.InputError, match="missing value"):
        step(torch.tensor([1.0]), torch.tensor([torch.nan]))
    assert (metric.total, metric.count) == (2**24, 2**24 + 3)


def test_all_else_works_after_a_graph_break():
    metric = tm.Grouped(tm.F1Score(average="macro", zero_division=0))

    @torch.compile(backend="eager")
    def step(truth, pred):
        running = metric(truth, pred + 0, groups=["a", "a"])["a"]
        alone = tm.recall_score(truth, pred, average="micro"), metric.rows_seen
        metric.reset_state()
        return running, *alone, tm.Accuracy().score(truth, pred)

    for _ in range(2):
        assert step(torch.tensor([0, 1]), torch.tensor([0, 0])) == (1 / 3, 0.5, 2, 0.5)


class Model(torch.nn.Module):
    def __init__(self, metric):
        super().__init__()
        self.layer, self.plain, self.logged = (
            torch.nn.Linear(1, 1),
            MetricModule(metric),
            as_lightning("accuracy"),
        )
        self.logged.persistent(True)

    def forward(self, truth, scores):
        self.plain.update_state(truth, scores)
        self.logged.update(target=truth, preds=scores)
        return self.logged(target=truth, preds=scores) * 2


def test_members_of_a_compiled_module(rng):
    counter, model = CompileCounterWithBackend("aot_eager"), Model("mcc")
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    truth, scores = map(torch.tensor, probability_rows(rng, 120))
    for batch in zip(truth.chunk(4), scores.chunk(4), strict=True):
        assert compiled(*batch).item() == pytest.approx(2 * tm.accuracy(*batch))
        assert model.logged._forward_cache.item() == pytest.approx(tm.accuracy(*batch))
    assert (counter.frame_count, model.logged.metric.count) == (1, 240)
    assert all_ranks(model.plain).result() == tm.matthews_corrcoef(truth, scores)


@pytest.mark.parametrize(
    "metric", [tm.RocAucScore(), tm.Suite([tm.ConfusionMatrix(), tm.LogLoss()])]
)
def test_a_module_is_saved_and_resumed_in_mid_epoch(metric, rng):
    truth, scores = map(torch.tensor, probability_rows(rng, 120))
    model, resumed, file = Model(metric), Model(metric), io.BytesIO()
    resumed.load_state_dict(model.state_dict())
    model(truth[:50], scores[:50])
    torch.save(model.half().state_dict(), file)
    file.seek(0)
    resumed.load_state_dict(torch.load(file))
    for twin in resumed, copy.deepcopy(model):
        twin(truth[50:], scores[50:])
        assert_same(twin.plain.result(), metric.score(truth, scores))
        assert twin.logged.compute().item() == pytest.approx(tm.accuracy(truth, scores))
    assert model.logged.metric.count == 100
    with pytest.raises(tm.InputError, match="belongs to"):
        Model("mcc").load_state_dict(model.state_dict())


def test_updates_compile_in_and_out_of_inference_mode():
    model, labels = Model("accuracy"), torch.tensor([0, 1, 1, 0])
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for is_inference in True, False, True:
        with torch.inference_mode(is_inference):
            assert compiled(labels, torch.eye(2)[[0, 1, 1, 1]]).item() == 1.5
    assert (model.plain.metric.total, model.plain.metric.count) == (9, 12)


def test_pytorch_has_get_eval_frame_callback():
    """`is_compiling` needs this private function in frames that the compiler skips."""
    assert not torch._C._dynamo.eval_frame.get_eval_frame_callback()
    observed = []

    @torch.compiler.disable(recursive=False)
    def observe():
        observed.append(is_compiling())

    torch.compile(lambda x: (observe(), x + 1), backend="eager")(torch.ones(1))
    assert observed == [True]


def create_updated_model(rng):
    """A model that retains rows, and their AUC."""
    model, (truth, scores) = Model("roc_auc_score"), probability_rows(rng, 50)
    model(torch.tensor(truth), torch.tensor(scores))
    return model, roc_auc_score(truth, scores, multi_class="ovr")


def round_trip_checkpoint(model, resumed, directory):
    checkpoint.save(get_model_state_dict(model), checkpoint_id=directory)
    checkpoint.load(state := get_model_state_dict(resumed), checkpoint_id=directory)
    set_model_state_dict(resumed, state)


def round_trip_async_checkpoint(model, resumed, directory):
    checkpoint.async_save({"model": model}, checkpoint_id=directory).result()
    checkpoint.load({"model": resumed}, checkpoint_id=directory)


def round_trip_safetensors(model, resumed, directory):
    save_file(model.state_dict(), directory / "model.safetensors")
    resumed.load_state_dict(load_file(directory / "model.safetensors"))


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize(
    "round_trip", [round_trip_checkpoint, round_trip_async_checkpoint, round_trip_safetensors]
)
def test_a_state_of_another_size_loads_from_each_format(round_trip, rng, tmp_path):
    (model, expected), resumed = create_updated_model(rng), Model("roc_auc_score")
    round_trip(model, resumed, tmp_path)
    assert resumed.plain.result() == pytest.approx(expected)
    assert resumed.logged.metric.count == 100


@pytest.mark.parametrize(
    "average",
    [
        lambda old, new: old.lerp_(new, 0.1) if old.is_floating_point() else old.copy_(new),
        lambda old, new: old.copy_(0.9 * old + 0.1 * new),
        lambda old, new: old.mul_(0.9).add_(new.detach(), alpha=0.1),
        lambda old, new: (old + new) / 2,
    ],
)
def test_a_moving_average_of_state_dicts_has_the_last_state(average, rng):
    (model, expected), averaged = create_updated_model(rng), Model("roc_auc_score")
    state = copy.deepcopy(averaged.state_dict())
    state = {key: average(state[key], value) for key, value in model.state_dict().items()}
    averaged.load_state_dict(state)
    assert averaged.plain.result() == pytest.approx(expected)


def test_a_state_dict_of_an_earlier_release_loads():
    """Never regenerate the file: it has the truth 0, 1, 1, 0 and scores .25, .5, .75, .625."""
    members = {
        "auc": MetricModule("roc_auc_score"),
        "accuracy": as_lightning("accuracy:threshold=0.5"),
    }
    model = torch.nn.ModuleDict(members)
    model.load_state_dict(torch.load(ROOT / "tests/stored/format-1/metric_modules.pt"))
    assert (model["auc"].result(), model["accuracy"].compute().item()) == (0.75, 0.5)
