"""States as plain numeric arrays, in a format that every later release must open."""

import json
import sys
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, SupportsIndex

import numpy as np

from tallymark.array_utils import Array, is_torch
from tallymark.errors import InputError
from tallymark.inputs.keys import as_keys
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import RowChunk, State

FORMAT = 1

# From each stored key to the field that it holds. A renamed field keeps its key.
_STATE_FIELDS = {
    "sums": "sums",
    "faults": "faults",
    "anchors": "anchors",
    "groups": "groups",
    "labels": "labels",
}
_CHUNK_FIELDS = {"truth": "truth", "pred": "pred", "weight": "weight", "groups": "groups"}


class StateDict(dict[str, Any]):
    """A dict that `torch.save` writes as tensors, since `torch.load` refuses NumPy's arrays."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or protocol != torch.serialization.DEFAULT_PROTOCOL:
            return dict, (dict(self),)
        items = ((k, torch.tensor(v) if type(v) is np.ndarray else v) for k, v in self.items())
        return OrderedDict, (), None, None, items


def dump(identity: Any, states: list[State | None]) -> dict[str, Any]:
    """`format`, a `header` of UTF-8 JSON, the states' arrays, and a `checksum` of them all."""
    arrays: dict[str, Array] = {}
    headers = [state and _serialize_state(state, arrays, f"{k}.") for k, state in enumerate(states)]
    # As a list, an array with no values would lose its shape.
    empty = {name: [a.shape, a.dtype.str] for name, a in arrays.items() if not a.size}
    fields = {"metric": identity, "states": headers} | ({"empty": empty} if empty else {})
    header = json.dumps(fields, default=_reject_group)
    arrays["header"] = np.frombuffer(header.encode(), np.uint8).copy()
    return StateDict(format=FORMAT, **arrays, checksum=np.array(_compute_checksum(arrays)))


def _serialize_state(state: State, arrays: dict[str, Array], prefix: str) -> dict[str, Any]:
    """Its part of the header. Its arrays are added to `arrays`."""
    header = {"rows": state.rows, "weighted": state.weighted}
    header.update(negative=state.negative, chunks=len(state.chunks))
    header |= {"nested": True} if state.is_nested else {}
    fields = {key: getattr(state, field) for key, field in _STATE_FIELDS.items()}
    for position, chunk in enumerate(state.chunks):
        fields |= {
            f"{key}{position}": getattr(chunk, field) for key, field in _CHUNK_FIELDS.items()
        }
    for name, array in fields.items():
        if array is not None and array.dtype == object:
            header[name] = array.tolist()
        elif array is not None:
            arrays[prefix + name] = np.array(array, order="C")
    if state.units is not None:
        header["units"] = _serialize_state(state.units, arrays, f"{prefix}units.")
    return header


def _reject_group(group: Any) -> None:
    raise InputError(
        f"A state cannot be stored with the group {group!r}: pass groups as text or numbers."
    )


def load(
    identity: Any, statistics: tuple[Statistic, ...], stored: Mapping[str, Any]
) -> list[State | None]:
    if not isinstance(stored, Mapping) or not {"format", "header", "checksum"} <= set(stored):
        raise InputError("This is not a Tallymark state: it must come from state_dict().")
    try:
        arrays = {name: np.array(_to_numpy(value), order="C") for name, value in stored.items()}
        version, checksum = int(arrays.pop("format")), int(arrays.pop("checksum"))
        is_whole = checksum == _compute_checksum(arrays)
    except TypeError, ValueError:
        version, is_whole = FORMAT, False
    if version != FORMAT:
        raise InputError(
            f"This state has format {version}, and this Tallymark reads format {FORMAT}: "
            "upgrade Tallymark."
        )
    if not is_whole:
        raise InputError("This state is damaged: its arrays do not match its checksum.")
    header = json.loads(arrays["header"].astype(np.uint8).tobytes())
    if header["metric"] != json.loads(json.dumps(identity)):
        raise InputError(
            f"This state belongs to {json.dumps(header['metric'])}, not to {json.dumps(identity)}."
        )
    empty = header.get("empty", {})
    arrays |= {name: np.empty(*described) for name, described in empty.items()}
    # A state that does not describe them, and came as lists, counted nothing and cannot be shaped.
    lost = {name.partition(".")[0] for name, value in stored.items()
            if isinstance(value, list) and not arrays[name].size and name not in empty}  # fmt: skip
    states = [
        _deserialize_state(fields, arrays, f"{number}.")
        if fields and str(number) not in lost
        else None
        for number, fields in enumerate(header["states"])
    ]
    if len(states) == len(statistics):
        return states
    # Release 0.1 kept one matrix for a confusion matrix and a weighted kappa together.
    shared = [replace(s, reading=s.reading._replace(is_ordinal=False)) for s in statistics]
    return list(map(dict(zip(dict.fromkeys(shared), states, strict=True)).get, shared))


def _to_numpy(value: Any) -> Array:
    return value.numpy(force=True) if is_torch(value) else np.asarray(value)


def _deserialize_state(header: dict[str, Any], arrays: dict[str, Array], prefix: str) -> State:
    def read_fields(field_names: Mapping[str, str], suffix: object = "") -> dict[str, Array]:
        return {field: arrays.get(f"{prefix}{key}{suffix}") for key, field in field_names.items()}

    fields = read_fields(_STATE_FIELDS)
    for key in _STATE_FIELDS.keys() & header:  # Labels or groups that fit no numeric array.
        values = (tuple(value) if isinstance(value, list) else value for value in header[key])
        fields[_STATE_FIELDS[key]] = as_keys(values)
    chunks = tuple(
        RowChunk(**read_fields(_CHUNK_FIELDS, index)) for index in range(header["chunks"])
    )
    return State(
        rows=header["rows"],
        weighted=header["weighted"],
        negative=header["negative"],
        chunks=chunks,
        is_nested=header.get("nested", False),
        units=_deserialize_state(header["units"], arrays, f"{prefix}units.")
        if "units" in header
        else None,
        **fields,
    )


def _compute_checksum(arrays: dict[str, Array]) -> int:
    """Of the values rather than the bytes, so that a trip through lists or tensors does no harm."""
    checksum = 0
    for name in sorted(arrays):
        values = arrays[name].reshape(-1)
        checksum = zlib.crc32(
            f"{name}{arrays[name].shape if values.size else ()}".encode(), checksum
        )
        for start in range(0, values.size, 1 << 16):
            checksum = zlib.crc32(values[start : start + (1 << 16)].astype("<f8"), checksum)
    return checksum
