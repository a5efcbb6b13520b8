"""A run of rows as plain numeric arrays: what an engine reads."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tallymark.array_utils import (
    Array,
    cast,
    get_namespace,
    is_float,
    is_on_host,
    is_torch,
    promote_half_precision,
    to_device,
)
from tallymark.errors import InputError
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.decoding import (
    Decoded,
    as_named,
    as_numbers,
    decode,
    is_plain,
    is_text,
    merge_masks,
)
from tallymark.inputs.groups import add_missing_group
from tallymark.inputs.spec import FROM_SCORES, InputFormat, InputSpec, Label, Layout
from tallymark.messages import PREDICTION, TRUTH, mark_argument, mark_option

if TYPE_CHECKING:
    from tallymark.engines.base import Engine

NOT_A_CLASS = 2**31 - 1
_IGNORED = -2
_MANY_STRINGS = 128


@dataclass(slots=True)
class Block:
    truth: Array
    """Shape (rows,), or (rows, columns)."""
    pred: Array
    """The shape of `truth`. Score rows keep their own axes and strides, with the classes last."""
    weight: Array | None
    form: InputFormat
    reading: InputSpec
    engine: Engine
    rows: int
    """The rows that it began with."""
    origin: tuple[Batch, BlockSlice] | None = None
    ignore: Any = None
    """The value of `truth` to skip."""
    names: list[Any] | None = None
    """The labels, if `truth` and `pred` are codes for them."""
    missing: dict[str, Array] | None = None
    """For each argument that has nulls, where they are."""
    groups: Array | None = None
    group_names: Any = None
    keep: Array | None = None
    """What counts, once the block has been screened. Until then loops watch for faults."""
    unanswered: Array | None = None
    """The predictions that were missing, and now are a label other than the true one."""
    classes: int = 0
    """How many score columns there are, or were."""
    targets: Array | None = None
    """Soft truth, in the shape of the score rows. `truth` then has each row's likeliest class."""

    def having(self, **changes: Any) -> Block:
        block = Block(
            self.truth, self.pred, self.weight, self.form, self.reading, self.engine, self.rows,
            self.origin, self.ignore, self.names, self.missing, self.groups, self.group_names,
            self.keep, self.unanswered, self.classes, self.targets,
        )  # fmt: skip
        for field, value in changes.items():
            setattr(block, field, value)
        return block

    def paired(self, truth: Array, pred: Array) -> Block:
        """These rows, with one derived prediction for each."""
        block = self.having()
        block.truth, block.pred, block.form = truth, pred, InputFormat.PAIRS
        return block

    @property
    def group_shape(self) -> tuple[int, ...]:
        return () if self.groups is None else (len(self.group_names),)


def take_block(batch: Batch, cut: BlockSlice, engine: Engine) -> Block:
    """Slice, decode and flatten the rows that `cut` names."""
    reading, layout = batch.reading, batch.layout
    truth, pred, weight, groups = batch.arrays
    block = Block(None, None, None, layout.form, reading, engine, math.prod(cut.rows), (batch, cut))
    block.classes = layout.width
    truth = _decode_slice(truth, cut.slices, block, "y_true")
    pred = _decode_slice(pred, cut.slices, block, "y_pred")

    is_soft = reading.soft_pairs and layout.form is InputFormat.PAIRS
    if (
        reading.predictions == "values"
        or is_soft
        or layout.one_hot
        or layout.form is InputFormat.COLUMNS
    ):
        block.truth, block.pred = as_numbers(truth, "y_true"), as_numbers(pred, "y_pred")
    elif layout.form in FROM_SCORES:
        block.truth, block.pred = truth.values, as_numbers(pred, "y_pred")
        if reading.labels is not None or truth.names is not None:
            _find_columns(block, truth)
    elif reading.is_binary:
        is_text(truth.names, "y_true")
        block.truth, block.pred = truth.values, as_numbers(pred, "y_pred")
        if truth.names is not None:
            (block.truth,), block.names = _encode_jointly([truth])
    elif truth.names is None and pred.names is None:
        block.truth, block.pred = truth.values, pred.values
    else:
        _check_same_kind(truth, pred)
        (block.truth, block.pred), block.names = _encode_jointly([truth, pred])

    if reading.ignore_index is not None and block.ignore is None and not layout.one_hot:
        block.ignore = encode_label(reading.ignore_index, block, "ignore_index")
    if weight is not None:
        weight = _decode_slice(weight, cut.slices, block, "sample_weight")
        block.weight = as_numbers(weight, "sample_weight")
    if groups is not None:
        groups = add_missing_group(_decode_slice(groups, cut.slices, block, "groups"))
        block.groups, _, block.group_names = groups
    _flatten(block, layout, cut)
    if batch.device is not None:
        _move_to_device(block, batch.device)
    return block


