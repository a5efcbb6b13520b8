"""How a metric reads its input. Shapes and options decide; values never do."""

from enum import Enum
from functools import lru_cache
from typing import Literal, NamedTuple

from tallymark.errors import InputError
from tallymark.messages import PREDICTION, TRUTH, mark_option

type Label = bool | int | float | str
type NanPolicy = Literal["raise", "omit", "propagate", "miss"]
type Shape = tuple[int, ...]

POOLING_ADVICE = f", or {mark_option('multilabel', False)} to pool the elements"
ONLY_LABELS_MISS = (
    f"{mark_option('nan_policy', 'miss')} is for predicted labels, not for scores or values."
)


class InputSpec(NamedTuple):
    """The options of a metric that bear on reading."""

    predictions: Literal["values", "labels", "scores"]
    """Numbers to subtract; labels, which score rows can stand for; or scores alone."""
    matrix: Literal["elements", "columns", "columns if 2-D", "columns if 3-D", "one-hot if 2-D"] = (
        "elements"
    )
    """What equal shapes with more than one axis mean."""
    nan_policy: NanPolicy = "raise"
    ignore_index: Label | None = None
    labels: tuple[Label, ...] | None = None
    pos_label: Label | None = None
    threshold: float | tuple[float, ...] | None = None
    """One for all, or one for each column of a multilabel matrix."""
    one_hot: bool = False
    class_axis: int = -1
    needs: tuple[tuple[InputFormat, ...], str] | None = None
    """The only forms that will do, and what to say of any other."""
    grouped: bool = False
    n_groups: int | None = None
    is_ordinal: bool = False
    """Whether ordered categories stand for their ranks."""
    soft_rows: bool = False
    """Whether a row of truth may share its probability between classes."""
    soft_pairs: bool = False
    """Whether the truth beside a binary score is a probability too."""
    is_unary: bool = False
    """Whether there is one array of values, which serves as both truth and predictions."""
    wider: Literal["classes", "members"] | None = None
    """For values, what a further axis of the predictions holds. Each row is then scored whole."""
    width: int | None = None
    """How many members each row must have."""
    has_fixed_shape: bool = False
    """Whether a framework holds the state, which then has no spare classes."""
    allows_miss: bool = True
    """False if the state has no cell for a missing predicted label."""

    @property
    def is_binary(self) -> bool:
        """Whether one prediction for each label is the score of the positive class."""
        return (self.predictions == "scores" and not self.soft_pairs) or self.threshold is not None

    @property
    def needs_score_rows(self) -> bool:
        """Whether a row of class scores for each label is the only accepted format."""
        return self.needs is not None and self.needs[0] == (InputFormat.SCORES,)

    @property
    def takes_zero_and_one(self) -> bool:
        """Whether binary truth of 0 and 1 is valid, and already marks the positives."""
        return self.pos_label in (None, 1) and (self.labels is None or set(self.labels) == {0, 1})

    @property
    def renames_columns(self) -> bool:
        """Whether a label differs from the position of its score column."""
        return self.labels is not None and self.labels != tuple(range(len(self.labels)))


class InputFormat(Enum):
    PAIRS = "one prediction for each truth"
    COLUMNS = "rows of outputs or of 0/1 labels"
    SCORES = "a row of class scores for each label, or of a forecast's members for each value"
    WINNERS = "the column that won each row of scores, or NaN if the row had one"


FROM_SCORES = (InputFormat.SCORES, InputFormat.WINNERS)
"""The forms whose truth must name a score column."""


class Layout(NamedTuple):
    form: InputFormat
    rows: Shape
    """The leading axes."""
    width: int = 1
    """The columns or classes in a row."""
    class_axis: int = -1
    """That of score rows, or of columns that are not last."""
    one_hot: bool = False

    @property
    def elements(self) -> Shape:
        """The shape that has one weight for each truth."""
        return (*self.rows, self.width) if self.form is InputFormat.COLUMNS else self.rows

    @property
    def is_nested(self) -> bool:
        """Whether each entry of the first axis holds several rows."""
        return any(length > 1 for length in self.rows[1:])

    @property
    def predictions_per_row(self) -> int:
        return 1 if self.form is InputFormat.WINNERS else self.width


@lru_cache(maxsize=1024)
def infer_layout(truth: Shape, pred: Shape, reading: InputSpec) -> Layout:
    """Match the two shapes, or say which option would."""
    layout = _match(truth, pred, reading)
    shapes = f"{PREDICTION} has shape {pred} and {TRUTH} {truth}"
    if (
        reading.class_axis != -1
        and truth == pred
        and len(pred) > 1
        and not -len(pred) <= reading.class_axis < len(pred)
    ):
        raise InputError(f"{shapes}, which has no {mark_option('class_axis', reading.class_axis)}.")
    if layout is None:
        raise InputError(f"{shapes}: {_format_shape_advice(truth, pred, reading)}")
    is_flat = layout.form is InputFormat.PAIRS and len(pred) <= len(truth)
    lacks_members = is_flat and reading.wider == "members" and reading.width != 1
    if reading.needs and (lacks_members or layout.form not in reading.needs[0]):
        can_pool = (
            layout.form is InputFormat.COLUMNS
            and reading.is_binary
            and InputFormat.PAIRS in reading.needs[0]
        )
        raise InputError(f"{shapes}, but {reading.needs[1]}{POOLING_ADVICE * can_pool}.")
    if layout.form is InputFormat.SCORES and reading.threshold is not None:
        raise InputError(
            f"{shapes}, but {mark_option('threshold')} needs one score for each label. "
            "Pass the positive class's column, or leave threshold out to take the argmax."
        )
    if layout.form is InputFormat.SCORES and reading.nan_policy == "miss":
        raise InputError(f"{shapes}, but {ONLY_LABELS_MISS}")
    if layout.form is InputFormat.SCORES and reading.labels and len(reading.labels) != layout.width:
        raise InputError(
            f"labels names {len(reading.labels)} classes, but {PREDICTION} has {layout.width} "
            "score columns: name every column, in order."
        )
    if reading.width not in (None, layout.width):
        raise InputError(f"{shapes}, but each row needs {reading.width} predicted values.")
    if problem := _describe_ignored_option(layout, len(pred), reading):
        raise InputError(f"{shapes}, but {problem}")
    return layout._replace(rows=layout.rows or (1,))


