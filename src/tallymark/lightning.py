"""Any metric as one that Lightning's `self.log` or `self.log_dict` accepts."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from tallymark.adapter_utils.log_keys import LogKeys, Names, is_per_class
from tallymark.array_utils import is_on_host
from tallymark.errors import InputError, capture_warnings, needs_extra
from tallymark.metrics.composite import Suite
from tallymark.metrics.resolve import as_metric
from tallymark.runtime.torch_compile import Handle, exclude_from_graphs, is_compiling

with needs_extra("lightning"):
    import torch
    import torchmetrics

from tallymark.torch.distributed import gather_with_flag
from tallymark.torch.lightning_callback import LoopMetric, check_sources, is_reset_pending
from tallymark.torch.lightning_padding import REPEATED_ROW_WARNING
from tallymark.torch.torchmetrics_base import ExternalStateMetric

__all__ = ["LightningMetric", "as_lightning"]

# Reading so few values twice is quicker than merging their state.
_SMALL = 4096
_KEYWORDS_ONLY = (
    "Pass the arrays by keyword: y_true= and y_pred=, or target= and preds=. Tallymark puts the "
    "truth first and torchmetrics puts it second, so positions would swap them in silence."
)
_STATE_KEY = "rows"


class LightningMetric(LoopMetric, ExternalStateMetric):
    """Call it with `y_true=` and `y_pred=`, or `target=` and `preds=`, and log it.

    A step logs the batch's own value, and an epoch the value over all batches and ranks.
    """

    def __init__(
        self, metric: Any, class_names: Names = None, group_names: Names = None, prefix: str = ""
    ) -> None:
        super().__init__(compute_with_cache=False)
        self.metric = as_metric(metric).fresh()
        self._keys = LogKeys(self.metric, "Lightning's log", class_names, group_names)
        self._keys.keys = {name: prefix + key for name, key in self._keys.keys.items()}
        self._handle, self._is_persistent = Handle(self), False
        known = None if self.metric.is_scalar else self._keys.known()
        self._parts = torch.nn.ModuleList(_Part(self, key) for key in known or ())
        self._register_state_dict_hooks()
        self._epoch: dict[str, torch.Tensor] | None = None
        object.__setattr__(self, "higher_is_better", self.metric.higher_is_better)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {key: value for key, value in state.items() if key not in ("_handle", "sources")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_keys" not in state:  # As release 0.1 pickled it.
            vars(self).update(vars(LightningMetric(self.metric)) | vars(self))
            self._parts = torch.nn.ModuleList()
        if "_keys" not in state or "_is_logged" in state:  # Pickled without the hooks.
            vars(self).pop("_is_logged", None)
            self._register_state_dict_hooks()
        self._handle = Handle(self)

    def update(
        self, *values: Any, y_true: Any = None, y_pred: Any = None, target: Any = None,
        preds: Any = None, value: Any = None, sample_weight: Any = None, groups: Any = None,
        units: Any = None,
    ) -> None:  # fmt: skip
        batch = self._batch(values, y_true, y_pred, target, preds, value, sample_weight, groups)
        batch += (units,)
        if is_compiling():
            from tallymark.runtime.torch_operator import call

            call(self._handle, "_add", batch)
        else:
            self._add(*batch)

    def forward(
        self, *values: Any, y_true: Any = None, y_pred: Any = None, target: Any = None,
        preds: Any = None, value: Any = None, sample_weight: Any = None, groups: Any = None,
        units: Any = None,
    ) -> Any:  # fmt: skip
        batch = self._batch(values, y_true, y_pred, target, preds, value, sample_weight, groups)
        batch += (units,)
        if not is_compiling():
            return self._add_and_score(*batch)
        from tallymark.runtime.torch_operator import call, call_eagerly

        if not self.metric.is_scalar:
            return call_eagerly(self._add_and_score, *batch)
        return call(self._handle, "_add_and_copy_score", batch, self._as_tensor(0.0))

    def _batch(
        self, values: tuple[Any, ...], y_true: Any, y_pred: Any, target: Any, preds: Any,
        value: Any, weight: Any, groups: Any,
    ) -> tuple[Any, ...]:  # fmt: skip
        if self.metric.is_unary:
            if len(values) + (value is not None) != 1:
                raise TypeError("A mean takes one value, and sample_weight= by keyword.")
            return values[0] if values else value, None, weight, groups
        if values or (y_true is None) == (target is None) or (y_pred is None) == (preds is None):
            raise TypeError(_KEYWORDS_ONLY)
        return (
            target if y_true is None else y_true,
            preds if y_pred is None else y_pred,
            weight,
            groups,
        )

    def _add(self, truth: Any, pred: Any, weight: Any, groups: Any, units: Any) -> None:
        truth, pred, weight, groups, units = self.register_batch(
            (truth, pred, weight, groups, units)
        )
        self.metric.update_state(truth, pred, weight, groups=groups, units=units)
        self._record_update()

    def _add_and_score(self, truth: Any, pred: Any, weight: Any, groups: Any, units: Any) -> Any:
        metric = self.metric
        batch = truth, pred, weight, groups, units
        states = metric.measure(*batch)
        are_tensors = type(truth) is type(pred) is torch.Tensor
        is_bare = all(each is None for each in (weight, groups, units))
        if (unique_batch := self.register_batch(batch)) is not batch:
            # The step's value keeps the repeated row, which may be the batch's only one.
            metric.add_states(metric.measure(*unique_batch))
        elif are_tensors and is_bare and pred.is_cpu and pred.numel() <= _SMALL:
            metric.update_state(truth, pred)
        else:
            metric.add_states(states)
        self._record_update()
        state, statistics = states[0], metric.statistics
        if state is not None and is_on_host(state.sums):
            result = _or_none(lambda: metric.finish(states))
        elif state is not None and metric.is_scalar and statistics[0].has_fixed_size:
            result = metric.finish_traced([state])
        else:
            piles = tuple((each,) if each else () for each in states)
            result = _or_none(lambda: metric.finish_piles(piles))
        self.set_step_value(step_value := self._as_logged(result))
        for part in self._parts:
            part.set_step_value(step_value[part.key])  # type: ignore[operator]
        return step_value

    def _add_and_copy_score(self, *batch: Any) -> torch.Tensor:
        """The graph may write over what it is given."""
        return self._add_and_score(*batch).clone()  # type: ignore[no-any-return]

    @exclude_from_graphs
    def compute(self) -> Any:
        """A tensor or, by class or by group, a dict of them."""
        check_sources(self)
        metric, has_repeated_row = self.metric, self.has_repeated_row
        if self.sync_on_compute:
            metric, has_repeated_row = gather_with_flag(
                metric, has_repeated_row, self.process_group
            )
        if has_repeated_row:
            warnings.warn(REPEATED_ROW_WARNING.format(name=metric.name), stacklevel=2)
        found = self._as_logged(metric.result())
        if self._parts and (unnamed := found.keys() - {part.key for part in self._parts}):
            raise InputError(f"{min(unnamed)!r} occurs, and class_names or group_names lacks it.")
        return found

    @exclude_from_graphs
    def reset(self) -> None:
        super().reset()
        self.metric.reset_state()
        self._epoch = None

    def merge_state(self, incoming_state: Any) -> None:
        if not isinstance(incoming_state, LightningMetric):
            raise InputError("merge_state takes another metric from as_lightning.")
        self.metric.merge_state(incoming_state.metric)
        self._record_update()

    def items(self) -> Iterable[tuple[str, torchmetrics.Metric]]:
        """For `self.log_dict`: a metric for each key."""
        if self.metric.is_scalar:
            return [(next(iter(self._keys.keys.values())), self)]
        if not self._parts:
            raise InputError(
                "Lightning must know the keys before the first batch: pass class_names= or "
                "group_names= to as_lightning. Or log compute() at the epoch's end, then reset()."
            )
        return [(str(part.key), part) for part in self._parts]  # type: ignore[misc]

    def persistent(self, mode: bool = False) -> None:
        """Whether the rows are part of the `state_dict`."""
        self._is_persistent = mode

    @property
    def rows(self) -> torch.Tensor:
        """The `state_dict` entry. `get_model_state_dict` looks up each key as an attribute."""
        return self._packed(self.metric.fresh() if is_reset_pending(self) else self.metric)

    def _register_state_dict_hooks(self) -> None:
        self.register_state_dict_post_hook(_save_rows)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_load_rows)  # type: ignore[no-untyped-call]

    def _as_logged(self, result: Any) -> Any:
        if self.metric.is_scalar:
            return self._as_tensor(math.nan if result is None else result)
        flat = {part.key: math.nan for part in self._parts} | (
            {} if result is None else self._keys.flat(result)
        )
        return {key: self._as_tensor(value) for key, value in flat.items()}

    def _as_tensor(self, value: Any) -> torch.Tensor:
        # True half precision sets the default type, and would leave three digits.
        dtype = torch.float64 if torch.get_default_dtype() is torch.float64 else torch.float32
        convert = torch.scalar_tensor if type(value) is float else torch.as_tensor
        return convert(value, dtype=dtype, device=self.device)


# Pickles of a LightningMetric name these two hooks.


def _save_rows(metric: LightningMetric, state_dict: dict[str, Any], prefix: str, _: Any) -> None:
    if metric._is_persistent:
        state_dict[prefix + _STATE_KEY] = metric.rows


def _load_rows(metric: LightningMetric, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    if (packed := state_dict.pop(prefix + _STATE_KEY, None)) is not None:
        metric._unpack(packed)
        metric.clear_loop_state()
        metric._record_update()


class _Part(ExternalStateMetric):
    """One key of a metric that has many, since Lightning logs only single numbers."""

    def __init__(self, whole: LightningMetric, key: str) -> None:
        super().__init__(compute_with_cache=False)
        self.key = key
        vars(self)["whole"] = whole  # As a submodule it would make a cycle.

    def update(self, *arguments: Any, **named: Any) -> None:
        raise InputError("A metric by class or by group cannot be split up by another collection.")

    def compute(self) -> torch.Tensor:
        whole = vars(self)["whole"]
        if whole._epoch is None:
            whole._epoch = whole.compute()
        return whole._epoch[self.key]  # type: ignore[no-any-return]

    def reset(self) -> None:
        vars(self)["whole"].reset()


class _Collection(torchmetrics.MetricCollection):
    def items(self, keep_base: bool = False, copy_state: bool = True) -> Any:
        """Lightning asks without `keep_base`, and gets a metric for each key."""
        if keep_base:
            return super().items(keep_base, copy_state)
        found: list[tuple[str, Any]] = []
        for name, member in super().items(True, copy_state):
            has_keys = isinstance(member, LightningMetric) and not member.metric.is_scalar
            found += member.items() if has_keys else [(name, member)]  # type: ignore[operator]
        return [(self._set_name(key), metric) for key, metric in found]


def _or_none(compute: Callable[[], Any]) -> Any:
    """None if one batch cannot be scored alone. The epoch's value raises and warns."""
    try:
        with capture_warnings():
            return compute()
    except InputError:
        return None


def as_lightning(
    metric: Any, *, class_names: Names = None, group_names: Names = None, prefix: str = ""
) -> Any:
    """A metric for `self.log`. A suite, or one by class or by group, is for `self.log_dict`."""
    if not isinstance(metric := as_metric(metric), Suite):
        return LightningMetric(metric, class_names, group_names, prefix)
    keys = LogKeys(metric, "Lightning's log", class_names, group_names)
    members: Any = {}
    for name, member in keys.members.items():
        key = keys.keys[name].replace(".", "_")  # A module's name cannot hold a dot.
        members[key] = LightningMetric(
            Suite({key: member}) if is_per_class(member) else member,
            class_names if is_per_class(member) else None,
        )
    return _Collection(members, prefix=prefix or None, compute_groups=False)
