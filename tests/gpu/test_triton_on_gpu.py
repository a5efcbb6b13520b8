"""What only a GPU can show: streams, graphs, devices, races and very large tensors."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

import tallymark as tm
from tallymark.runtime import fused_launch
from tests.gpu.support import compute_on_cpu, requires_gpu, update_fused
from tests.support import ROOT, assert_same

pytestmark = requires_gpu

DELAY_CYCLES = 40_000_000
"""About 20 ms, so that a stream that is not waited for is certainly still busy."""


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


@pytest.fixture(params=["triton", "array API"])
def either_engine(request, monkeypatch):
    if request.param == "array API":
        monkeypatch.setattr(fused_launch, "is_triton_usable", lambda: False)


def create_batch(row_count=500, class_count=10, device="cuda"):
    labels = torch.randint(class_count, (row_count,), device=device)
    return labels, torch.randn(row_count, class_count, device=device, dtype=torch.float64)


def create_suite(*more):
    return tm.Suite([tm.Accuracy(), tm.LogLoss(from_logits=True), tm.ConfusionMatrix(), *more])


def test_triton_update_never_waits():
    suite, batch = create_suite(tm.RocAucScore()), create_batch()
    suite.update_state(*batch)
    finished = torch.cuda.Event()
    torch.cuda._sleep(10 * DELAY_CYCLES)
    finished.record()
    for _ in range(20):
        suite.update_state(*batch)
    assert not finished.query()


@pytest.mark.usefixtures("either_engine")
def test_triton_updates_on_side_streams():
    suite, streams = create_suite(tm.RocAucScore()), [torch.cuda.Stream() for _ in range(3)]
    batches = [create_batch() for _ in range(12)]
    create_suite(tm.RocAucScore())(*batches[0])
    torch.cuda.synchronize()
    for index, batch in enumerate(batches):
        with torch.cuda.stream(streams[index // 2 % 3]):
            torch.cuda._sleep(DELAY_CYCLES * (3 - index // 2 % 3))
            suite.update_state(*(tensor.clone() for tensor in batch))
    twin = suite + suite
    with torch.cuda.stream(torch.cuda.Stream()):
        assert twin["accuracy"].count == 12_000
    assert_same(suite.result(), compute_on_cpu(suite, *batches))


def test_triton_concurrent_streams_lose_no_update():
    metric, streams = tm.MeanAbsoluteError(), [torch.cuda.Stream() for _ in range(4)]
    batch = torch.ones(50_000, device="cuda"), torch.zeros(50_000, device="cuda")
    tm.mean_absolute_error(*batch)
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
    for stream in streams * 200:
        with torch.cuda.stream(stream):
            metric.update_state(*batch)
    assert metric.total == metric.count == 800 * 50_000


@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
def test_triton_counts_every_replay(is_warm):
    suite, static, graph = (
        create_suite(),
        create_batch(class_count=11 + is_warm),
        torch.cuda.CUDAGraph(),
    )
    if is_warm:
        suite.update_state(*static)
        suite.reset_state()
    with torch.inference_mode(), torch.cuda.graph(graph):
        scratch = torch.full((1 << 20,), 7.0, device="cuda")
        del scratch  # The state must not get this memory, which each replay overwrites.
        suite.update_state(static[0], static[1] * 1)
    assert suite.rows_seen == 0
    for _ in range(2):
        batches = [create_batch(class_count=11 + is_warm) for _ in range(4)]
        for batch in batches[:3]:
            for target, source in zip(static, batch, strict=True):
                target.copy_(source)
            graph.replay()
        suite.update_state(*batches[3])
        assert suite.rows_seen == 2000
        assert_same(suite.result(), compute_on_cpu(suite, *batches))
        suite.reset_state()


def test_triton_graphs_replay_on_two_streams_at_once():
    metric, graphs = tm.MaxError(), [torch.cuda.CUDAGraph() for _ in range(2)]
    suite, values = tm.Suite([tm.MeanAbsoluteError(), metric]), torch.ones(9000, device="cuda")
    for graph in graphs:
        with torch.cuda.graph(graph):
            suite.update_state(values, values * 3, 0.5)
    streams = [torch.cuda.Stream() for _ in graphs]
    for stream, graph in list(zip(streams, graphs, strict=True)) * 100:
        with torch.cuda.stream(stream):
            graph.replay()
    assert (suite.count, suite.result()["max_error"]) == (200 * 4500, 2)


@pytest.mark.parametrize(
    ("metric", "call", "message"),
    [
        (tm.RocAucScore(), lambda m, batch: m.update_state(*batch), "retains its rows"),
        (tm.NdcgScore(), lambda m, batch: m.update_state(*batch), "not run as a Triton kernel"),
        (tm.Accuracy(), lambda m, batch: m.add_states(m.measure(*batch)), "Triton kernel"),
        (tm.Accuracy(), lambda m, batch: m.result(), "Reading a metric"),
        (tm.Accuracy(), lambda m, batch: m.score(*batch), "Reading a result"),
        (tm.Accuracy(), lambda m, batch: m.reset_state(), "Resetting"),
    ],
)
def test_triton_rejects_what_cannot_be_captured(metric, call, message):
    metric, batch = metric.fresh(), create_batch()
    expected = metric(*batch)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        batch[0].add_(0)
        with pytest.raises(tm.InputError, match=f"{message}.* cannot be captured"):
            call(metric, batch)
    assert (metric.rows_seen, metric.result()) == (500, expected)


def test_triton_counts_each_step_under_reduce_overhead():
    model, suite = torch.nn.Linear(10, 10).cuda().double(), create_suite()

    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def run_step(labels, features):
        logits = model(features)
        suite.update_state(labels, logits)
        return logits.sum()

    batches = [create_batch() for _ in range(6)]
    with torch.no_grad():
        for batch in batches:
            run_step(*batch)
        expected = compute_on_cpu(suite, *((labels, model(x)) for labels, x in batches))
    assert_same(suite.result(), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_triton_updates_on_several_devices():
    suite, batches = create_suite(), [create_batch(device=f"cuda:{k % 2}") for k in range(4)]
    for batch in batches:
        update_fused(suite, *batch)
    assert_same(suite.result(), compute_on_cpu(suite, *batches))
    with pytest.raises(tm.InputError, match="different devices"):
        suite.update_state(batches[0][0], batches[1][1])


def create_large_batches():
    count = 3_000_017
    values, weights = torch.randn(2, count, device="cuda"), torch.rand(count, device="cuda")
    labels = torch.randint(40, (2, count), device="cuda")
    columns = torch.randn(2, 20_011, 70, device="cuda") + 100
    return [
        (tm.Suite([tm.MeanSquaredError(), tm.R2Score(), tm.MaxError()]), (*values, weights)),
        (tm.Suite([tm.RootMeanSquaredError(), tm.R2Score()]), tuple(columns)),
        (tm.Grouped(tm.R2Score(), n_groups=4), (*values, None, labels[0] % 4)),
        (tm.Grouped(tm.MeanAbsoluteError(), n_groups=40), (*values, weights, labels[0])),
        (tm.Suite([tm.F1Score(average="macro"), tm.ConfusionMatrix()]), tuple(labels)),
        (tm.F1Score(average="macro", labels=range(40)), (*labels, weights)),
        (tm.CalibrationError(), (labels[0] % 2, weights)),
    ]


def test_triton_sums_repeat_bit_for_bit_and_hold_their_precision():
    for metric, batch in create_large_batches():
        results = [update_fused(metric.fresh(), *batch).result() for _ in range(4)]
        for result in results:
            assert_same(result, results[0], rtol=0)
        assert_same(results[0], compute_on_cpu(metric, batch), rtol=1e-12)


def test_triton_weighted_atomics_hold_their_precision():
    count = 20_000_000
    labels = torch.full((count,), 99, device="cuda")
    metric = update_fused(tm.ConfusionMatrix(), labels, labels, 0.1)
    assert metric.result().item() == pytest.approx(count * 0.1, rel=1e-14)


def test_triton_perplexity_of_language_model_logits():
    logits = torch.randn(2, 257, 50_257, device="cuda", dtype=torch.bfloat16) * 3
    labels = logits.argmax(-1).roll(1, 1).where(torch.rand(2, 257, device="cuda") < 0.6, 17)
    labels[:, ::3] = -100
    batch = labels[:, 1:], logits[:, :-1]
    metric = tm.Perplexity(from_logits=True, ignore_index=-100)
    loss = torch.nn.functional.cross_entropy(batch[1].double().flatten(0, 1), batch[0].flatten())
    assert update_fused(metric, *batch).result() == pytest.approx(loss.exp().item(), rel=1e-6)
    assert_same(metric.result(), compute_on_cpu(metric, batch), rtol=1e-6)


def test_triton_reads_past_2_to_the_31_elements():
    count = 2**31 + 1000
    y_true = torch.zeros(count, dtype=torch.int8, device="cuda")
    y_pred = y_true.clone()
    y_pred[-7:] = 1
    matrix = update_fused(tm.ConfusionMatrix(), y_true, y_pred).result()
    assert matrix.tolist() == [[count - 7, 7], [0, 0]]
    assert update_fused(tm.Accuracy(), y_true, y_pred).total == count - 7
    del y_true, y_pred

    logits = torch.zeros(43_000, 50_257, dtype=torch.bfloat16, device="cuda")
    logits[-3:, -1] = 1
    labels = torch.full((43_000,), 50_256, device="cuda")
    assert update_fused(tm.Accuracy(), labels, logits).total == 3
    labels = torch.full((50_257,), 42_997, device="cuda")
    assert update_fused(tm.Accuracy(class_axis=0), labels, logits).total == 1


def test_triton_loss_reads_past_2_to_the_31_elements():
    from tallymark.torch import mse_loss

    values = torch.zeros(2**31 + 1000, dtype=torch.bfloat16, device="cuda")
    target = values.clone()
    target[-1] = 2
    loss = mse_loss(values.requires_grad_(), target, reduction="sum")
    loss.backward()
    assert (loss.item(), values.grad[-2:].tolist()) == (4, [0, -4])


def test_triton_exact_auc_of_many_scores():
    labels = torch.randint(2, (1_000_003,), device="cuda")
    scores = (torch.randn(1_000_003, device="cuda") + labels).half()
    expected = sk.roc_auc_score(labels.cpu(), scores.cpu().numpy().astype(np.float32))
    assert_same(tm.roc_auc_score(labels, scores), expected, 1e-12)


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_triton_kernels_pass_compute_sanitizer(tool, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")  # Each tensor has exact bounds.
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += ["--kernel-name", "kns=update_metric_state"]
    command += [sys.executable, "-m", "tests.gpu.kernel_kinds", "run"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "kernels ran" in done.stdout
