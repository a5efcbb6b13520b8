"""A real `distributed` cluster on loopback."""

import os
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import tallymark as tm
from tests.cases import probability_rows
from tests.support import assert_same

METRICS = ["accuracy", "f1:average=macro", "confusion_matrix"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def frame(rng):
    truth = np.sort(rng.integers(0, 9, 7000))
    return pd.DataFrame(
        {
            "label": truth,
            "pred": np.where(rng.random(7000) < 0.7, truth, 0),
            "site": rng.choice(["x", "y"], 7000),
        }
    )


def test_parts_sent_to_a_scheduler_give_the_local_result(client, frame, command):
    os.mkdir("parts")
    frame = frame.astype({"label": object})
    frame.loc[6999, "label"] = "late text"
    for number in range(7):
        frame[number * 1000 : (number + 1) * 1000].to_csv(f"parts/{number}.csv", index=False)
    arguments = "score", "parts", "--by", "site", "--format", "json"
    assert (
        command(*arguments, "--scheduler", client.scheduler.address).json
        == command(*arguments).json
    )
    with open("parts/3.csv", "a") as file:
        file.write("1,,x\n")
    assert "3.csv, row 1001" in command(*arguments, "--scheduler", client.scheduler.address).error


def test_the_result_survives_a_worker_dying_midway(client, frame, tmp_path):
    marker, tester = str(tmp_path / "died"), os.getpid()

    def die_once(partition, partition_info=None):
        if os.getpid() != tester and partition_info["number"] == 4 and not os.path.exists(marker):
            time.sleep(0.5)  # Long enough for it to hold the states of other partitions.
            open(marker, "w").close()
            os._exit(1)
        return partition

    collection = dd.from_pandas(frame, npartitions=9).map_partitions(die_once, meta=frame[:0])
    report = tm.evaluate(collection, metrics=METRICS, by="site", scheduler=client)
    assert os.path.exists(marker)
    assert report.to_dict() == tm.evaluate(frame, metrics=METRICS, by="site").to_dict()


def test_dask_arrays_and_empty_partitions(client, frame, rng):
    truth, scores = probability_rows(rng, 1000)
    report = tm.evaluate(
        da.from_array(scores, (300, 2)),
        da.from_array(truth, 70),
        metrics=["auc", "log_loss"],
        scheduler=client,
    )
    assert_same(
        report.metrics,
        {"auc": tm.roc_auc_score(truth, scores), "log_loss": tm.log_loss(truth, scores)},
    )
    assert tm.evaluate(da.from_array(scores, 300), 1, 2, "mae")["mae"] == pytest.approx(
        tm.mean_absolute_error(*scores.T[:2])
    )
    collection = dd.from_pandas(frame, npartitions=9)
    assert (
        tm.evaluate(collection[collection.label > 4], metrics="accuracy").rows
        == (frame.label > 4).sum()
    )


def test_time_and_few_clusters_on_a_scheduler(client, command):
    rng, days = np.random.default_rng(0), pd.date_range("2026-01-01", periods=300).repeat(2)
    a, b = rng.normal(size=(2, 600)).cumsum(axis=1)
    table = pd.DataFrame({"day": days, "y": 0 * a, "a": a, "b": b, "site": np.arange(600) % 7})
    for index in range(3):
        table[index::3].to_csv(f"part{index}.csv", index=False)
    arguments = "compare", "part*.csv", "--truth", "y", "--models", "a,b", "--cluster", "site"
    arguments += "--metric", "mae", "--format", "json"
    remote = command(*arguments, "--scheduler", client.scheduler.address).json["metrics"]["mae"]
    assert "time blocks of 'day'" in remote["method"]
    assert remote == pytest.approx(command(*arguments).json["metrics"]["mae"])
