"""Short score rows: 80 MB of float32, over the time of reading the input once."""

import re
from functools import partial

import numpy as np

import tallymark as tm
from benchmarks import tables
from benchmarks.data import score_rows
from benchmarks.harness import median_times

CLASSES = (2, 4, 6, 8, 10, 13, 16, 17, 21, 24, 32, 40, 64, 100)
METRICS = {"accuracy": tm.accuracy, "macro F1": partial(tm.f1_score, average="macro")}


def lines(only):
    yield tables.header(["classes", "reading", *METRICS])
    for classes in (count for count in CLASSES if re.search(only, str(count))):
        truth, scores = pair = score_rows(20_000_000 // classes, classes)
        for metric in METRICS.values():
            np.testing.assert_allclose(metric(*pair), metric(truth, scores.argmax(1)))
        calls = {name: partial(metric, *pair) for name, metric in METRICS.items()}
        (read := tables.reader(pair))()
        times = median_times(calls | {"read": read})
        ratios = [f"{times[name] / times['read']:.2f}x" for name in METRICS]
        yield tables.line([str(classes), tables.duration(times["read"]), *ratios])
