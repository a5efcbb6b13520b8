"""Calls every entry point that uses Polars in forked children. An alarm ends one that deadlocks."""

import multiprocessing
import os
import signal
import traceback
import warnings

import numpy as np
import polars as pl

import tallymark as tm

LABELS = np.arange(1200) % 2
DAYS = np.datetime64("2026-01-01") + np.arange(1200) // 100
PREDICTIONS = np.where(DAYS[-1] == DAYS, 1 - LABELS, LABELS)


def evaluate_columns():
    return tm.evaluate({"label": LABELS, "pred": PREDICTIONS}, metrics="accuracy")


def run_in_child(function):
    if not (pid := os.fork()):
        signal.alarm(60)
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0, function.__name__


def check_table_is_scored():
    assert evaluate_columns()["accuracy"] == 11 / 12


def main():
    # Importing Polars starts none of its thread pools.
    run_in_child(check_table_is_scored)

    # The user's own queries start them, before Tallymark has used Polars.
    frame = pl.DataFrame({"number": LABELS, "text": LABELS.astype(str), "day": DAYS})
    frame = frame.with_columns(
        category=pl.col("text").cast(pl.Categorical),
        enum=pl.col("text").cast(pl.Enum(["0", "1"])),
        scores=pl.Series(np.eye(2)[PREDICTIONS]),
        score_lists=pl.Series(np.eye(2)[PREDICTIONS].tolist()),
    )

    def check_queries_raise(*other_queries):
        for query in (
            evaluate_columns,
            lambda: tm.find_slices("accuracy", LABELS, PREDICTIONS, {"day": DAYS}),
            lambda: tm.interval("accuracy", LABELS, PREDICTIONS, time=DAYS),
            *other_queries,
        ):
            try:
                query()
            except tm.InputError as error:
                message = str(error)
            else:
                message = "no error"
            assert "'spawn' or 'forkserver'" in message

    run_in_child(check_queries_raise)
    run_in_child(lambda: run_in_child(check_queries_raise))

    report = evaluate_columns()
    (data_slice,) = tm.find_slices(
        "accuracy", LABELS, PREDICTIONS, {"day": DAYS}, clusters=range(1200)
    )
    run_in_child(lambda: check_queries_raise(lambda: data_slice.mask({"day": DAYS})))

    def check_metrics_work():
        for name in ("text", "category", "enum"):
            assert tm.accuracy(frame[name], PREDICTIONS.astype(str)) == 11 / 12
        for name in ("scores", "score_lists"):
            assert tm.accuracy(frame["number"], frame[name]) == 11 / 12
        by_day = tm.Grouped(tm.Accuracy())(LABELS, PREDICTIONS, groups=frame["day"])
        assert list(by_day.values()) == [1] * 11 + [0]
        assert (
            tm.compare("accuracy", LABELS, LABELS, PREDICTIONS, groups=frame["enum"]).b == 11 / 12
        )
        assert report.to_frame("polars")["value"].to_list() == [11 / 12]

    run_in_child(check_metrics_work)

    process = multiprocessing.get_context("spawn").Process(target=check_table_is_scored)
    process.start()
    process.join()
    assert process.exitcode == 0
    print("passed")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    main()