def _describe_ignored_option(layout: Layout, axes: int, reading: InputSpec) -> str | None:
    threshold = reading.threshold
    if isinstance(threshold, tuple) and len(threshold) != layout.width:
        return (
            f"{mark_option('threshold')} has {len(threshold)} values: a list needs one for each "
            "column of a multilabel matrix."
        )
    if layout.form is InputFormat.COLUMNS and reading.pos_label not in (None, 1):
        named = mark_option("pos_label", reading.pos_label)
        return f"in a multilabel matrix 1 is positive, not {named}."
    is_pooled = layout.form is InputFormat.PAIRS and len(layout.rows) == axes > 2
    if is_pooled and reading.matrix == "columns if 2-D" and reading.class_axis % axes != axes - 1:
        return (
            f"equal shapes have classes along {mark_option('class_axis', reading.class_axis)} only "
            f"with {mark_option('multilabel', True)}. For maps of labels pass "
            f"{mark_option('multilabel', False)}."
        )
    return None


def _match(truth: Shape, pred: Shape, reading: InputSpec) -> Layout | None:
    has_axis = -len(pred) <= reading.class_axis < len(pred)
    axis = reading.class_axis % len(pred) if has_axis else 0
    rows = _remove_axis(pred, axis)
    may_be_wider = reading.predictions != "values" or reading.wider
    width = pred[axis] if has_axis and may_be_wider else 0

    if reading.one_hot or (reading.matrix == "one-hot if 2-D" and len(truth) == 2 and width > 1):
        if truth == pred and width > 1:
            return Layout(InputFormat.SCORES, rows, width, axis, one_hot=True)
        if reading.one_hot:
            return None
    if truth == pred:
        is_matrix = reading.matrix in ("columns", f"columns if {min(len(truth), 3)}-D")
        if is_matrix and has_axis and axis < len(truth) - 1 and reading.predictions != "values":
            return (
                Layout(InputFormat.COLUMNS, rows, width, axis)
                if width > 1
                else Layout(InputFormat.PAIRS, rows)
            )
        if is_matrix and len(truth) > 1 and truth[-1] > 1:
            return Layout(InputFormat.COLUMNS, truth[:-1], truth[-1])
        return Layout(InputFormat.PAIRS, truth[:-1] if len(truth) > 1 and truth[-1] == 1 else truth)
    if pred == (*truth, 1) or (width == 1 and rows == truth):
        return Layout(InputFormat.PAIRS, truth)
    if truth == (*pred, 1):
        return Layout(InputFormat.PAIRS, pred)
    if width > 1 and truth in (rows, (*rows, 1), (*pred[:axis], 1, *pred[axis + 1 :])):
        return Layout(InputFormat.SCORES, rows, width, axis)
    return None


def _remove_axis(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _format_shape_advice(truth: Shape, pred: Shape, reading: InputSpec) -> str:
    if reading.wider:
        return reading.needs[1] + "." if reading.needs else "they do not fit."
    if reading.predictions == "values":
        return "they must be equal, apart from a trailing axis of length 1."
    fitting = [axis for axis in range(len(pred)) if _remove_axis(pred, axis) == truth]
    if reading.one_hot:
        rule = "one_hot=True needs equal shapes with at least two classes along class_axis."
        return f"{rule} Leave it out if y_true holds labels." if fitting else rule
    if fitting:
        return (
            f"pass {mark_option('class_axis', fitting[0])} if axis {fitting[0]} holds the classes."
        )
    if len(truth) == len(pred) + 1 and truth[:-1] == pred:
        return (
            f"the truth comes first, so swap them if {TRUTH} holds the scores. If it is one-hot, "
            "pass its argmax."
        )
    return f"they must be equal, or {PREDICTION} must have one more axis, for the classes."


def get_broadcast_shape(given: Shape, target: Shape, name: str) -> Shape:
    """The shape from which weights or groups broadcast along the rows of `target`."""
    for shape in (given, given[:-1] if len(given) > 1 and given[-1] == 1 else given):
        if shape == target[: len(shape)]:
            return shape + (1,) * (len(target) - len(shape))
    if len(given) > len(target) and _remove_unit_axes(given) == _remove_unit_axes(target):
        return target
    each = f", or {target} for each element" if len(target) > 1 else ""
    raise InputError(f"{name} has shape {given}: it must be {target[:1]} for each row{each}.")


def _remove_unit_axes(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
