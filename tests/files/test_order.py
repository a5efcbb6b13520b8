"""The order of the rows, the named columns and the parts changes no result and no refusal."""

import itertools
import json
import math
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallymark as tm

pytestmark = pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")

ROWS = 2600
_folders = itertools.count()


def _labels(rng, names):
    truth = rng.integers(0, len(names), ROWS)
    pred = np.where(rng.random(ROWS) < 0.7, truth, rng.integers(0, len(names), ROWS))
    return np.array(names, object)[truth], np.array(names, object)[pred]


def _binary(rng, positives=0.85):
    truth = (rng.random(ROWS) < positives).astype(int)
    return truth, 1 / (1 + np.exp(1 - 3 * truth - rng.normal(size=ROWS)))


def _rarely(rng, column, *odd):
    column = column.astype(object)
    column[rng.choice(ROWS, len(odd), replace=False)] = odd
    return column


def lone_class_column(rng):
    truth, score = _binary(rng)
    return {"label": truth, "prob_0": 1 - score}, {"scores": "prob_0"}


def high_cut(rng):
    truth, score = _binary(rng, 0.95)
    return {"label": truth, "prediction": (score > 0.8) * 1, "probability": score}, {}


def confidence(rng):
    truth, score = _binary(rng)
    return {"label": truth, "pred": (score > 0.5) * 1, "prob": np.maximum(score, 1 - score)}, {}


def class_columns(rng):
    names = [["cat", "dog", "owl"], [0, 1, 2], [1, 2, 3], [-1, 1, 5]][rng.integers(4)]
    affix = str(rng.choice(["prob_{}", "prob_class_{}", "P({})", "{}", ".pred_{}", "{}_proba"]))
    truth = rng.choice(3, ROWS, p=[0.001, 0.1, 0.899])
    scores = rng.dirichlet([1, 1, 1], ROWS)
    columns = {affix.format(name): scores[:, k] for k, name in enumerate(names)}
    metrics = [None, ["log_loss", "auc:average=none", "accuracy:top_k=2"]][rng.integers(2)]
    return {"label": np.array(names, object)[truth], **columns}, {"metrics": metrics}


def several_models(rng):
    truth, score = _binary(rng)
    names = [("prob_xgb", "prob_rf"), ("score", "probability"), ("pred", "logit")][rng.integers(3)]
    return {"label": truth, names[0]: score, names[1]: rng.random(ROWS)}, {}


def stray_cells(rng):
    truth, pred = _labels(rng, [0, 1, 2][: rng.integers(2, 4)])
    strays = rng.choice(np.array(["NA", "other", 2.5, None, 7, "007"], object), 3)
    columns = {"label": _rarely(rng, truth, strays[0]), "pred": _rarely(rng, pred, *strays[1:])}
    return columns, {"nan_policy": str(rng.choice(["raise", "omit", "miss"]))}


def versions(rng):
    truth, pred = _labels(rng, ["3.1", "3.9"])
    columns = {"label": _rarely(rng, truth, "3.10"), "pred": pred}
    return {**columns, "version": _rarely(rng, pred, "3.10", None)}, {
        "metrics": "accuracy",
        "by": "version",
    }


def whole_amounts(rng):
    truth = np.where(rng.random(ROWS) < rng.choice([0, 0.8]), 0, rng.integers(1, 500, ROWS))
    return {
        "label": truth,
        "pred": truth + rng.integers(1, 9, ROWS) * (truth > rng.choice([-1, 0])),
    }, {}


def decimal_marks(rng):
    truth, pred = rng.integers(0, 2000, (2, ROWS))
    strays = rng.choice(["1,5", "1.5", "1,234", "1.234"], 2)
    return {"label": _rarely(rng, truth, *strays), "pred": pred}, {"metrics": "mae"}


def a_late_column(rng):
    truth, pred = _labels(rng, [0, 1])
    return {"label": truth, "pred": pred, "target": _rarely(rng, np.full(ROWS, None), 1)}, {}


TABLES = [
    lone_class_column, high_cut, confidence, class_columns, several_models, stray_cells, versions,
    whole_amounts, decimal_marks, a_late_column,
]  # fmt: skip


def _delimited(separator):
    def lines(names, rows):
        for row in (names, *rows):
            cells = ["" if cell is None else str(cell) for cell in row]
            yield separator.join(f'"{c}"' if separator in c else c for c in cells)

    return lines


def _json_lines(names, rows):
    for row in rows:
        yield json.dumps({k: v for k, v in zip(names, row, strict=True) if v is not None})


FORMATS = [_delimited(","), _delimited(";"), _delimited("\t"), _json_lines]


def outcome(columns, options, lines, order, names, cuts):
    os.mkdir(folder := f"table{next(_folders)}")
    rows = list(zip(*(columns[name][order].tolist() for name in names), strict=True))
    for number, (start, stop) in enumerate(itertools.pairwise([0, *cuts, ROWS])):
        with open(f"{folder}/part-{number}", "w") as file:
            file.writelines(line + "\n" for line in lines(names, rows[start:stop]))
    try:
        return _rounded(tm.evaluate(folder, **options).to_dict())
    except tm.InputError:
        return "refused"


def _rounded(value):
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return pytest.approx(value, rel=1e-10) if isinstance(value, float) else value


def _sort_key(cell):
    return (0, cell, "") if isinstance(cell, int | float) else (1, math.inf, str(cell))


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.__name__)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    lines=st.sampled_from(FORMATS),
    cuts=st.lists(st.integers(0, ROWS), max_size=2).map(sorted),
)
def test_order_changes_neither_a_result_nor_a_refusal(table, seed, lines, cuts):
    rng = np.random.default_rng(seed)
    columns, options = table(rng)
    names = list(columns)
    expected = outcome(columns, options, lines, np.arange(ROWS), names, [])
    cells = columns[names[rng.integers(len(names))]].tolist()
    order = np.array(sorted(range(ROWS), key=lambda row: _sort_key(cells[row])))
    for rows, parts in ((order, []), (order[::-1], []), (order, cuts)):
        assert (
            outcome(columns, options, lines, rows, rng.permutation(names).tolist(), parts)
            == expected
        )


@pytest.mark.parametrize(
    "table", [lone_class_column, high_cut, confidence, class_columns, versions]
)
def test_ordinary_tables_are_scored_and_not_merely_refused_alike(table):
    for seed in range(6):
        columns, options = table(np.random.default_rng(seed))
        assert (
            outcome(columns, options, FORMATS[0], np.arange(ROWS), list(columns), []) != "refused"
        )
