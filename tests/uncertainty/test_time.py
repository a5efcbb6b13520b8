"""Rows that are close in time may be dependent."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import tallymark as tm
from benchmarks import designs, findings
from tallymark.uncertainty.results import Difference
from tests.uncertainty.test_intervals import SCALAR_CASES

OPTIONS = {"truth": "y", "metrics": "mae", "models": "a,b"}


@pytest.fixture
def frame():
    a, b = 5 + designs.create_ar1(np.random.default_rng(0), 0.8, 2, 365)
    return pd.DataFrame({"day": pd.date_range("2026-01-01", periods=365), "y": 0.0, "a": a, "b": b})


def compare_models(source, **options):
    result = tm.evaluate(source, **OPTIONS | options).metrics["mae"]
    return Difference(*(getattr(result, field) for field in Difference._fields))


def get_width(result):
    return result.high - result.low


def test_a_date_column_is_checked_by_default_in_any_row_order(frame):
    ignored, result = compare_models(frame, time="none"), compare_models(frame)
    assert ignored.p_value == pytest.approx(stats.ttest_rel(frame.a, frame.b).pvalue)
    assert "time blocks of 'day'" in result.method
    assert 2 < get_width(result) / get_width(ignored) < 6  # The true ratio is 3.
    assert (result.a, result.b, result.rows_needed) == (ignored.a, ignored.b, None)
    assert compare_models(frame.sample(frac=1, random_state=0))[:6] == pytest.approx(result[:6])
    assert compare_models(frame, models="b,a").p_value == pytest.approx(result.p_value)


def test_every_entry_point_agrees(frame, tmp_path):
    expected = compare_models(frame, time="day")
    for index in range(2):
        frame[index::2].to_csv(tmp_path / f"{index}.csv", index=False)
    models = {"a": frame.a, "b": frame.b, "c": frame.b + 1}
    results = [
        compare_models(tmp_path),
        compare_models(frame.drop(columns="day"), time=frame.day),
        tm.leaderboard("mae", frame.y, models, time=frame.day).pairs["a", "b"],
        tm.evaluate(frame, **OPTIONS, leaderboard=True).pairs["a", "b"],
        *(
            tm.compare("mae", frame.y, frame.a, frame.b, time=time)
            for time in (frame.day, frame.day.to_numpy(), np.arange(365), [*frame.day.astype(str)])
        ),
    ]
    assert [result.p_value for result in results] == pytest.approx([expected.p_value] * 8)
    interval = tm.evaluate(frame, "y", "a", "mae", intervals=True).intervals["mae"]
    assert interval[:3] == pytest.approx(tm.interval("mae", frame.y, frame.a, time=frame.day)[:3])
    assert get_width(interval) > 2 * get_width(tm.interval("mae", frame.y, frame.a))


@pytest.mark.parametrize(
    ("frequency", "layout"),
    [
        ("D", "%d/%m/%Y"), ("D", "%m/%d/%y"), ("D", "%b %d, %Y"), ("MS", "%Y-%m"),
        ("h", "%Y-%m-%dT%H:%M:%SZ"), ("17min", "%m/%d/%Y %I:%M %p"),
        ("250ms", "%Y-%m-%d %H:%M:%S.%f"),
    ],
)  # fmt: skip
def test_times_as_people_write_them(frequency, layout, frame, tmp_path):
    times = pd.date_range("2026-01-01", periods=365, freq=frequency)
    frame.assign(day=times.strftime(layout)).sample(frac=1, random_state=0).to_csv(
        tmp_path / "p.csv", index=False
    )
    assert compare_models(tmp_path / "p.csv")[:6] == pytest.approx(compare_models(frame)[:6])


def test_zones_are_read(frame):
    times = pd.date_range("2026-01-01", periods=365, freq="h", tz="UTC")
    zones = ["Asia/Kolkata", "America/New_York"] * 183
    written = [time.tz_convert(zone).isoformat() for time, zone in zip(times, zones, strict=False)]
    assert compare_models(frame.assign(day=written))[:6] == pytest.approx(compare_models(frame)[:6])


@pytest.mark.parametrize(("name", "is_time"), [("ds", True), ("event_date", True), ("time", False)])
def test_numbers_are_times_only_by_their_name(name, is_time, frame):
    frame = frame.drop(columns="day").assign(**{name: np.arange(365)})
    assert ("time blocks" in compare_models(frame).method) == is_time
    assert "time blocks" in compare_models(frame, time=name).method


@pytest.mark.parametrize(("first_number", "is_time"), [(46_023, True), (1, False)])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_day_holds_times_if_its_numbers_are_dates(first_number, is_time, suffix, frame, tmp_path):
    frame["day"], path = first_number + np.arange(365), tmp_path / f"p.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    assert ("time blocks" in compare_models(path).method) == is_time


def test_the_most_cautious_of_several_columns_counts(frame, rng):
    frame.insert(0, "signup", rng.permutation(frame.day))
    assert "'day'" in compare_models(frame).method
    assert compare_models(frame, time="signup,day")[:6] == compare_models(frame, time="day")[:6]


def test_too_few_blocks_give_a_wide_interval_that_says_why(frame):
    frame["b"] += np.linspace(-9, 9, 365) + 5
    report = tm.evaluate(frame, **OPTIONS)
    assert report.metrics["mae"].method == "t on 3 time blocks of 'day', too few"
    assert report.metrics["mae"].outcome == "unclear"
    assert any("too few" in note and "time='none'" in note for note in report.notes)


def test_missing_and_invalid_times(frame):
    frame["day"] = frame.day.astype(str).where(np.arange(365) % 20 != 3)
    assert "time blocks" in compare_models(frame, time="day").method
    frame.loc[9, "day"] = "soon"
    assert "time blocks" in compare_models(frame).method
    with pytest.raises(tm.InputError, match=r"row 9.*'soon' is not a time"):
        compare_models(frame, time="day")
    with pytest.raises(tm.InputError, match=r"time\[9\] is 'soon'"):
        tm.interval("mae", frame.y, frame.a, time=frame.day)
    with pytest.raises(tm.InputError, match=r"time has shape \(3,\)"):
        tm.interval("mae", frame.y, frame.a, time=np.arange(3))
    with pytest.raises(tm.InputError, match="takes no time"):
        tm.evaluate(frame, **OPTIONS, fold=np.arange(365) % 3, time="day")


def test_when_each_model_ran_is_no_time_of_the_rows(frame):
    first = frame[["day", "y", "a"]].rename(columns={"a": "pred"})
    second = first.assign(pred=frame.b, day=frame.day + pd.Timedelta(hours=3))
    options = {"truth": "y", "metrics": "mae", "against": second}
    report = tm.evaluate(first, **options)
    assert report.metrics["mae"].method == "paired t-test"
    assert any("'day' is not checked" in note for note in report.notes)
    with pytest.raises(tm.InputError, match="differ in the times of 'day'"):
        tm.evaluate(first, **options, time="day")


@pytest.mark.parametrize("layout", ["%Y-%m-%dT%H:%M:%S.000Z", "%m/%d/%Y", "%d/%m/%Y"])
@pytest.mark.parametrize("time", [None, "day"])
def test_two_tables_may_write_their_times_differently(layout, time, frame):
    first = frame[["day", "y"]].assign(pred=frame.a)
    second = first.assign(pred=frame.b, day=frame.day.dt.strftime(layout))
    result = tm.evaluate(first, "y", metrics="mae", against=second, time=time).metrics["mae"]
    assert result.p_value == pytest.approx(compare_models(frame).p_value)


def test_a_part_without_the_dates_is_still_scored(frame, tmp_path):
    frame[:200].to_csv(tmp_path / "0.csv", index=False)
    frame[200:].drop(columns="day").to_csv(tmp_path / "1.csv", index=False)
    assert compare_models(tmp_path).method == "paired t-test"


def test_an_index_of_dates_and_durations(frame):
    expected, elapsed = compare_models(frame).p_value, frame.day - frame.day[0]
    assert compare_models(frame.set_index("day")).p_value == pytest.approx(expected)
    assert compare_models(frame.assign(day=elapsed), time="day").p_value == pytest.approx(expected)
    for time in elapsed, [x.to_pytimedelta() for x in elapsed], pd.DatetimeIndex(frame.day):
        result = tm.compare("mae", frame.y, frame.a, frame.b, time=time)
        assert result.p_value == pytest.approx(expected)


@pytest.mark.parametrize("cell", ["Fri Jan 31 00:00:00 2025", "00:00 31/01/2025", "noon 12:00", ""])
def test_a_time_is_not_read_from_part_of_a_cell(cell):
    with pytest.raises(tm.InputError, match=r"not a date or a number|time is missing"):
        tm.interval("mae", [0, 0], [1, 2], time=[cell, cell])


def test_series_that_share_all_their_shocks_tell_no_more_than_one(frame):
    expected = compare_models(frame)
    result = compare_models(pd.concat([frame.assign(series=k) for k in range(3)]), unit="series")
    assert get_width(result) > get_width(expected) / 2
    noisy = [frame.assign(series=k, a=frame.a + 1e-3 * k) for k in range(3)]
    assert "time blocks" in compare_models(pd.concat(noisy), unit="series").method


def test_the_method_names_the_blocks_that_raise_the_p_value():
    first, second = np.random.default_rng(3).normal(size=(2, 600)) * [[1], [2]]
    result = tm.compare("mae", np.zeros(600), first, second, time=np.arange(600) // 300)
    assert result.p_value > 1e-6
    assert "2 time blocks" in result.method


@pytest.mark.parametrize("cluster", ["day:every=4w", "index:bins=13"])
def test_clusters_take_periods_and_bins(cluster, frame):
    frame = frame[:364].assign(index=np.arange(364))
    frame["day"] = pd.date_range(pl.Series([frame.day[0]]).dt.truncate("4w")[0], periods=364)
    means = frame[["a", "b"]].groupby(frame["index"] // 28).mean()
    result = compare_models(frame, cluster=cluster, time=None if "day" in cluster else "none")
    assert result.p_value == pytest.approx(stats.ttest_rel(means.a, means.b).pvalue)


def test_groups_and_gaps(frame, rng):
    frame["half"], frame["parity"] = np.arange(365) // 183, np.arange(365) % 2

    def measure_widths(by, time):
        report = tm.evaluate(frame, "y", "a", "mae", by, gaps=True, intervals=True, time=time)
        group = report.groups[1]
        return np.array([get_width(group.intervals["mae"]), get_width(group.gaps["mae"])])

    assert (measure_widths("half", None) > 1.8 * measure_widths("half", "none")).all()
    # Alternate days share their shocks, so their gap needs no allowance for them.
    widening = measure_widths("parity", None) / measure_widths("parity", "none")
    assert widening[0] > 1.5
    assert widening[1] == 1


@pytest.mark.parametrize("case", SCALAR_CASES, ids=str)
def test_time_only_widens_the_interval_of_every_metric(case, rng):
    truth, pred = case.data(rng, 120)
    options = {"n_resamples": 20}
    plain = tm.interval(case.metric(), truth, pred, **options)
    result = tm.interval(case.metric(), truth, pred, time=np.arange(120) // 3, **options)
    assert result.low <= plain.low <= result.value == plain.value <= plain.high <= result.high


@pytest.mark.parametrize(
    "name",
    ["MSE, 365 days, AR(1) of 0.8", "backtest, 20% shared", "backtest by series, 20% shared"],
)
def test_equal_forecasters_are_seldom_called_different(name):
    design, rng = next(x for x in designs.DESIGNS if x.name == name), np.random.default_rng(0)
    draws = [design.draw(rng, 0) for _ in range(40)]
    rates = [np.mean([designs.compare_models(x, t) < 0.05 for x in draws]) for t in (None, "none")]
    assert rates[0] <= 0.1 < 0.2 <= rates[1]


@pytest.mark.parametrize(
    ("trial", "design", "least", "most"),
    [
        (findings.simulate_drift, "", 0, 0.1),
        (findings.simulate_drift, "planted", 0.7, 1),
        (findings.simulate_copies, "5 copies", 0, 0.1),
        (findings.simulate_copies, "3 copies, coarse", 0, 0.1),
    ],
)
def test_slices_allow_for_time_and_for_copies(trial, design, least, most):
    assert least <= findings.rate(trial, "accuracy", design, 30) <= most
