"""A threshold is compared in the precision of the scores, as NumPy and PyTorch compare it."""

import math
from functools import lru_cache

import numpy as np

from tallymark.inputs.block import Block

NARROW_FLOATS = ("float32", "float16", "bfloat16")


def get_thresholds(block: Block) -> tuple[float, ...]:
    """The reading's one threshold, or that of each column."""
    assert block.reading.threshold is not None
    return _round_thresholds(block.reading.threshold, block.pred.dtype)


@lru_cache(maxsize=256)
def _round_thresholds(threshold: float | tuple[float, ...], dtype: object) -> tuple[float, ...]:
    given = threshold if isinstance(threshold, tuple) else (threshold,)
    name = str(dtype).rpartition(".")[2]
    if name not in NARROW_FLOATS:
        return given
    pairs = zip(given, round_to_dtype(np.array(given), name).tolist(), strict=True)
    return tuple(near if math.isfinite(near) else exact for exact, near in pairs)


@np.errstate(all="ignore")
def round_to_dtype(values: np.ndarray, name: str) -> np.ndarray:
    """The nearest numbers of the type called `name`, as float64."""
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  It teaches NumPy the name.

    return np.asarray(values).astype(name).astype(float)
