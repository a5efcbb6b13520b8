"""The array that a metric gives for its classes."""

from collections import deque
from itertools import repeat
from typing import Any

import numpy as np


class PerClass(np.ndarray):
    """A NumPy array that knows the class of each entry along its first axis.

    What is sliced or computed from it has no classes.

    >>> recalls = tm.recall_score(["dog", "cat", "cat"], ["dog", "cat", "dog"], average=None)
    >>> recalls.classes, recalls.to_dict()
    (['cat', 'dog'], {'cat': 0.5, 'dog': 1.0})
    """

    classes: list[Any] | None = None

    def to_dict(self) -> dict[Any, Any]:
        if self.classes is None:
            raise ValueError("This array was made from a result, and has lost its classes.")
        return dict(zip(self.classes, self.tolist(), strict=True))

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()]

    def __reduce__(self) -> Any:
        return create_per_class, (self.view(np.ndarray), self.classes)

    def __deepcopy__(self, memo: Any) -> Any:
        return create_per_class(self.copy(), self.classes)


def create_per_class(values: np.ndarray, classes: list[Any] | None) -> PerClass:
    result = values.view(PerClass)
    result.classes = classes
    return result


def get_result_classes(result: Any) -> list[Any] | None:
    """Those of a result, or of the arrays in one that is a tuple."""
    first = result[0] if isinstance(result, tuple) else result
    return first.classes if isinstance(first, PerClass) else None


def create_per_class_rows(matrix: np.ndarray, classes: list[Any]) -> list[PerClass]:
    """With no Python call for each row."""
    rows = list(matrix.view(PerClass))
    deque(map(setattr, rows, repeat("classes"), repeat(classes)), maxlen=0)
    return rows
