"""The loops over score rows, for each width, type and layout that changes their course."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from sklearn import metrics as sk

import tallymark as tm
from tests.support import assert_same, run_python

WIDTHS = [2, 3, 4, 5, 10, 16, 17, 32, 33, 47, 48, 130]


def rank_of_truth(truth, scores):
    order = np.argsort(-scores.astype(float), axis=1, kind="stable")
    return (order == truth[:, None]).argmax(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, bfloat16, np.int8, bool])
def test_ties_go_to_the_first_column(dtype, rng):
    for width in WIDTHS:
        for rows in 1, 16, 17, 300:
            truth = rng.integers(0, width, rows)
            padded = (rng.integers(-2, 2, (rows, width + 3))).astype(dtype)
            for scores in padded[:, :width], padded[:, :width].copy():
                ranks, matrix = rank_of_truth(truth, scores), np.zeros((width, width))
                np.add.at(matrix, (truth, scores.astype(float).argmax(1)), 1)
                assert_same(tm.confusion_matrix(truth, scores, labels=range(width)), matrix)
                for k in 1, 2:
                    assert tm.accuracy(truth, scores, top_k=k) == np.mean(ranks < k)


@pytest.mark.parametrize("top_k", [1, 2])
@pytest.mark.parametrize("width", WIDTHS)
def test_a_nan_spoils_its_own_row_alone(width, top_k, rng):
    truth, clean = rng.integers(0, width, 150), rng.random((150, width), np.float32)
    clean[5], clean[6, -1] = -np.inf, np.inf
    hits = rank_of_truth(truth, clean) < top_k
    for row, column in (0, 0), (16, 0), (31, width - 1), (140, width // 2), (149, width - 1):
        scores = clean.copy()
        scores[row, column] = np.nan
        with pytest.raises(tm.InputError, match=f"at row {row}\\."):
            tm.accuracy(truth, scores, top_k=top_k)
        assert (
            tm.accuracy(truth, scores, top_k=top_k, nan_policy="omit")
            == np.delete(hits, row).mean()
        )


@pytest.mark.parametrize("late", [1, 2, 31, 32, -1, 70_000])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_class_that_comes_after_many_binary_rows(late, dtype, rng):
    truth, pred = rng.integers(0, 2, (2, 20_000)).astype(dtype)
    pred[-1] = late
    assert_same(tm.confusion_matrix(truth, pred), sk.confusion_matrix(truth, pred))
    assert_same(tm.f1_score(truth, pred, average=None), sk.f1_score(truth, pred, average=None))


def test_no_loop_reads_past_the_last_row():
    """The scores end where a page that cannot be read begins."""
    code = """
        import ctypes, mmap
        import numpy as np
        import tallymark as tm
        memory = np.frombuffer(mmap.mmap(-1, 65 * mmap.PAGESIZE), np.float32)[: 16 * mmap.PAGESIZE]
        end = ctypes.c_void_p(memory.ctypes.data + memory.nbytes)
        assert ctypes.CDLL(None).mprotect(end, mmap.PAGESIZE, 0) == 0
        for width in range(2, 50):
            for rows in 16, 128, 144:
                scores = memory[-rows * width :].reshape(rows, width)
                for k in 1, 2:
                    assert tm.accuracy(np.zeros(rows, int), scores, top_k=k, sample_weight=1.0) == 1
    """
    run_python(code)