def _decode_slice(array: Array, index: tuple[Any, ...], block: Block, name: str) -> Decoded:
    if type(array) is np.ndarray:
        piece = array[index] if index else array
        if is_plain(piece):
            return Decoded(piece)
        if piece.dtype.kind in "US" and piece.itemsize and piece.size >= _MANY_STRINGS:
            piece = _encode_fixed_width_text(piece, block.engine)
    elif isinstance(array, np.ndarray) or hasattr(array, "whole"):
        piece = array[index]
    else:
        piece = _validate_device_dtype(array[(*index, ...)] if index else array, name)
        # Score rows are too large to widen, and a threshold needs their own type.
        are_scores = name == "y_pred" and (
            block.form is InputFormat.SCORES or block.reading.threshold is not None
        )
        return Decoded(piece if are_scores else promote_half_precision(piece))
    decoded = decode(piece if isinstance(piece, DictionaryArray) else np.asanyarray(piece), name)
    if decoded.missing is not None and name != "groups":
        block.missing = {**(block.missing or {}), name: decoded.missing}
    return decoded


def _encode_fixed_width_text(text: Array, engine: Engine) -> DictionaryArray:
    """NumPy's strings of fixed width, told apart by their bytes."""
    flat = np.ascontiguousarray(text).ravel()
    word = math.gcd(text.itemsize, 8)
    codes, firsts = engine.distinct_rows(flat.view(f"u{word}").reshape(len(flat), -1))
    return DictionaryArray(codes.reshape(text.shape), flat[firsts].tolist())


def _validate_device_dtype(array: Array, name: str) -> Array:
    xp = get_namespace(array)
    if array.dtype == xp.bool:
        return cast(array, xp.int8)
    if not xp.isdtype(array.dtype, ("integral", "real floating")):
        raise InputError(
            f"{mark_argument(name)} has dtype {array.dtype}: it must hold real numbers."
        )
    if is_torch(array) and not array.dtype.is_signed and array.dtype.itemsize in (2, 4):
        return cast(array, xp.int64)  # PyTorch cannot compare these.
    is_tiny = is_float(array) and xp.finfo(array.dtype).bits < 16  # Few operations take those.
    return cast(array, xp.float32) if is_tiny else array


def _is_all_missing(decoded: Decoded) -> bool:
    if decoded.names is not None or not is_on_host(decoded.values):
        return False
    gaps = merge_masks(decoded.missing, decoded.values != decoded.values)
    return bool(np.all(gaps))


def _check_same_kind(truth: Decoded, pred: Decoded) -> None:
    truth_is_text, pred_is_text = is_text(truth.names, "y_true"), is_text(pred.names, "y_pred")
    if truth_is_text != pred_is_text and not (_is_all_missing(truth) or _is_all_missing(pred)):
        text, numbers = (TRUTH, PREDICTION) if truth_is_text else (PREDICTION, TRUTH)
        example, dtype = (
            ((truth.names or [])[0], pred.values.dtype)
            if truth_is_text
            else ((pred.names or [])[0], truth.values.dtype)
        )
        advice = "Convert one of them."
        if truth_is_text and pred.values.dtype.kind == "f":
            advice = (
                f"If those are scores, pass {mark_option('threshold')} and "
                f"{mark_option('pos_label')}. If they are labels, convert one of the two."
            )
        raise InputError(
            f"{text} holds text (str, such as {example!r}) and {numbers} holds numbers "
            f"({dtype}), which never match. {advice}"
        )


def _encode_jointly(columns: list[Decoded]) -> tuple[list[Array], list[Any]]:
    """Each column as codes into one list of distinct labels."""
    positions: dict[Any, int] = {}
    recoded: list[Array] = []
    for column in columns:
        if _is_all_missing(column):
            recoded.append(np.full(column.values.shape, np.nan))
            continue
        codes, names = as_named(column)
        table = [positions.setdefault(name, len(positions)) for name in names]
        if table == list(range(len(table))):
            recoded.append(codes.astype(np.int32, copy=False))
        else:
            recoded.append(np.array(table, np.int32).take(codes))
    return recoded, list(positions)


def encode_label(label: Label, block: Block, option: str) -> Any:
    """`label` as it would appear in `block.truth`, or None if it cannot."""
    truth = block.truth
    has_text = block.names is not None and isinstance(block.names[0], str)
    if isinstance(label, str) != has_text:
        if _is_all_missing(Decoded(truth, (block.missing or {}).get("y_true"), block.names)):
            return None
        kind = "text" if has_text else "numbers"
        raise InputError(f"{option} is {label!r}, but {TRUTH} holds {kind}.")
    if block.names is not None:
        return truth.dtype.type(block.names.index(label)) if label in block.names else None
    if is_on_host(truth):
        return cast_exactly(label, truth.dtype)
    if is_float(truth):
        return float(label)
    limits = get_namespace(truth).iinfo(truth.dtype)
    return int(label) if label == int(label) and limits.min <= label <= limits.max else None


