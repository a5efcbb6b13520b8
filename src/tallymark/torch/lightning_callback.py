"""The Lightning callback that tells metrics where the loops are. An entry point registers it.

This is the only module that uses a private name of Lightning: `Trainer._results`, the logged
values and the batch of the active loop. No public API lists the metric objects that Lightning will
reset.
"""

import warnings
import weakref
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

from tallymark.errors import InputError
from tallymark.torch.lightning_padding import SamplerPadding
from tallymark.torch.module import Checkpointed

_CHECKPOINT_KEY = "tallymark"
_SHARED_ADVICE = "Call as_lightning once for each dataloader."

_observers: weakref.WeakSet[LoopObserver] = weakref.WeakSet()


class Source(NamedTuple):
    """The dataloader whose batch is running."""

    stage: str
    dataloader_index: int = 0


_TRAINING = Source("training")
_LOOP_ATTRIBUTES = (
    "sources", "is_cumulative", "is_interrupted", "has_dropped_epoch", "has_repeated_row",
)  # fmt: skip


class LoopMetric(Checkpointed):
    """What `LoopObserver` knows of a metric's rows. The class attributes are the reset values."""

    sources: frozenset[Source] = frozenset()
    is_cumulative = False
    """It held rows when an epoch began."""
    is_interrupted = False
    """Its epoch ended in an exception. The rows stay for checkpoints until the next run."""
    has_dropped_epoch = False
    """It was reset in place of epoch-end hooks that Lightning skipped."""
    has_repeated_row = False
    _is_persistent: bool

    def reset(self) -> None:
        self.clear_loop_state()
        super().reset()  # type: ignore[misc]

    def clear_loop_state(self) -> None:
        for name in _LOOP_ATTRIBUTES:
            vars(self).pop(name, None)

    def has_stage(self, *stages: str) -> bool:
        return any(source.stage in stages for source in self.sources)

    def register_batch(self, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        """Record the source of an update, and return its arguments without a repeated row."""
        source, padding = LoopObserver.source, LoopObserver.padding
        if source is not None and source not in self.sources:
            self.sources |= {source}
        if padding is None:
            return arrays
        unique_arrays = padding.drop_repeated_row(id(self), arrays)
        self.has_repeated_row |= unique_arrays is None
        return unique_arrays or arrays


class LoopObserver:
    """The hooks, without a base class: each of Lightning's two packages has its own `Callback`."""

    package: ClassVar[str]
    source: ClassVar[Source | None] = None
    padding: ClassVar[SamplerPadding | None] = None
    """None outside an evaluation on several processes."""

    def __init__(self) -> None:
        self._clear_run()
        _observers.add(self)

    def __reduce__(self) -> Any:
        return create_callback, (self.package,)

    def _clear_run(self) -> None:
        self.training_results: Any = {}
        self.evaluation_results: Any = {}
        self.finished_results: dict[str, Any] = {}
        """By stage, the logged values of loops that have had their last batch."""
        self._open_stages: set[str] = set()
        """The stages that have had a batch, and not yet the end of its epoch."""
        self._training_epoch: int | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._clear_run()
        for metric in _find_metrics(pl_module).values():
            if metric.is_interrupted:
                metric.reset()
        # A reused Trainer resets what it logged earlier, but only after it restores a checkpoint.
        results = trainer._results or {}
        for key in [key for key, result in results.items() if _find_result_metrics(result)]:
            results.pop(key).reset()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.training_results = trainer._results
        self.finished_results.clear()
        LoopObserver.source = None

    on_train_epoch_start = on_train_start

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        # Resuming may skip on_train_epoch_start, and batch_idx is unreliable with dataloader_iter.
        if trainer.current_epoch != self._training_epoch:
            self._training_epoch = trainer.current_epoch
            _warn_of_dropped_epochs(pl_module)
            # After a checkpoint of an epoch's last batch, Lightning skips that epoch's end hooks.
            for metric in self._find_open_metrics(pl_module).values():
                metric.reset()
                metric.has_dropped_epoch = True
            for metric in _find_metrics(pl_module).values():
                metric.is_cumulative |= metric.metric.rows_seen > 0
        self._open_stages.add(_TRAINING.stage)
        LoopObserver.source = _TRAINING

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.is_last_batch:
            self.finished_results["train"] = trainer._results

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.finished_results["train"] = trainer._results
        self._open_stages.clear()
        LoopObserver.source = _TRAINING

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        LoopObserver.source = None
        _warn_of_dropped_epochs(pl_module)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self.evaluation_results = results = trainer._results
        self.finished_results.pop("evaluation", None)
        LoopObserver.source = None
        if trainer.world_size > 1:
            loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
            LoopObserver.padding = SamplerPadding(loaders, lambda: results.batch is not None)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        stage = _get_evaluation_stage(trainer)
        if stage not in self._open_stages:
            self._open_stages.add(stage)
            for metric in _find_metrics(pl_module).values():
                metric.is_cumulative |= metric.has_stage(stage)
        LoopObserver.source = Source(stage, dataloader_idx)
        if LoopObserver.padding is not None:
            LoopObserver.padding.start_batch(batch_idx, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.finished_results["evaluation"] = trainer._results
        _check_unshared(self.training_results, trainer._results)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._open_stages.discard(_get_evaluation_stage(trainer))
        LoopObserver.source = LoopObserver.padding = None

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        metrics = {name: m for name, m in _find_metrics(pl_module).items() if m._is_persistent}
        open_metrics = self._find_open_metrics(pl_module)
        if metrics:
            checkpoint[_CHECKPOINT_KEY] = {
                "cumulative": [name for name, metric in metrics.items() if metric.is_cumulative],
                "open": [
                    name
                    for name, metric in open_metrics.items()
                    if name in metrics and metric.has_stage(_TRAINING.stage)
                ],
            }

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning calls this after it has loaded the rows."""
        if trainer.training and (names := checkpoint.get(_CHECKPOINT_KEY)):
            for name, metric in _find_metrics(pl_module).items():
                metric.is_cumulative |= name in names["cumulative"]
                if name in names["open"]:
                    metric.sources = frozenset([_TRAINING])
                    self._training_epoch = checkpoint["epoch"]
                    self._open_stages.add(_TRAINING.stage)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if LoopObserver.source is not None:  # An epoch-end hook may have raised before its reset.
            self._open_stages.add(LoopObserver.source.stage)
        LoopObserver.source = LoopObserver.padding = None
        if pl_module is None:
            return
        for metric in self._find_open_metrics(pl_module).values():
            metric.is_interrupted = True
        for metric, _ in self.iterate_logs():
            metric.is_interrupted = True

    def teardown(self, *_: Any, **__: Any) -> None:
        LoopObserver.source = LoopObserver.padding = None
        self._clear_run()

    def iterate_logs(self) -> Iterator[tuple[LoopMetric, Any]]:
        for results in self.training_results, self.evaluation_results:
            yield from _iterate_logged_metrics(results)

    def _find_open_metrics(self, pl_module: Any) -> dict[str, LoopMetric]:
        """By name, the metrics whose rows all belong to an epoch that has not ended."""
        return {
            name: metric
            for name, metric in _find_metrics(pl_module).items()
            if metric.has_stage(*self._open_stages) and not metric.is_cumulative
        }


@cache
def _create_callback_class(package: str) -> type[LoopObserver]:
    bases = LoopObserver, import_module(package).Callback
    return type("TallymarkCallback", bases, {"package": package})


def create_callback(package: str) -> LoopObserver:
    return _create_callback_class(package)()


def _get_evaluation_stage(trainer: Any) -> str:
    return "test" if trainer.testing else "validation"


def _find_metrics(pl_module: Any) -> dict[str, LoopMetric]:
    return {name: m for name, m in pl_module.named_modules() if isinstance(m, LoopMetric)}


def _find_result_metrics(result: Any) -> list[LoopMetric]:
    """Our metrics within one logged value."""
    modules = () if result.is_tensor else result.value.modules()
    owners = (getattr(module, "whole", module) for module in modules)
    return [owner for owner in owners if isinstance(owner, LoopMetric)]


def _iterate_logged_metrics(results: Any) -> Iterator[tuple[LoopMetric, Any]]:
    """Our metrics that were logged as objects since their last reset, with the log's metadata."""
    for result in results.values():
        if not result.has_reset:
            for metric in _find_result_metrics(result):
                yield metric, result.meta


def _warn_of_dropped_epochs(pl_module: Any) -> None:
    """A whole epoch without a reset suggests that the metric is cumulative."""
    for name, metric in _find_metrics(pl_module).items():
        if vars(metric).pop("has_dropped_epoch", False):
            warnings.warn(
                f"{name!r} was reset on resuming, since Lightning skipped the end hooks of the "
                "checkpoint's epoch. If it must accumulate across epochs, it lacks that epoch's "
                "rows: resume from a checkpoint of ModelCheckpoint(every_n_epochs=1).",
                stacklevel=2,
            )


def is_reset_pending(metric: LoopMetric) -> bool:
    """Whether the epoch of `metric` is over. Lightning saves checkpoints before it resets."""
    return any(
        logged is metric
        for observer in _observers
        for results in observer.finished_results.values()
        for logged, _ in _iterate_logged_metrics(results)
    )


def _check_unshared(training_results: Any, evaluation_results: Any) -> None:
    """Reject an object that several loaders log, since each resets the rows of the others."""
    first_logs: dict[int, tuple[Any, Any]] = {}
    for stage, results in enumerate((training_results, evaluation_results)):
        for metric, meta in _iterate_logged_metrics(results):
            source = stage, meta.dataloader_idx
            first_source, first_meta = first_logs.setdefault(id(metric), (source, meta))
            if source != first_source and (meta.on_epoch or first_meta.on_epoch):
                raise InputError(
                    f"One {metric.metric.name} object is logged as {first_meta.name!r} in "
                    f"{first_meta.fx} and as {meta.name!r} in {meta.fx}, so it holds the rows of "
                    f"both dataloaders. {_SHARED_ADVICE}"
                )


def check_sources(metric: LoopMetric) -> None:
    """Reject a logged object that another stage or dataloader has updated without logging it."""
    if len(metric.sources) < 2:
        return
    stages = sorted({source.stage for source in metric.sources})
    for observer in _observers:
        for logged, meta in observer.iterate_logs():
            # A key without a dataloader suffix may pool the dataloaders of one stage.
            has_suffix = meta.add_dataloader_idx and meta.dataloader_idx is not None
            if logged is metric and meta.on_epoch and (has_suffix or len(stages) > 1):
                raise InputError(
                    f"The {metric.metric.name} object that is logged as {meta.name!r} in {meta.fx} "
                    f"holds the rows of {len(metric.sources)} dataloaders ({', '.join(stages)}). "
                    f"{_SHARED_ADVICE}"
                )
