"""Columns that give the answer away. A slice of one would only say that wrong rows are wrong."""

import re
from collections.abc import Sequence

import numpy as np

from tallymark.analysis.slices.features import Values
from tallymark.array_utils import Array
from tallymark.evaluation.spec import Pair
from tallymark.inputs.columns import DictionaryArray, decode_column, take_rows
from tallymark.inputs.containers import as_array, as_numpy
from tallymark.io import column_names

_GLANCED_ROWS = 2048
_LEAST_SKILL = 0.35
"""A column with less is no other model, however poor this one is."""
_OUTCOME = re.compile(
    r"(?i)(is[ _]?)?(correct|wrong|hit)|(abs\w*?|sq\w*?)?[ _]?(error|err|residual|loss)"
    r"|(y[ _]?)?pred(icted|iction)?([ _.].*)?"
)


def is_named_as_an_outcome(name: str) -> bool:
    is_usual = any(
        column_names.select_standard_names(role, [name]) for role in ("truth", "pred", "confidence")
    )
    is_plain = is_usual and not column_names.is_vague(name)
    return bool(is_plain or column_names.is_score_like(name) or _OUTCOME.fullmatch(name))


def _to_floats_or_text(column: Array | DictionaryArray) -> Array:
    """Floats if it can be, and else text."""
    values = (
        decode_column(column)
        if isinstance(column, DictionaryArray)
        else np.ma.getdata(as_numpy(column))
    )
    try:
        return np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    except TypeError, ValueError:
        pass
    try:
        return values.astype(str)
    except UnicodeError:
        texts = (x.decode(errors="surrogateescape") if isinstance(x, bytes) else x for x in values)
        return np.array(list(map(str, texts)))


def _compute_dense_ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _normalize_ranks(ranks: Array) -> Array:
    centred = ranks - ranks.mean()
    return centred / (np.linalg.norm(centred) or 1)


@np.errstate(all="ignore")
def _compute_predictive_skill(pred: Array, truth: Array) -> float:
    """As a prediction of the truth: kappa for labels or R² for numbers, whichever is higher."""
    if (pred.dtype.kind == "U") != (truth.dtype.kind == "U"):
        return 0.0
    by_chance = np.mean(pred == np.roll(truth, len(truth) // 3))
    kappa = 1 - np.mean(pred != truth) / (1 - by_chance)
    r2 = 0 if pred.dtype.kind == "U" else 1 - np.mean((pred - truth) ** 2) / np.var(truth)
    return float(np.nanmax([kappa, r2, 0]))


class LeakDetector:
    """What some rows show of each model's truth, predictions and effects."""

    def __init__(self, pairs: Sequence[Pair], effects: Sequence[Array]) -> None:
        count = len(effects[0])
        self._rows = rows = np.arange(0, count, max(count // _GLANCED_ROWS, 1))
        outcomes, self._skill = [], 0.0
        for pair, own in zip(pairs, effects, strict=True):
            truth, pred = (_to_floats_or_text(take_rows(as_array(each), rows)) for each in pair)
            outcomes += [np.round(own[rows] / (abs(own).max() or 1), 9), own[rows] > 0]
            for matrix in (each for each in (truth, pred) if each.ndim == 2):
                outcomes += [matrix.argmax(axis=1), matrix.max(axis=1), *matrix.T[:50]]
            pred = pred.argmax(axis=1) if pred.ndim == 2 else pred
            outcomes += [each for each in (truth, pred) if each.ndim == 1]
            self._truth = truth if truth.ndim == pred.ndim == 1 else None
            if self._truth is not None:
                self._skill = _compute_predictive_skill(pred, truth)
                if "U" not in (truth.dtype.kind, pred.dtype.kind):
                    outcomes += [truth - pred, abs(truth - pred), truth == pred]
        self._outcomes = list(map(_compute_dense_ranks, outcomes))
        self._standard = np.array(list(map(_normalize_ranks, self._outcomes)))

    def include(self, values: Values, is_named: bool) -> bool:
        """Whether a column restates an outcome or, unless the user named it, rivals the model."""
        is_coded = isinstance(values, DictionaryArray)
        own = _to_floats_or_text(
            DictionaryArray(values.codes[self._rows], values.names)
            if is_coded
            else values[self._rows]
        )
        if self._restates(_compute_dense_ranks(own)):
            return True
        may_rival = self._truth is not None and not is_named
        return may_rival and _compute_predictive_skill(own, self._truth) > max(
            _LEAST_SKILL, 0.6 * self._skill
        )

    def _restates(self, own: Array) -> bool:
        """Whether these ranks are an outcome under other names, or in the same order."""
        levels = own.max() + 1
        if levels > len(own) / 4:  # Any two columns of distinct values pair off.
            return bool(
                np.any(abs(np.einsum("ij,j", self._standard, _normalize_ranks(own))) > 0.9999)
            )
        alike = (other for other in self._outcomes if other.max() + 1 == levels > 1)
        return any(len(np.unique(own * levels + other)) == levels for other in alike)
