"""On a CUDA GPU: the time of one update, with every check on."""

import re
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import median
from typing import NamedTuple

import torch
import torcheval.metrics as te
import torchmetrics
import torchmetrics.classification as tc
from torch.nn import functional

import tallymark as tm
from benchmarks import tables, updates
from tallymark.torch import mse_loss

ROUND_COUNT, ROUND_SECONDS = 7, 0.02
ROTATED_BYTES = 200_000_000
"""Batches rotate through this much memory, so that none is read from the L2 cache."""
TOKEN_COUNT, VOCABULARY_SIZE = 8192, 50_257
LOGIT_OPTIONS = {"from_logits": True, "ignore_index": -100}


class Contestant(NamedTuple):
    update: Callable
    """Of `y_true` and `y_pred`."""
    get_value: Callable | None = None
    """By default the value is what `update` returns."""


class Workload(NamedTuple):
    name: str
    create_batch: Callable
    create_contestants: Callable
    """Ours first."""
    target: str
    by_hand: Callable | None = None
    """A sum over the batch, for `torch.compile`."""
    tolerance: float = 1e-3
    pass_count: float = 1
    """How often the input must cross the memory bus."""


def wrap_metrics(ours, *peers):
    def wrap_peer(peer):
        update = peer.to("cuda").update
        return Contestant(lambda y_true, y_pred: update(y_pred, y_true), peer.compute)

    libraries = {type(peer).__module__.partition(".")[0]: wrap_peer(peer) for peer in peers}
    return {"ours": Contestant(ours.update_state, ours.result)} | libraries


def wrap_compiled(function, batch):
    torch.compiler.reset()
    total = torch.zeros_like(function(*batch))
    return partial(torch.compile(lambda x, *batch: x.add_(function(*batch)), dynamic=False), total)


def create_labels(count):
    y_true = torch.randint(10, (count,))
    return y_true, y_true.where(torch.rand(count) < 0.8, torch.randint(10, (count,)))


def create_values(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)


def create_logits(*shape, dtype=torch.float32, ignored_fraction=0.0, class_axis=-1):
    logits = torch.randn(shape, dtype=dtype)
    y_true = logits.argmax(class_axis)
    y_true = y_true.where(
        torch.rand(y_true.shape) < 0.5, torch.randint_like(y_true, shape[class_axis])
    )
    return y_true.masked_fill(torch.rand(y_true.shape) < ignored_fraction, -100), logits


def create_scores(count):
    y_true = torch.randint(2, (count,))
    return y_true, torch.sigmoid(torch.randn(count) + y_true)


def create_top_k(k, class_count):
    peer = tc.MulticlassAccuracy(class_count, k, "micro", validate_args=False)
    return wrap_metrics(tm.Accuracy(top_k=k), te.MulticlassAccuracy(k=k), peer)


def create_token_accuracies():
    peer = te.MulticlassAccuracy(device=torch.device("cuda"))
    ours = tm.Accuracy(ignore_index=-100)
    # torcheval has no ignore_index and counts those tokens as wrong, so the hits are compared.
    return {
        "ours": Contestant(ours.update_state, lambda: ours.total),
        "torcheval": Contestant(lambda y_true, x: peer.update(x, y_true), lambda: peer.num_correct),
    }


def create_perplexities():
    peer = torchmetrics.text.Perplexity(ignore_index=-100).cuda()
    return wrap_metrics(tm.Perplexity(**LOGIT_OPTIONS)) | {
        "torchmetrics": Contestant(
            lambda y_true, x: peer.update(x[None], y_true[None]), peer.compute
        )
    }


def create_token_suite():
    metrics = [metric(**LOGIT_OPTIONS) for metric in (tm.LogLoss, tm.CalibrationError)]
    metrics += [tm.Accuracy(top_k=k, ignore_index=-100) for k in (1, 5)]
    suite = tm.Suite({"perplexity": tm.Perplexity(**LOGIT_OPTIONS)} | {m.name: m for m in metrics})
    alone = tm.Perplexity(**LOGIT_OPTIONS)
    return {
        "ours": Contestant(suite.update_state, lambda: suite.result()["perplexity"]),
        "our perplexity alone": Contestant(alone.update_state, alone.result),
    }


