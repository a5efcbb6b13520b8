"""What a `Trainer` knows of its evaluation and does not pass to `compute_metrics`.

This is the only module that uses undocumented names of Transformers and Accelerate:
`DEFAULT_CALLBACKS`, `PartialState._shared_state`, and the attributes of a prepared dataloader.
"""

import copy
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from accelerate.data_loader import DataLoaderDispatcher, IterableDatasetShard
from accelerate.state import GradientState, PartialState
from torch.utils.data import IterableDataset, SequentialSampler
from transformers import TrainerCallback
from transformers.trainer import DEFAULT_CALLBACKS
from transformers.trainer_pt_utils import LengthGroupedSampler

from tallymark.errors import InputError
from tallymark.transformers.generation import SpecialTokens, get_special_tokens

_GROUPS_ADVICE = "Pass groups= a function that computes them from the EvalPrediction."

_current_evaluation: ContextVar[Evaluation | None] = ContextVar("evaluation", default=None)


class Evaluation:
    """One pass of a `Trainer` over an evaluation dataloader."""

    def __init__(self, loader: Any, args: Any, special_tokens: SpecialTokens | None) -> None:
        self.loader, self.world_size = loader, args.world_size
        self.drops_last_batch: bool = args.dataloader_drop_last
        self.dataset = getattr(loader, "dataset", None)
        self.special_tokens = special_tokens
        """None unless the predictions come from `generate`."""
        self.open_pass_count = _count_open_passes(loader)

    def count_repeated_rows(self, row_count: int) -> int:
        """How many of all `row_count` rows, at the end, only fill the ranks' last batches.

        `Trainer` drops them itself, and `Seq2SeqTrainer` does not.
        """
        if self.world_size == 1:
            return 0
        if isinstance(self.dataset, IterableDatasetShard) and not self.dataset.drop_last:
            raise InputError(
                "With dispatch_batches=False, Accelerate repeats an unknown number of rows of an "
                "IterableDataset. Pass accelerator_config={'dispatch_batches': True}."
            )
        remainder: int = getattr(self.loader, "remainder", -1)
        if remainder <= 0:
            return 0
        is_dispatched = issubclass(type(self.loader), DataLoaderDispatcher)
        multiple: int = self.world_size if is_dispatched else self.loader.total_batch_size
        return -remainder % multiple if row_count % multiple == 0 else 0

    def get_row_indices(self) -> np.ndarray | None:
        """The dataset index of each row as it arrives, or None if they arrive in order."""
        loader = self.loader
        is_iterable = isinstance(self.dataset, IterableDataset)
        if getattr(loader, "num_workers", 0) > 1 and (is_iterable or not loader.in_order):
            raise InputError(
                "groups= is in dataset order, but the dataloader's workers interleave the rows. "
                "Pass dataloader_num_workers=1."
            )
        sampler = getattr(loader, "batch_sampler", None)
        sampler = getattr(sampler, "batch_sampler", sampler)  # Unwrap a BatchSamplerShard.
        sampler = getattr(sampler, "sampler", sampler)
        if is_iterable or type(sampler) is SequentialSampler:
            return None
        if type(sampler) is LengthGroupedSampler and sampler.generator is not None:
            # Replay it from its seed. A persistent dataloader has been through earlier passes.
            replica = copy.copy(sampler)
            replica.generator = torch.Generator().manual_seed(sampler.generator.initial_seed())
            for _ in range(loader.iteration + self.open_pass_count):
                indices = np.fromiter(replica, np.intp)
                if replica.generator.get_state().equal(sampler.generator.get_state()):
                    return indices
        raise InputError(
            f"groups= is in dataset order, but the order of the {type(sampler).__name__} that "
            f"Trainer uses cannot be reproduced. {_GROUPS_ADVICE}"
        )


def _count_open_passes(loader: Any) -> int:
    """Accelerate lists a dataloader once for the running pass, and once for each aborted one."""
    return sum(listed is loader for listed in GradientState().dataloader_references)


class EvaluationCallback(TrainerCallback):
    """Tells `ComputeMetrics` about the running evaluation.

    A `Trainer` that is created after `tallymark.transformers` is imported has it by default.
    """

    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        loader, current = kwargs["eval_dataloader"], _current_evaluation.get()
        if (
            current is None
            or current.loader is not loader
            or current.open_pass_count != _count_open_passes(loader)
        ):
            special_tokens = None
            if getattr(args, "predict_with_generate", False):
                special_tokens = get_special_tokens(kwargs["model"], kwargs["processing_class"])
            _current_evaluation.set(Evaluation(loader, args, special_tokens))

    def on_evaluate(self, *args: Any, **kwargs: Any) -> None:
        end_evaluation()

    on_predict = on_evaluate


def register_callback() -> None:
    """`Trainer` has no entry point for callbacks, and gives `compute_metrics` no way to add one."""
    DEFAULT_CALLBACKS.append(EvaluationCallback)  # type: ignore[arg-type]


def get_evaluation(is_streaming: bool) -> Evaluation | None:
    """The evaluation whose predictions are being scored, if a `Trainer` is running one."""
    evaluation = _current_evaluation.get()
    # Without batch_eval_metrics the call follows the pass, so an open pass is an aborted one.
    if evaluation is not None and not is_streaming and _count_open_passes(evaluation.loader):
        return None
    return evaluation


def may_have_trainer() -> bool:
    """Whether this process has set up Accelerate, as every `Trainer` does."""
    return bool(PartialState._shared_state)


def end_evaluation() -> None:
    _current_evaluation.set(None)
