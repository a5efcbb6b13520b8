"""The `compute_metrics` function: selects, aligns and scores what `Trainer` passes."""

from typing import Any

import numpy as np

from tallymark.adapter_utils.log_keys import LogKeys, Names
from tallymark.array_utils import Array, get_namespace, is_float
from tallymark.errors import InputError
from tallymark.inputs.containers import as_array, as_numpy
from tallymark.inputs.decoding import is_plain
from tallymark.inputs.spec import infer_layout
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric
from tallymark.transformers.callback import Evaluation, end_evaluation, get_evaluation
from tallymark.transformers.generation import IGNORE_INDEX, align_generated_tokens, has_start_token
from tallymark.transformers.groups import MISSING_CALLBACK_ADVICE, DatasetGroups


class ComputeMetrics:
    """Pass one as `Trainer(compute_metrics=...)`. It streams under `batch_eval_metrics`.

    Labels of -100 are skipped. Predictions for each token need `shift`: True for a causal model,
    whose position t predicts label t + 1, and False for masked, tagging and encoder-decoder models.
    `output` is the position of the model's output to score. A `Grouped` metric needs `groups`: one
    for each row of the evaluation set, or a function that finds them in an `EvalPrediction`.
    """

    def __init__(
        self, metric: Any, *, shift: bool | None = None, output: int | None = None,
        groups: Any = None, class_names: Names = None, group_names: Names = None,
    ) -> None:  # fmt: skip
        self._metric = as_metric(metric).fresh()
        self._keys = LogKeys(self._metric, "Trainer", class_names, group_names)
        require(not self._metric.is_unary, "Trainer needs a metric of labels and predictions.")
        require(
            self._keys.is_grouped == (groups is not None),
            "groups= and a Grouped metric go together.",
        )
        self._groups = (
            groups if groups is None or callable(groups) else DatasetGroups(as_numpy(groups))
        )
        self._shift, self._given_output = shift, output
        self._readings = [statistic.reading for statistic in self._metric.statistics]
        self._has_classes = any(reading.predictions != "values" for reading in self._readings)
        self._reset()

    def __getstate__(self) -> dict[str, Any]:
        """Only the configuration, without the datasets and dataloaders of evaluations."""
        groups = self._groups.values if isinstance(self._groups, DatasetGroups) else self._groups
        return vars(self) | {"_groups": groups, "_evaluation": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier releases pickled `_loop` and `_rows`.
        vars(self).update({key: state[key] for key in state.keys() - {"_loop", "_rows"}})
        self._metric = self._metric.fresh()
        if isinstance(self._groups, np.ndarray):
            self._groups = DatasetGroups(self._groups)
        self._reset()

    def _reset(self) -> None:
        self._metric.reset_state()
        self._evaluation: Evaluation | None = None
        self._is_started, self._row_count, self._output = False, 0, self._given_output

    def __call__(self, prediction: Any, compute_result: bool | None = None) -> dict[str, float]:
        """`Trainer` passes `compute_result` only under `batch_eval_metrics`."""
        evaluation = get_evaluation(is_streaming=compute_result is not None)
        is_last = compute_result is None or compute_result
        try:
            # An aborted evaluation ends without a last batch.
            if not self._is_started or evaluation is not self._evaluation:
                self._start_pass(evaluation)
            self._add_prediction(prediction, is_last)
            if not is_last:
                return {}
            logs = self._compute_logs()
        except BaseException:
            end_evaluation()
            self._reset()
            raise
        self._reset()
        return logs

    def _start_pass(self, evaluation: Evaluation | None) -> None:
        if self._is_started:
            self._reset()
        self._is_started, self._evaluation = True, evaluation
        if isinstance(self._groups, DatasetGroups):
            self._groups.start_pass(evaluation)

    def _add_prediction(self, prediction: Any, is_last: bool) -> None:
        labels, outputs = prediction.label_ids, prediction.predictions
        # Without eval_do_concat_batches, both are lists of batches.
        is_list = isinstance(labels, list)
        pairs = list(zip(labels, outputs, strict=True)) if is_list else [(labels, outputs)]
        all_groups, start = None, 0
        if callable(self._groups):
            all_groups = self._groups(prediction)
            all_groups = as_array(np.concatenate(all_groups) if is_list else all_groups)
        for index, pair in enumerate(pairs):
            truth, pred, weight = self._arrays(*pair)
            stop = start + truth.shape[0]
            is_final_pair = index == len(pairs) - 1
            groups = None
            if all_groups is not None:
                if stop > len(all_groups) or (is_final_pair and stop < len(all_groups)):
                    raise InputError(
                        f"groups= returned {len(all_groups):,} values for {stop:,} rows."
                    )
                groups = all_groups[start:stop]
            self._add_batch((truth, pred, weight, groups), is_last and is_final_pair)
            start = stop

    def _add_batch(self, batch: tuple[Array, ...], is_last: bool) -> None:
        self._row_count += batch[0].shape[0]
        if is_last and self._evaluation is not None:
            repeat_count = self._evaluation.count_repeated_rows(self._row_count)
            if repeat_count:
                batch = tuple(None if array is None else array[:-repeat_count] for array in batch)
        truth, pred, weight, groups = batch
        if isinstance(self._groups, DatasetGroups):
            groups = self._groups.take_batch(as_numpy(truth))
        truth, pred, weight, groups = self._tokens_as_rows(truth, pred, weight, groups)
        self._metric.update_state(truth, pred, weight, groups=groups)

    def _compute_logs(self) -> dict[str, float]:
        if isinstance(self._groups, DatasetGroups):
            self._groups.finish_pass()
        return {key: float(v) for key, v in self._keys.flat(self._metric.result()).items()}

    def _chosen(self, truth: Array, outputs: Any) -> Array:
        """The first output that can be predictions. Some models put an auxiliary loss before it."""
        if not isinstance(outputs, tuple | list):
            require(
                self._output in (None, 0),
                f"The model has one output, so none is number {self._output}.",
            )
            return as_array(outputs)
        if self._output is None:
            shapes = {k: tuple(x.shape) for k, x in enumerate(outputs) if hasattr(x, "shape")}
            fitting = [k for k, shape in shapes.items() if self._fits(truth, shape, outputs[k])]
            # A loss of one batch and the outputs of one row are alike.
            if [shapes[k] for k in fitting[:2]] == [(len(truth),), (len(truth), 1)]:
                raise InputError(
                    f"Outputs {fitting[0]} and {fitting[1]} could be scored: pass output=."
                )
            self._output = next(iter(fitting), 0)
        return as_array(outputs[self._output])

    def _fits(self, truth: Array, shape: tuple[int, ...], output: Any) -> bool:
        if len(shape) < max(truth.ndim, 1) and truth.shape[1:] != (1,):
            return False
        if len(shape) == 1 and self._has_classes and is_float(as_array(output)):
            return shape == (len(truth),) and all(each.is_binary for each in self._readings)
        try:
            return all(
                infer_layout(tuple(truth.shape), shape, reading) for reading in self._readings
            )
        except InputError:
            return False

    def _arrays(self, labels: Any, outputs: Any) -> tuple[Array, Array, Array | None]:
        if isinstance(labels, tuple | list):
            raise InputError("The model has several label arrays: name one in label_names.")
        truth = as_array(labels)
        pred = self._chosen(truth, outputs)
        if not self._has_classes:
            # -100 can be a real target. Padding fills the predictions with it too.
            is_padded = truth.ndim > 1 and truth.shape == pred.shape
            is_padded = is_padded and _may_be_padded(truth)
            return (
                truth,
                pred,
                (truth != IGNORE_INDEX) | (pred != IGNORE_INDEX) if is_padded else None,
            )
        if _has_tokens(truth, pred) and self._shift is None:
            raise InputError(
                "These are predictions for each token: pass shift=True for a causal language "
                "model, whose labels are one step off, and otherwise shift=False."
            )
        if _has_tokens(truth, pred) and pred.ndim == 2:
            truth, pred = self._align_token_ids(truth, pred)
        if self._shift:
            if not _has_tokens(truth, pred):
                raise InputError(f"shift=True needs token logits, not shape {tuple(pred.shape)}.")
            # Moving the labels spares a copy of the logits.
            xp = get_namespace(truth)
            truth = xp.concat([truth[:, 1:], xp.full_like(truth[:, :1], IGNORE_INDEX)], axis=1)
        return truth, pred, truth != IGNORE_INDEX if _may_be_padded(truth) else None

    def _align_token_ids(self, truth: Array, pred: Array) -> tuple[Array, Array]:
        """Ids come from `generate`, or from an argmax in `preprocess_logits_for_metrics`."""
        if self._evaluation is None:
            if not self._shift and has_start_token(as_numpy(truth), as_numpy(pred)):
                raise InputError(
                    "Every row of predictions begins with the same token, as generated ones do, "
                    f"and only a running Trainer can tell if they are. {MISSING_CALLBACK_ADVICE}"
                )
        elif (tokens := self._evaluation.special_tokens) is not None:
            truth, pred = align_generated_tokens(as_numpy(truth), as_numpy(pred), tokens)
            require(not self._shift, "shift=True misaligns generated tokens: pass shift=False.")
        return truth, pred

    def _tokens_as_rows(self, *batch: Array) -> tuple[Array, ...]:
        """Or ids of tokens would be read as a multilabel matrix."""
        truth, pred, weight, groups = batch
        if not (self._has_classes and _has_tokens(truth, pred) and pred.shape == truth.shape):
            return batch
        groups = None if groups is None else get_namespace(groups).repeat(groups, truth.shape[1])
        return *(None if a is None else a.reshape(-1) for a in (truth, pred, weight)), groups


def _has_tokens(truth: Array, pred: Array) -> bool:
    return bool(truth.ndim == 2 and truth.shape[1] > 1 and (pred.ndim == 3 or not is_float(pred)))


def _may_be_padded(truth: Array) -> bool:
    """Weights slow every loop, so they are spared where a look costs no wait."""
    return not (is_plain(truth) and truth.size and truth.flat[truth.argmin()] > IGNORE_INDEX)
