"""Aligns the tokens of `Seq2SeqTrainer(predict_with_generate=True)` with their labels."""

from typing import Any, NamedTuple

import numpy as np

from tallymark.errors import InputError

IGNORE_INDEX = -100
"""What `Trainer` and its collators pad with."""

_LOGITS_ADVICE = "Pass predict_with_generate=False to score the logits."


class SpecialTokens(NamedTuple):
    is_encoder_decoder: bool
    start_ids: list[int]
    end_ids: list[int]
    pad_id: int
    """What `Seq2SeqTrainer` appends to the labels and the predictions, up to `max_length`."""


def _list_ids(source: Any, *names: str) -> list[int]:
    """The token ids in the first of these attributes that is set."""
    values = (getattr(source, name, None) for name in names)
    return next((np.ravel(value).tolist() for value in values if value is not None), [])


def get_special_tokens(model: Any, processing_class: Any) -> SpecialTokens:
    config, generation = getattr(model, "config", None), getattr(model, "generation_config", None)
    if hasattr(processing_class, "pad_token_id"):
        pad_ids = _list_ids(processing_class, "pad_token_id", "eos_token_id")
    else:
        pad_ids = _list_ids(config, "pad_token_id")
    return SpecialTokens(
        is_encoder_decoder=getattr(config, "is_encoder_decoder", False),
        start_ids=_list_ids(generation, "decoder_start_token_id", "bos_token_id"),
        end_ids=_list_ids(generation, "eos_token_id"),
        pad_id=pad_ids[0] if pad_ids else IGNORE_INDEX,
    )


def align_generated_tokens(
    labels: np.ndarray, generated: np.ndarray, tokens: SpecialTokens
) -> tuple[np.ndarray, np.ndarray]:
    """The labels with `IGNORE_INDEX` for padding, and the generated token for each label."""
    if not tokens.is_encoder_decoder:
        raise InputError(
            "A decoder-only model generates its prompt first, so its tokens do not align with the "
            f"labels. {_LOGITS_ADVICE}"
        )
    if not np.isin(generated[:, 0], tokens.start_ids).all():
        raise InputError(
            "The generated tokens do not begin with generation_config.decoder_start_token_id="
            f"{tokens.start_ids}, so they cannot be aligned with the labels. {_LOGITS_ADVICE}"
        )
    is_filler = (labels == tokens.pad_id) | (labels == IGNORE_INDEX)
    is_padding = np.logical_and.accumulate(is_filler[:, ::-1], axis=1)[:, ::-1]
    if tokens.pad_id in tokens.end_ids:  # The first one is then the label that ends the sequence.
        is_padding = is_padding.cumsum(axis=1) > 1
    predictions = np.full(labels.shape, tokens.pad_id, generated.dtype)
    new_tokens = generated[:, 1 : labels.shape[1] + 1]
    np.copyto(predictions[:, : new_tokens.shape[1]], new_tokens, where=new_tokens != IGNORE_INDEX)
    return np.where(is_padding, IGNORE_INDEX, labels), predictions


def has_start_token(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Whether all rows begin with one token that none of their labels begins with."""
    first_labels, first_tokens = labels[:, 0], predictions[:, 0]
    return bool(
        len(labels) > 1
        and (first_tokens == first_tokens[0]).all()
        and not np.isin(first_labels, [first_tokens[0], IGNORE_INDEX]).any()
    )