@lru_cache(maxsize=256)
def cast_exactly(label: Label, dtype: Any) -> Any:
    """`label` as a NumPy scalar, or None if `dtype` cannot hold it."""
    try:
        with np.errstate(all="ignore"):
            code = dtype.type(label)
    except OverflowError, ValueError:
        return None
    return code if code.item() == label else None


def _find_columns(block: Block, truth: Decoded) -> None:
    """Replace each label by the position of its score column."""
    reading = block.reading
    labels, ignored = reading.labels, reading.ignore_index
    has_text = is_text(truth.names, "y_true")
    if labels is None and has_text:
        raise InputError(
            f"{TRUTH} holds text ({(truth.names or [])[0]!r}): pass {mark_option('labels')} to "
            "name the score columns, in order."
        )
    if not (has_text or reading.renames_columns):
        block.truth = as_numbers(truth, "y_true")
        return
    assert labels is not None
    if isinstance(labels[0], str) != has_text and not _is_all_missing(truth):
        kind = "text" if has_text else "numbers"
        raise InputError(f"labels holds {labels[0]!r}, but {TRUTH} holds {kind}.")
    columns = {label: position for position, label in enumerate(labels)}
    if ignored is not None:
        columns[ignored], block.ignore = _IGNORED, np.int32(_IGNORED)
    if truth.names is not None:
        table = [columns.get(name, NOT_A_CLASS) for name in truth.names]
        block.truth = np.array(table, np.int32).take(truth.values)
        return
    values = truth.values
    if is_float(values):
        gaps = merge_masks((block.missing or {}).get("y_true"), values != values)
        if not is_on_host(values) or np.any(gaps):
            block.missing = {**(block.missing or {}), "y_true": gaps}
    codes = {
        code: position
        for label, position in columns.items()
        if not isinstance(label, str) and (code := encode_label(label, block, "labels")) is not None
    }
    block.truth = _lookup_positions(values, codes)


def _lookup_positions(values: Array, positions: dict[Any, int]) -> Array:
    xp = get_namespace(values)
    keys = sorted(positions) or [0]
    known = np.array(keys, values.dtype if xp is np else None)
    found = np.array([positions.get(key, NOT_A_CLASS) for key in keys], np.int32)
    if xp is not np:
        known, found = cast(to_device(known, values), values.dtype), to_device(found, values)
    flat = xp.reshape(values, (-1,))
    flat = flat.contiguous() if is_torch(flat) else flat  # Otherwise searchsorted warns.
    nearest = xp.clip(xp.searchsorted(known, flat), 0, len(keys) - 1)
    return xp.where(xp.take(known, nearest) == flat, xp.take(found, nearest), NOT_A_CLASS)


def _flatten(block: Block, layout: Layout, cut: BlockSlice) -> None:
    shape = (-1, layout.width) if layout.form is InputFormat.COLUMNS else (-1,)
    if not layout.one_hot:
        block.truth = _reshape_dense(block.truth, shape)
    if layout.form is not InputFormat.SCORES:
        block.pred = _reshape_dense(block.pred, shape)
    if block.weight is not None:
        weight = block.weight
        if is_on_host(weight) and weight.dtype not in (np.float32, np.float64):
            weight = weight.astype(np.float64)
        block.weight = _reshape_dense(weight, shape)
    if block.groups is not None:
        block.groups = _reshape_dense(block.groups, (-1,))
    for name, mask in (block.missing or {}).items():
        assert block.missing is not None
        is_row = layout.form is InputFormat.SCORES and mask.ndim > len(cut.rows)
        mask = mask.any(axis=-1) if is_row else mask
        block.missing[name] = _reshape_dense(mask, shape)


def _reshape_dense(array: Array, shape: tuple[int, ...]) -> Array:
    if type(array) is not np.ndarray:
        return get_namespace(array).reshape(array, shape)
    if array.ndim == len(shape) == 2 and array.strides[0] == array.itemsize:
        return array  # Columns in Fortran order, which the loops can often take as they lie.
    array = np.ascontiguousarray(array)
    return array if array.ndim == len(shape) == 1 else array.reshape(shape)


def _move_to_device(block: Block, like: Array) -> None:
    def moved(array: Array) -> Array:
        if array is None or not is_on_host(array):
            return array
        if is_float(array):
            return to_device(array.astype(np.float64), like)
        return to_device(array.astype(np.int64), like)

    block.truth, block.pred, block.weight = map(moved, (block.truth, block.pred, block.weight))
    if block.missing:
        block.missing = {
            name: to_device(mask, like) if is_on_host(mask) else mask
            for name, mask in block.missing.items()
        }
    if isinstance(block.ignore, np.generic):
        block.ignore = block.ignore.item()
