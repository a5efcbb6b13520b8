"""The protocol of `Metric`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tallymark as tm
from tests.support import off_host, run_python


def test_batches_accumulate_until_a_reset():
    metric = tm.Accuracy()
    metric.update_state([1, 2, 3], [1, 0, 3])
    assert metric.result() == 2 / 3
    assert metric([4], [4]) == 0.75
    metric.update_state([], [])
    assert metric.result() == 0.75
    metric.reset_state()
    assert metric([0, 1], [0, 2]) == 0.5


@pytest.mark.parametrize("dtype", ["float32", np.float32, torch.float32])
def test_dtype_is_the_results(dtype):
    result = tm.Accuracy("accuracy", dtype)([1, 2, 3], [1, 0, 3])
    assert type(result) is np.float32
    assert float(result) == 0.6666666865348816
    assert type(tm.accuracy([1], [1])) is float


def test_names_and_repr():
    assert tm.Accuracy().name == "accuracy"
    assert tm.MeanSquaredError(name="loss").name == "loss"
    metric = tm.Accuracy(top_k=5, ignore_index=-100)
    assert metric.name == "accuracy:ignore_index=-100,top_k=5"
    assert repr(metric) == "<Accuracy(ignore_index=-100, top_k=5): 0 rows>"
    assert tm.Accuracy(labels=range(99)).name != tm.Accuracy(labels=[0, *range(97, 0, -1), 98]).name


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"topk": 2}, TypeError, "Did you mean 'top_k'"),
        ({"top_k": 0}, tm.InputError, "at least 1"),
        ({"top_k": 1.5}, tm.InputError, "top_k must be an integer"),
        ({"nan_policy": "drop"}, tm.InputError, "'raise' or 'omit' or 'propagate'"),
        ({"labels": [1, 1]}, tm.InputError, "twice"),
        ({"threshold": float("nan")}, tm.InputError, "not NaN"),
        ({"dtype": "int32"}, tm.InputError, "float type"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        tm.Accuracy(**options)


def test_options_are_fixed():
    with pytest.raises(AttributeError):
        tm.Accuracy().top_k = 2


def test_merging_leaves_the_others_as_they_were():
    first, second = tm.Accuracy(), tm.Accuracy(name="other")
    first.update_state([1, 1], [1, 0])
    second.update_state([1, 1], [1, 1])
    assert (first + second).result() == sum([first, second]).result() == 0.75
    assert (first.count, second.count) == (2, 2)
    first.merge_state([second, second])
    assert (first.total, first.count, second.count) == (5, 6, 2)
    for stranger in (tm.Accuracy(top_k=2), tm.MeanSquaredError()):
        with pytest.raises(tm.InputError, match="different things"):
            first.merge_state([second, stranger])
    assert first.count == 6


def test_host_and_device_batches_mix():
    metric = tm.Accuracy()
    for on in (np.asarray, off_host, np.asarray, off_host):
        metric.update_state(on([1, 2, 3]), on([1, 2, 0]))
    metric.update_state([1, 2], off_host([1, 2]))
    assert (metric.total, metric.count) == (10, 14)
    assert pickle.loads(pickle.dumps(metric)).count == 14


def test_a_damaged_or_foreign_state_is_refused():
    metric = tm.Accuracy()
    metric.update_state([1, 2], [1, 0])
    state = metric.state_dict()
    refused = {
        "not a Tallymark state": {"total": 1, "count": 2},
        "damaged": state | {"0.sums": state["0.sums"] + 1},
        "damaged:": {key: value for key, value in state.items() if key != "0.sums"},
        "format 2": state | {"format": 2},
        "belongs to": tm.Accuracy(top_k=2).state_dict(),
    }
    for message, other in refused.items():
        with pytest.raises(tm.InputError, match=message):
            metric.load_state_dict(other)
    state["0.sums"][:] = 0
    assert metric.result() == 0.5


def test_a_state_survives_as_lists_or_tensors():
    metric, loaded = tm.MeanSquaredError(), tm.MeanSquaredError()
    metric.update_state([0.1, 0.2], [1, 0])
    for convert in (lambda value: np.asarray(value).tolist(), torch.as_tensor):
        loaded.load_state_dict({k: convert(v) for k, v in metric.state_dict().items()})
        assert loaded.result() == metric.result()


def test_threads_lose_nothing():
    metric, small, large = tm.Accuracy(), np.arange(10), np.arange(300_000)

    def feed(_):
        for step in range(600):
            labels = large if step % 100 == 0 else small
            metric.update_state(labels, labels, 1.0 if step % 2 else None)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(feed, range(8)))
    assert metric.total == metric.count == 8 * (6 * 300_000 + 594 * 10)


def test_a_forked_child_keeps_working():
    printed = run_python("""
        import multiprocessing, threading, numpy as np, tallymark as tm
        tm.set_num_threads(2)
        labels, metric = np.arange(3_000_000), tm.Accuracy()
        metric.update_state(labels, labels)
        def keep_busy():
            while True:
                tm.Accuracy().update_state(labels, labels)
        threading.Thread(target=keep_busy, daemon=True).start()
        def in_child(_):
            twin = metric + metric
            twin.update_state(labels, labels)
            return twin.count
        with multiprocessing.get_context("fork").Pool(4, maxtasksperchild=1) as pool:
            print(set(pool.map(in_child, range(12), chunksize=1)))
    """)
    assert printed == "{9000000}"


def test_the_thread_count_follows_the_environment():
    code = "import os, tallymark as tm; {}; print(tm.get_num_threads())"
    assert run_python(code.format("pass"), OMP_NUM_THREADS="1") == "1"
    one_cpu = "os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
    assert run_python(code.format(one_cpu), OMP_NUM_THREADS="8") == "1"
    assert run_python(code.format("tm.set_num_threads(7)"), OMP_NUM_THREADS="1") == "7"
    with pytest.raises(tm.InputError, match="positive integer"):
        tm.set_num_threads(0)


def test_the_first_call_gives_the_bits_of_later_ones():
    printed = run_python("""
        import numpy as np, tallymark as tm
        scores = np.random.default_rng(0).random(5000)
        print(len({tm.log_loss((scores > 0.3).astype(int), scores) for _ in range(3)}))
    """)
    assert printed == "1"


def test_every_public_name_is_there():
    assert all(hasattr(tm, name) for name in dir(tm))
    assert {"accuracy", "F1Score", "Suite", "evaluate"} <= set(tm.__all__)
    assert not hasattr(tm, "acuracy")


def test_threads_may_be_the_first_to_use_any_name():
    code = """
        import threading, tallymark as tm
        from concurrent.futures import ThreadPoolExecutor
        names = ["Suite", "accuracy_score", "MeanOf", "Metric", "ops", "InputError"]
        start = threading.Barrier(len(names))
        with ThreadPoolExecutor(len(names)) as pool:
            print(all(pool.map(lambda name: (start.wait(), getattr(tm, name)), names)))
    """
    assert [run_python(code) for _ in range(4)] == ["True"] * 4


def test_small_jobs_import_nothing_heavy_and_give_the_same_bits():
    printed = run_python("""
        import sys, numpy as np, tallymark as tm
        rng = np.random.default_rng(0)
        pairs = [rng.lognormal(0, 5, (2, rows)) for rows in range(2, 129, 7)[1:]]
        score = lambda: [tm.accuracy([0, 1], [0, 2]), *(tm.mean_squared_error(*p) for p in pairs)]
        cold = score()
        print({"numba", "torch", "pandas", "polars", "scipy", "jax"} & set(sys.modules))
        tm.accuracy([0], [0], sample_weight=[1.0])
        print("numba" in sys.modules, cold == score())
    """)
    assert printed == "set()\nTrue True"
