"""Forks, CPU quotas, process-wide settings, and Numba in unusual environments."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest

import tallymark as tm
from tallymark import fork, threads
from tallymark.cpu_quota import read_cpu_quota
from tallymark.host_internals.polars import LENIENT_VARIABLES
from tallymark.report import charts
from tests.support import ROOT, run_python


def test_forked_children_compute_or_raise_and_never_deadlock():
    assert run_python(ROOT / "tests/forked_children.py") == "passed"


V1 = "4:memory:/other\n3:cpu,cpuacct:/pod/job\n0::/"
V2 = "0::/pod/job"


def make_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "mount_root", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", "/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", "/", {"cpu.max": "max 100000"}, None),
        ("0::/", "/", {"cpu.max": ""}, None),
        (V2, "/", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        (V2, "/", {"pod/cpu.max": "800000 100000", "pod/job/cpu.max": "400000 100000"}, 4),
        (V2, "/", {"other/cpu.max": "100000 100000"}, None),
        (V1, "/", make_v1_files("pod/job", "150000") | make_v1_files(".", "-1"), 2),
        (V1, "/pod/job", make_v1_files(".", "300000"), 3),
        (V1, "/", make_v1_files("pod/job", "-1"), None),
        ("unexpected text", "/", {}, None),
    ],
)
def test_cpu_quota_of_cgroups(tmp_path, membership, mount_root, files, expected):
    file_system = "cgroup cgroup rw,cpu,cpuacct" if membership == V1 else "cgroup2 cgroup2 rw"
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
        f"30 22 0:26 {mount_root} {tmp_path}/mount rw,nosuid shared:4 - {file_system}\n"
    )
    for name, text in files.items():
        (path := tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert read_cpu_quota(str(tmp_path)) == expected


@pytest.mark.parametrize(("quota", "expected"), [(None, 64), (3, 3), (100, 64)])
def test_the_thread_count_is_within_the_quota(monkeypatch, tmp_path, quota, expected):
    assert read_cpu_quota(str(tmp_path)) is None  # As on a system without /proc.
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "read_cpu_quota", lambda: quota)
    assert tm.get_num_threads() == expected


def create_zoned_frame(time_zone):
    """The predictions are wrong on January 31, in local time."""
    times = pd.date_range("2024-01-29 20:00", periods=150, freq="h", tz=time_zone).repeat(8)
    is_wrong = times.day == 31
    return pd.DataFrame({"label": 1, "pred": (~is_wrong).astype(int), "at": times})


@pytest.mark.parametrize("time_zone", ["+05:30", "-03:30"])
@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
def test_times_with_a_fixed_offset_take_every_role(tmp_path, time_zone, writer):
    frame, path = create_zoned_frame(time_zone), tmp_path / "predictions"
    getattr(frame, writer)(path)
    report = tm.evaluate(path, metrics="accuracy", by="at:every=1d")
    expected = frame.groupby(frame["at"].dt.day, sort=False)["pred"].agg(["size", "mean"])
    assert [(group.rows, group.metrics["accuracy"]) for group in report.groups] == list(
        expected.itertuples(index=False, name=None)
    )
    (data_slice,) = tm.evaluate(path, metrics="accuracy", slices=True, time="none").slices
    np.testing.assert_array_equal(data_slice.mask(frame), frame["pred"] == 0)
    for options in ({"unit": "at"}, {"cluster": "at"}, {"time": "at"}):
        actual, expected = (
            tm.evaluate(source, metrics="accuracy", intervals=True, **options).intervals["accuracy"]
            for source in (path, frame)
        )
        assert actual[:3] == pytest.approx(expected[:3])
    frame = frame.drop_duplicates("at")
    getattr(frame[["at", "pred"]].reset_index(drop=True), writer)(path)
    report = tm.evaluate(path, truth_file=frame[["at", "label"]][::-1], id="at", metrics="accuracy")
    assert report["accuracy"] == pytest.approx(frame["pred"].mean())


def test_a_read_that_ends_leaves_a_concurrent_read_lenient(tmp_path):
    create_zoned_frame("+05:30").to_parquet(path := tmp_path / "predictions.parquet")
    first_started, second_started, first_finished = (threading.Event() for _ in range(3))

    class BlockingPath:
        def __init__(self, started, resume):
            self.started, self.resume = started, resume

        def __fspath__(self):
            if os.environ.get(LENIENT_VARIABLES[0]):
                self.started.set()
                assert self.resume.wait(60)
            return str(path)

    def evaluate(source):
        return tm.evaluate(source, metrics="accuracy")

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(evaluate, BlockingPath(first_started, second_started))
        assert first_started.wait(60)
        second = pool.submit(evaluate, BlockingPath(second_started, first_finished))
        assert first.result().rows == 1200
        first_finished.set()
        assert second.result().rows == 1200
    assert not os.environ.keys() & LENIENT_VARIABLES
    with pytest.raises(pl.exceptions.ComputeError, match="time zone"):
        pl.Series([0], dtype=pl.Datetime("us", "+05:30"))


def test_concurrent_charts_restore_matplotlibs_settings():
    before, first_started, second_started = (
        dict(matplotlib.rcParams),
        *(threading.Event() for _ in range(2)),
    )

    def draw_first(axes):
        first_started.set()
        second_started.wait(0.3)

    def draw_second(axes):
        second_started.set()
        first.result()

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(charts.render_svg, draw_first)
        assert first_started.wait(60)
        charts.render_svg(draw_second)
    assert matplotlib.rcParams["svg.hashsalt"] == before["svg.hashsalt"]


def test_code_loaded_before_an_upgrade_is_not_cached_for_the_new_version(tmp_path):
    package = tmp_path / "tallymark"
    shutil.copytree(ROOT / "src/tallymark", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "term.py").write_text("def term(y_true, y_pred, parameters):\n    return (1.0,)\n")
    code = """
        import pathlib, sys, tallymark.term
        from tallymark.metrics.regression.mean_errors import MeanError
        from tallymark.statistics.sums import Term
        class Constant(MeanError):
            def term(self):
                return Term(tallymark.term.term)
        path = pathlib.Path(tallymark.term.__file__)
        if "1.0" in path.read_text():
            path.write_text(path.read_text().replace("1.0", "20.0"))
        print(Constant().score([0.0], [0.0], sample_weight=[1.0]))
    """
    environment = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert [run_python(code, **environment) for _ in range(2)] == ["1.0", "20.0"]
    assert list((tmp_path / "cache").rglob("*.nbc"))


@pytest.mark.parametrize(
    "environment",
    [{"NUMBA_CPU_FEATURES": "-f16c"}, {"NUMBA_DISABLE_JIT": "1"}],
    ids=lambda environment: next(iter(environment)),
)
def test_numba_settings_do_not_change_a_value(environment):
    code = """
        import numba, numpy as np, tallymark as tm
        was_disabled = numba.config.DISABLE_JIT
        values = np.array([[0.5, 2.5], [3, 1]], np.float16)
        print(tm.accuracy([1, 1], values, sample_weight=[3.0, 1.0]))
        print(tm.mean_squared_error(*values, sample_weight=[3.0, 1.0]))
        assert numba.config.DISABLE_JIT == was_disabled
    """
    assert run_python(code, **environment).split() == ["0.75", "5.25"]


@pytest.mark.parametrize(
    ("thread_name", "expected"),
    [("polars-1", True), ("polars-12", True), ("polars-ooc-clea", False)],
)
def test_any_polars_worker_shows_that_its_pool_has_started(
    tmp_path, monkeypatch, thread_name, expected
):
    for thread_id, name in enumerate(["python", thread_name]):
        (tmp_path / str(thread_id)).mkdir()
        (tmp_path / str(thread_id) / "comm").write_text(f"{name}\n")
    monkeypatch.setattr(fork, "_TASK_DIRECTORY", str(tmp_path))
    assert fork.has_polars_threads() is expected