def create_aucs():
    binary_auroc = torchmetrics.functional.classification.binary_auroc
    return {
        "ours": Contestant(tm.roc_auc_score),
        "torcheval": Contestant(lambda y_true, x: te.functional.binary_auroc(x, y_true).item()),
        "torchmetrics": Contestant(lambda y, x: binary_auroc(x, y, validate_args=False).item()),
    }


def create_accuracy_calls():
    accuracy = te.functional.multiclass_accuracy
    return {
        "ours": Contestant(tm.accuracy),
        "torcheval": Contestant(lambda y_true, y_pred: accuracy(y_pred, y_true).item()),
    }


def create_losses():
    def run_step(compute_loss, target, values):
        loss = compute_loss(values.requires_grad_(), target)
        torch.autograd.grad(loss, values)
        return loss.detach()

    losses = {"ours": mse_loss, "PyTorch": functional.mse_loss}
    return {name: Contestant(partial(run_step, loss)) for name, loss in losses.items()}


def list_workloads():
    for count, target in (256, "4x"), (10**6, "3x"), (10**8, "2x, or 1.25x the floor"):
        labels, values = partial(create_labels, count), partial(create_values, count)
        yield Workload(
            f"accuracy, {count:,} labels", labels, lambda: wrap_metrics(*updates.accuracies(10)),
            target, lambda a, b: (a == b).sum(),
        )  # fmt: skip
        yield Workload(
            f"macro F1, {count:,} labels",
            labels,
            lambda: wrap_metrics(*updates.macro_f1s(10)),
            target,
        )
        yield Workload(
            f"MSE, {count:,} float32", values, lambda: wrap_metrics(*updates.squared_errors()),
            target, lambda a, b: (a.double() - b).square().sum(),
        )  # fmt: skip
    for k in 1, 5:
        logits = partial(create_logits, 256, 1000)
        yield Workload(f"top-{k}, 256 x 1,000", logits, partial(create_top_k, k, 1000), "3x")
    tokens = partial(create_logits, TOKEN_COUNT, VOCABULARY_SIZE, dtype=torch.bfloat16)
    yield Workload(
        "token accuracy, 8,192 x 50,257 bfloat16", tokens, create_token_accuracies,
        "1.25x the floor", lambda y_true, x: (x.argmax(-1) == y_true).sum(),
    )  # fmt: skip
    yield Workload(
        "token accuracy, half ignored", partial(tokens, ignored_fraction=0.5),
        create_token_accuracies, "2x", pass_count=0.5,
    )  # fmt: skip
    yield Workload(
        "perplexity, the same logits", tokens, create_perplexities, "2.5x",
        lambda y_true, x: functional.cross_entropy(x.float(), y_true, reduction="sum"),
        tolerance=0.2,  # torchmetrics sums in bfloat16.
    )  # fmt: skip
    yield Workload("suite of five, the same logits", tokens, create_token_suite, "0.8x")
    yield Workload(
        "mean IoU, 16 x 21 x 512 x 512", partial(create_logits, 16, 21, 512, 512, class_axis=1),
        lambda: wrap_metrics(
            tm.JaccardScore(average="macro", class_axis=1),
            tc.MulticlassJaccardIndex(21, validate_args=False),
        ),
        "3x",
    )  # fmt: skip
    yield Workload("exact AUC, 10M scores", partial(create_scores, 10**7), create_aucs, "1.5x")
    for count in 4096, 10**6, 2**24, 10**8:
        yield Workload(
            f"loss and gradient, {count:,} float32", partial(create_values, count), create_losses,
            "1.4x" if count == 10**8 else "1x", pass_count=2.5,
        )  # fmt: skip
    yield from list_untuned_workloads()


