"""States of one fixed shape, for frameworks that allocate a state once and trace its updates."""

from dataclasses import replace

import numpy as np

from tallymark.errors import InputError
from tallymark.inputs.batch import Arrays
from tallymark.inputs.keys import find_key_positions
from tallymark.inputs.spec import InputFormat, InputSpec, Layout, Shape, infer_layout
from tallymark.inputs.validation import InvalidReason
from tallymark.runtime.dispatch import Dispatcher, States, measure, measure_example
from tallymark.runtime.unit_means import InnerMeans
from tallymark.statistics.base import Statistic
from tallymark.statistics.keyed import Keyed
from tallymark.statistics.state import State, scatter_slices


def require_fixed(statistics: tuple[Statistic, ...], name: str) -> None:
    if not all(statistic.has_fixed_size for statistic in statistics):
        raise InputError(
            f"{name} retains its rows, so its state has no fixed size. "
            "For an AUC, BinnedRocAuc has one."
        )
    if any(s.reading.grouped and s.reading.n_groups is None for s in statistics):
        raise InputError(f"{name} needs n_groups= for its state to have a fixed size.")


def _set_fixed_shape(statistic: Statistic) -> Statistic:
    return replace(statistic, reading=statistic.reading._replace(has_fixed_shape=True))


class FixedShapeDispatcher:
    """Measures a device's arrays, into states with the shapes of `blank`."""

    def __init__(self, statistics: tuple[Statistic, ...]) -> None:
        self._statistics = tuple(map(_set_fixed_shape, statistics))
        self._router = Dispatcher(self._statistics)

    def measure(self, arrays: Arrays) -> States:
        if getattr(arrays.pred, "is_cuda", False):
            return self._router.measure(arrays)
        return measure(self._statistics, arrays)


def create_empty_state(statistic: Statistic, truth: Shape | None = None, pred: Shape = ()) -> State:
    """The state of no rows, as NumPy arrays in the shapes that a device gives such batches."""
    statistic = _set_fixed_shape(statistic)
    reading = statistic.reading
    layout = _get_minimal_layout(reading) if truth is None else infer_layout(truth, pred, reading)
    columns = () if layout.form is InputFormat.PAIRS else (layout.width,)
    is_matrix = layout.one_hot or layout.form is InputFormat.COLUMNS
    example = np.zeros((1, *columns) if is_matrix else 1), np.zeros((1, *columns))
    classes_last = replace(statistic, reading=reading._replace(class_axis=-1))
    if isinstance(statistic, InnerMeans):
        classes_last, example = statistic.of_values, (np.zeros(1), np.zeros(1))
    state = measure_example(classes_last, Arrays(*example, np.zeros(1), np.zeros(1, int)))
    has_negative = layout.form is InputFormat.PAIRS and reading.is_binary
    is_keyed = state.labels is not None
    template = State(
        None,
        negative=np.array([np.inf, -np.inf]) if has_negative else None,
        groups=np.arange(reading.n_groups or 0) if reading.grouped else None,
        labels=statistic.fixed_keys(layout) if isinstance(statistic, Keyed) and is_keyed else None,
    )
    return widen(statistic, state._replace(rows=0, weighted=False), template)


def _get_minimal_layout(reading: InputSpec) -> Layout:
    needed = reading.needs[0][0] if reading.needs else InputFormat.PAIRS
    form = InputFormat.SCORES if reading.one_hot else needed
    return Layout(
        form, (1,), reading.width or len(reading.labels or (0, 1)), one_hot=reading.one_hot
    )


def widen(statistic: Statistic, state: State, template: State) -> State:
    """A host state with the labels, groups and fields of a fixed one."""
    sums, negative = state.sums, template.negative
    if template.labels is not None:
        assert isinstance(statistic, Keyed)
        positions = find_key_positions(template.labels, state.labels)
        if positions.min(initial=0) < 0:
            unknown = state.labels[positions < 0].tolist()[0]
            raise InputError(
                f"A state of fixed size has no class {unknown!r}: pass labels=range(n)."
            )
        sums = statistic.placed(sums, positions, len(template.labels))
    if len(sums) == 1:
        sums = np.concatenate([sums, np.zeros_like(sums)])
    faults = state.faults
    if faults is None:
        faults = np.zeros(
            (len(InvalidReason), *(() if state.groups is None else state.groups.shape))
        )
    if negative is not None:
        negative = np.array(
            [np.inf, -np.inf] if state.negative is None else [state.negative] * 2, float
        )
    state = state._replace(sums=sums, faults=faults, negative=negative, labels=template.labels)
    if template.groups is None:
        return state
    if state.groups.dtype == object:
        raise InputError("In a state of fixed size, each group is an integer below n_groups.")
    groups, count = state.groups.astype(int), len(template.groups)
    return state.map_groups(lambda array: scatter_slices(array, groups, count, 1), template.groups)
