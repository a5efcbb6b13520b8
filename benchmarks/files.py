"""Files, timed as whole processes."""

import contextlib
import functools
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import tables
from benchmarks.data import ROWS, binary_scores, label_pair, rng
from benchmarks.harness import Contest

COMMAND = str(Path(sys.executable).with_name("tallymark"))
BOTH = ["--metric", "accuracy", "--metric", "f1:average=macro", "--format", "json"]

PANDAS = """
import json, sys, pandas as pd
from sklearn.metrics import accuracy_score, f1_score
frame = pd.read_csv(sys.argv[1])
both = frame["label"], frame["pred"]
print(json.dumps([accuracy_score(*both), f1_score(*both, average="macro")]))
"""
BY_HAND = """
import json, sys, polars as pl
pairs = pl.scan_parquet(sys.argv[1]).group_by("label", "pred").len().collect(engine="streaming")
hits = dict(pairs.filter(pl.col("label") == pl.col("pred")).select("label", "len").rows())
true, called = (dict(pairs.group_by(side).agg(pl.sum("len")).rows()) for side in ("label", "pred"))
f1 = [2 * hits[k] / (true[k] + called[k]) for k in true]
print(json.dumps([sum(hits.values()) / pairs["len"].sum(), sum(f1) / len(f1)]))
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def _output(*command):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


def _contest(work, path, peer, script, target):
    return Contest(
        work,
        lambda: list(json.loads(_output(COMMAND, "score", path, *BOTH))["metrics"].values()),
        {peer: lambda: json.loads(_output(sys.executable, "-c", script, path))},
        target,
    )


def _labels():
    return pl.DataFrame(dict(zip(("label", "pred"), label_pair(ROWS), strict=True)))


def contests():
    with tempfile.TemporaryDirectory() as folder:
        frame, path, peer = _labels(), Path(folder, "p.csv"), "pandas and scikit-learn"
        frame.head(1000).write_csv(path)
        yield _contest("accuracy and macro F1, a CSV of 1,000 rows", path, peer, PANDAS, 2)
        frame.write_csv(path)
        yield _contest("the same, 10M rows", path, peer, PANDAS, 4)
        pl.concat([frame.lazy()] * 10).sink_parquet(parquet := path.with_suffix(".parquet"))
        yield _contest(
            "the same, 100M rows of Parquet", parquet, "a Polars query", BY_HAND, 1 / 1.5
        )
        frame.select(("class " + pl.all().cast(pl.String)).name.keep()).write_csv(path)
        yield _contest("the same, a CSV of 10M text labels", path, peer, PANDAS, 30)


MEMORY_JOBS = {
    "CSV, the usual metrics": "p.csv",
    "CSV, MSE and R² by 100 groups": "p.csv --pred p --metric mse --metric r2 --by site",
    "Parquet, the usual metrics": "p.parquet",
    "two Parquet files joined by id": f"p.parquet --truth-file t.parquet --id id {' '.join(BOTH)}",
}


def _peaks(frame, copies):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = pl.concat([frame.lazy()] * copies)
        rows.sink_csv("p.csv")
        rows.with_row_index("id").sink_parquet("p.parquet")
        backwards = (copies * ROWS - 1 - pl.col("id")).alias("id")
        rows.with_row_index("id").select(backwards, "label").sink_parquet("t.parquet")
        commands = [[COMMAND, "score", *words.split()] for words in MEMORY_JOBS.values()]
        return [f"{int(_output(sys.executable, '-c', PEAK, *each))} MB" for each in commands]


def _seconds_for_columns(count, suffix):
    scores = pl.from_numpy(
        rng.random((100, count), np.float32), [f"logit_{k}" for k in range(count)]
    )
    frame = scores.with_columns(label=rng.integers(0, count, 100))
    with tempfile.TemporaryDirectory() as folder:
        getattr(frame, f"write_{suffix}")(path := Path(folder, f"p.{suffix}"))
        command = functools.partial(_output, COMMAND, "score", path, "--metric", "accuracy")
        return f"{statistics.median(timeit.repeat(command, number=1, repeat=3)):.2g} s"


def _by_user():
    truth, scores = binary_scores(1_000_000)
    columns = {"label": truth, "pred": (scores > 0.5).astype(int), "score": scores}
    frame = pl.DataFrame(columns | {"user": rng.integers(0, 50_000, len(truth))})
    with tempfile.TemporaryDirectory() as folder:
        frame.write_csv(path := Path(folder, "p.csv"))
        for form in ("table", "json"):
            command = functools.partial(_output, COMMAND, "score", path, "--format", form)
            yield Contest(
                f"`--by user` as {form}: 50,000 users, 1M rows with scores",
                functools.partial(command, "--by", "user"),
                {"ours without groups": command},
                1 / 2,
                value=lambda text: float(re.search(r"auc\W+(0\.\d+)", text)[1]),
            )


def lines(only):
    yield from tables.listing(itertools.chain(contests(), _by_user()), only)
    title = "accuracy of 100 rows, with a column for each class"
    if re.search(only, title):
        yield "\n" + tables.header([title, "5,000 columns", "50,000 columns"])
        for name in ("CSV", "Parquet"):
            times = [_seconds_for_columns(count, name.lower()) for count in (5_000, 50_000)]
            yield tables.line([name, *times])
    title = "peak memory, with a target of 600 MB"
    if re.search(only, title):
        extra = {"site": rng.integers(0, 100, ROWS), "p": rng.random(ROWS, np.float32).round(3)}
        frame = _labels().with_columns(**extra)
        yield "\n" + tables.header([title, "10M rows", "100M rows"])
        yield from map(
            tables.line, zip(MEMORY_JOBS, _peaks(frame, 1), _peaks(frame, 10), strict=True)
        )