def list_untuned_workloads():
    million = partial(create_labels, 10**6)
    yield Workload(
        "macro F1 without labels=, 1M labels", million,
        lambda: wrap_metrics(tm.F1Score(average="macro"), *updates.macro_f1s(10)[1:]), "2x",
    )  # fmt: skip
    yield Workload(
        "macro F1, 1M x 10 logits", partial(create_logits, 10**6, 10),
        lambda: wrap_metrics(*updates.macro_f1s(10)), "2x",
    )  # fmt: skip
    yield Workload(
        "R², 1M x 3 float32", partial(create_values, 10**6, 3),
        lambda: wrap_metrics(tm.R2Score(), te.R2Score(), torchmetrics.R2Score()), "2x",
    )  # fmt: skip
    yield Workload(
        "calibration error, 1M scores", partial(create_scores, 10**6),
        lambda: {
            "ours": Contestant(tm.calibration_error),
            "torchmetrics": Contestant(
                lambda y_true, x: torchmetrics.functional.classification.binary_calibration_error(
                    x, y_true, validate_args=False
                ).item()
            ),
        },
        "2x", tolerance=1e-2,
    )  # fmt: skip
    yield Workload("accuracy() of 1M labels, to the result", million, create_accuracy_calls, "2x")
    yield Workload(
        "loss and gradient, 100M bfloat16", partial(create_values, 10**8, dtype=torch.bfloat16),
        create_losses, "1x", tolerance=1e-2, pass_count=2.5,
    )  # fmt: skip


def measure_seconds(update, batches, call_count):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for index in range(call_count):
        update(*batches[index % len(batches)])
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / call_count


def measure_medians(updates_by_name, batches):
    """Over rounds in which each takes a turn."""
    call_counts, samples = {}, {name: [] for name in updates_by_name}
    for name, update in updates_by_name.items():
        measure_seconds(update, batches, 2)
        call_counts[name] = max(3, int(ROUND_SECONDS / measure_seconds(update, batches, 3)))
    for _ in range(ROUND_COUNT):
        for name, update in updates_by_name.items():
            samples[name].append(measure_seconds(update, batches, call_counts[name]))
    return {name: median(seconds) for name, seconds in samples.items()}


@cache
def measure_bandwidth():
    """The bytes that a large copy reads and writes in a second, for the floor."""
    source, target = torch.rand(2, 1 << 28, device="cuda")
    return 2 * source.nbytes / measure_medians({"copy": target.copy_}, [(source,)])["copy"]


def check_values(workload, contestants, batch):
    values = {}
    for name, (update, get_value) in contestants.items():
        returned = update(*batch)
        values[name] = float(get_value() if get_value else returned)
    if any(abs(x - values["ours"]) > workload.tolerance * abs(x) for x in values.values()):
        raise SystemExit(f"{workload.name}: the values differ: {values}")


def measure_workload(workload):
    with torch.device("cuda"):
        batches = [workload.create_batch()]
        byte_count = sum(tensor.nbytes for tensor in batches[0])
        batches += [workload.create_batch() for _ in range(min(31, ROTATED_BYTES // byte_count))]
    contestants = workload.create_contestants()
    check_values(workload, contestants, batches[0])
    calls = {name: contestant.update for name, contestant in contestants.items()}
    if workload.by_hand:
        calls["by hand"] = wrap_compiled(workload.by_hand, batches[0])
    seconds = measure_medians(calls, batches)
    peer = min(contestants.keys() - {"ours"}, key=seconds.get)

    floor = byte_count * workload.pass_count / measure_bandwidth()
    baseline_bytes = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    workload.create_contestants()["ours"].update(*batches[0])
    return [
        workload.name,
        tables.duration(seconds["ours"]),
        f"{peer} {tables.duration(seconds[peer])}",
        f"{seconds[peer] / seconds['ours']:.3g}x",
        workload.target,
        tables.duration(seconds["by hand"]) if workload.by_hand else "",
        tables.duration(floor),
        f"{(torch.cuda.max_memory_allocated() - baseline_bytes) / 1e6:.1f} MB",
    ]


def lines(only):
    if not torch.cuda.is_available():
        yield "There is no GPU."
        return
    columns = ["work", "Tallymark", "fastest peer", "ratio", "target", "`torch.compile`", "floor"]
    yield f"{torch.cuda.get_device_name()}, {measure_bandwidth() / 1e12:.2f} TB/s\n"
    yield tables.header([*columns, "extra memory"])
    torch.manual_seed(0)
    for workload in list_workloads():
        if re.search(only, workload.name):
            yield tables.line(measure_workload(workload))
