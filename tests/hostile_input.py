"""Run by test_stress.py with Numba's bounds checks on: a stray index raises IndexError."""

import contextlib

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tallymark as tm

pytestmark = pytest.mark.filterwarnings("ignore")

LABELS = st.sampled_from(
    [0, 1, 2, 3, -1, 31, 32, 1023, 65535, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]
)
REALS = st.sampled_from([0.0, 1.0, 0.5, 2.0, -1.0, 5e-324, 1e19, -1e300, np.inf, -np.inf, np.nan])


def test_the_checks_are_on():
    with pytest.raises(IndexError):
        numba.njit(lambda array: array[1])(np.zeros(1))


def scored(metric, *batch, **groups):
    metric = metric.fresh()
    with contextlib.suppress(tm.InputError):
        for _ in range(2):  # The second batch may wait.
            metric.update_state(*batch, **groups)
        metric.result()
        assert metric.count <= 2 * batch[0].size


@given(st.data(), st.integers(1, 9))
def test_pairs(data, rows):
    truth, groups = (data.draw(hnp.arrays(int, rows, elements=LABELS)) for _ in range(2))
    pred = data.draw(hnp.arrays(float, rows, elements=REALS))
    for metric in (tm.F1Score(average="macro", nan_policy="omit"), tm.ConfusionMatrix()):
        scored(metric, truth, groups)
        scored(metric, truth, pred)
    many = truth.repeat(600) % 2, pred.repeat(600)
    for metric in (tm.CalibrationError(), tm.BinnedRocAuc(), tm.RocAucScore()):
        scored(metric, *many)
    scored(tm.Grouped(tm.RocAucScore()), *many, groups=groups.repeat(600))
    scored(tm.Grouped(tm.Suite([tm.R2Score(), tm.HammingLoss()])), truth, truth, groups=groups)


@given(
    st.data(),
    st.sampled_from([1, 3, 1100]),
    st.sampled_from([2, 17]),
    st.sampled_from(["C", "F", "sliced"]),
)
def test_score_rows(data, copies, classes, layout):
    truth = np.tile(data.draw(hnp.arrays(int, 4, elements=LABELS | st.integers(0, 1))), copies)
    scores = np.tile(data.draw(hnp.arrays(float, (4, classes), elements=REALS)), (copies, 1))
    scores = (
        np.pad(scores, 1)[1:-1, 1:-1] if layout == "sliced" else np.asarray(scores, order=layout)
    )
    for metric in (tm.Accuracy(top_k=2), tm.LogLoss(from_logits=True)):
        scored(metric, truth, scores)


@given(st.data(), st.sampled_from([1, 9, 600]), st.sampled_from([2, 3, 257]))
def test_columns_and_text(data, rows, width):
    values = np.resize(data.draw(hnp.arrays(float, 7, elements=REALS)), (rows, width))
    scored(tm.R2Score(), values, values[::-1].copy())
    scored(tm.Grouped(tm.R2Score()), values, values, groups=np.arange(rows) // 2)
    scored(tm.Accuracy(), *[np.resize(values, 200).astype(f"U{width}")] * 2)
