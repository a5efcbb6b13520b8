"""One update with tensors, as in a training step."""

import torcheval.metrics as te
import torchmetrics

import tallymark as tm
from benchmarks import tables
from benchmarks.data import label_pair, score_rows, tensor, value_pair
from benchmarks.harness import Contest, updating


def accuracies(classes):
    theirs = torchmetrics.classification.MulticlassAccuracy
    return tm.Accuracy(), te.MulticlassAccuracy(), theirs(classes, 1, "micro", validate_args=False)


def macro_f1s(classes):
    return (
        tm.F1Score(average="macro", labels=range(classes), zero_division=0),
        te.MulticlassF1Score(num_classes=classes, average="macro"),
        torchmetrics.classification.MulticlassF1Score(classes, validate_args=False),
    )


def squared_errors():
    return tm.MeanSquaredError(), te.MeanSquaredError(), torchmetrics.MeanSquaredError()


def contest(work, metrics, pair, target, device="cpu", wrap=lambda update: update):
    """`metrics` are ours, torcheval's and torchmetrics'. Every class must be in `pair`."""
    (ours, *theirs), (truth, pred) = metrics, (tensor(array).to(device) for array in pair)
    peers = {
        library: updating(wrap(peer.to(device).update), peer.compute, pred, truth)
        for library, peer in zip(("torcheval", "torchmetrics"), theirs, strict=True)
    }
    call = updating(wrap(ours.update_state), ours.result, truth, pred)
    return Contest(work, call, peers, target, tolerance=1e-3, value=lambda result: float(result()))


def contests():
    yield contest("accuracy, 256 labels", accuracies(10), label_pair(256), 5)
    yield contest("MSE, 256 float32", squared_errors(), value_pair(256), 2)
    yield contest("macro F1, 256 labels", macro_f1s(10), label_pair(256), 2)
    yield contest("macro F1, 256 x 10 logits", macro_f1s(10), score_rows(256, 10), 4)
    metrics = tm.F1Score(average="macro", zero_division=0), *macro_f1s(1000)[1:]
    yield contest("macro F1, 64 x 1,000 logits", metrics, score_rows(64, 1000), 2.5)


def lines(only):
    return tables.listing(contests(), only)
