"""What a report shows beside the metrics: classes, confusions and the points of its plots."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from tallymark.array_utils import Array
from tallymark.errors import capture_warnings
from tallymark.evaluation.results import ClassScore, Confusion, Plot
from tallymark.evaluation.spec import EvaluationSpec, MetricSpec
from tallymark.inputs.batch import Arrays
from tallymark.inputs.spec import InputFormat, infer_layout
from tallymark.metrics.base import as_count
from tallymark.metrics.classification.calibration import CalibrationTable
from tallymark.metrics.classification.curves import PrecisionRecallCurve, RocCurve
from tallymark.metrics.classification.precision_recall import PrecisionRecallFscoreSupport
from tallymark.runtime.dispatch import mark_small_job
from tallymark.runtime.row_terms import Elements, compute_top_classes, iter_elements
from tallymark.uncertainty.buckets import hash_integers

_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class ClassDetails:
    pairs: pl.DataFrame | None
    """The weight of each pair of a true and a predicted label."""
    samples: Mapping[str, pl.DataFrame]
    """Some rows' "values", "binary" outcomes with scores, or hits with "confidence"."""

    def merged(self, other: ClassDetails) -> ClassDetails:
        pairs = [each for each in (self.pairs, other.pairs) if each is not None]
        samples = {
            kind: _select_sample_rows(each, other.samples[kind])
            for kind, each in self.samples.items()
        }
        return ClassDetails(_sum_label_pairs(pairs) if pairs else None, samples)

    def classes(self) -> tuple[list[ClassScore], list[Confusion]]:
        """The classes from the worst, and the confusions from the commonest."""
        if self.pairs is None or not self.pairs.height:
            return [], []
        pairs = self.pairs.sort("weight", "truth", "pred", descending=[True, False, False])
        for labels in pairs[:, :2]:
            if labels.dtype.is_float():
                whole = labels.cast(pl.Int64, strict=False)
                if whole.ne_missing(labels).any():
                    return [], []
                pairs = pairs.with_columns(whole)
        metric = PrecisionRecallFscoreSupport(zero_division=math.nan, nan_policy="miss")
        with mark_small_job(), capture_warnings():
            scores = metric(*pairs)
        rows = zip(metric.classes, *(column.tolist() for column in scores), strict=True)
        classes = [ClassScore._make((*row[:4], as_count(row[4]))) for row in rows]
        wrong = [Confusion(t, p, as_count(weight)) for t, p, weight in pairs.rows() if t != p]
        return sorted(classes, key=lambda score: (score.f1, -score.support)), wrong

    def plots(self) -> Iterator[Plot]:
        for kind, sample in self.samples.items():
            truth, pred, weight = sample.sort("rank")[:, :3].to_numpy().T
            with mark_small_job(), capture_warnings():
                curves = _compute_curves(kind, truth, pred, weight) if len(truth) else {}
            for name, points in curves.items():
                yield Plot(name, tuple(points), len(truth), kind == "confidence")


def _compute_curves(kind: str, truth: Array, pred: Array, weight: Array) -> dict[str, Array]:
    if kind == "values":
        return dict.fromkeys(("predicted_against_true", "residuals"), (truth, pred))
    found = {}
    if kind == "binary" and truth.any() and not truth.all():
        found["roc"] = RocCurve().score(truth, pred, weight)[:2]
        found["precision_recall"] = PrecisionRecallCurve().score(truth, pred, weight)[:2]
    if pred.min() >= 0 and pred.max() <= 1:
        found["reliability"] = CalibrationTable(n_bins=10).score(truth, pred, weight)
    return found


def compute_class_details(
    spec: EvaluationSpec, arrays: Callable[[MetricSpec], Arrays], places: Array
) -> ClassDetails:
    pairs = spec.pairs_from and _sum_label_pairs(
        list(_count_label_pairs(spec.pairs_from, arrays(spec.pairs_from)))
    )
    samples = {}
    for each in spec.measures if spec.has_plots else ():
        kind = _infer_plot_kind(each, arrays(each))
        if kind and kind not in samples:
            rows = pl.concat(_iter_plot_points(each, arrays(each))).with_columns(
                rank=hash_integers(places, 0)
            )
            samples[kind] = _select_sample_rows(rows.filter(pl.col("weight") > 0))
    return ClassDetails(pairs, samples)


def _sum_label_pairs(pairs: list[pl.DataFrame]) -> pl.DataFrame:
    filled = [each for each in pairs if each.height] or pairs
    return pl.concat(filled, how="vertical_relaxed").group_by("truth", "pred").sum()


def _select_sample_rows(*samples: pl.DataFrame) -> pl.DataFrame:
    """The same rows are chosen however they are cut into batches."""
    return pl.concat(samples).bottom_k(_SAMPLE_ROWS, by="rank")


def _count_label_pairs(each: MetricSpec, arrays: Arrays) -> Iterator[pl.DataFrame]:
    for some in iter_elements(each.reading, arrays):
        block = some.block
        pred, names = (
            pl.Series(
                block.pred if block.form is InputFormat.PAIRS else compute_top_classes(block)[0]
            ),
            block.names,
        )
        if block.form is InputFormat.SCORES:
            names = list(each.reading.labels or ()) or None
        pred = pred.scatter(np.flatnonzero(some.lacks_pred), None)
        frame = pl.DataFrame(
            {"truth": block.truth, "pred": pred, "weight": _get_element_weights(some)}
        )
        frame = _sum_label_pairs([frame.filter(pl.col("weight") > 0)])
        if names is not None:
            known = pl.Series(names)
            frame = frame.with_columns(**{c.name: known.gather(c.cast(int)) for c in frame[:, :2]})
        yield frame


def _get_element_weights(some: Elements) -> Array:
    weight = some.block.weight
    return np.where(some.counts, 1.0 if weight is None else weight.astype(float), 0.0)


def _infer_plot_kind(each: MetricSpec, arrays: Arrays) -> str | None:
    reading = each.reading
    layout = infer_layout(tuple(arrays.truth.shape), tuple(arrays.pred.shape), reading)
    if reading.wider or each.metric.takes_units:
        return None
    if len(layout.elements) > 1 or (reading.predictions == "labels" and not reading.is_binary):
        return None
    if layout.form is InputFormat.SCORES:
        return None if each.metric.settings().get("from_logits") else "confidence"
    return "confidence" if each.is_of_confidence else "binary" if reading.is_binary else "values"


def _iter_plot_points(each: MetricSpec, arrays: Arrays) -> Iterator[pl.DataFrame]:
    for some in iter_elements(each.reading, arrays):
        truth, pred = some.block.truth, some.block.pred
        if some.block.form is InputFormat.SCORES:
            winners, pred = compute_top_classes(some.block)
            truth = truth == winners
        columns = {"truth": truth.astype(float), "pred": pred.astype(float)}
        yield pl.DataFrame(columns | {"weight": _get_element_weights(some)})
