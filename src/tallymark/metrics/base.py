"""`Metric`: the streaming protocol, over any statistic."""

import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tallymark.array_utils import is_on_host
from tallymark.errors import InputError
from tallymark.inputs.batch import gather
from tallymark.inputs.containers import as_array, check_pandas_order
from tallymark.metrics.result_mixin import ResultMixin
from tallymark.metrics.usage_errors import (
    TORCHMETRICS_OPTIONS,
    create_renamed_method_guard,
    reject_use_as_callback,
    reject_use_as_function,
)
from tallymark.runtime import serialization
from tallymark.runtime.dispatch import States
from tallymark.runtime.merge_stack import MergeStack, merge_on_host, normalize_state
from tallymark.runtime.streaming_state import StreamingState, to_merge_stacks
from tallymark.runtime.torch_compile import Handle, exclude_from_graphs, is_compiling
from tallymark.runtime.unit_means import measure_units
from tallymark.statistics.base import Statistic
from tallymark.statistics.retained_rows import RetainedRows
from tallymark.statistics.state import State
from tallymark.statistics.sums import Sums

_PRESENTATION = ("name", "dtype")
_ONE_ARRAY = {"y_true": "values", "y_pred": "values", "sample_weight": "sample_weight"}


class Metric(ResultMixin):
    """A metric that takes its rows batch by batch.

    A subclass declares its options as annotated attributes and defines two methods:
    `statistic()`, what to accumulate, and `formula(view)`, the value from it.
    """

    arguments: ClassVar[tuple[str, ...]] = ("y_true", "y_pred")
    """What the function form calls the truth and the predictions."""
    takes_units: ClassVar[bool] = False

    foreign_options: ClassVar[Mapping[str, str]] = TORCHMETRICS_OPTIONS
    update = create_renamed_method_guard(
        "update", "update_state(y_true, y_pred), with the truth first"
    )
    compute = create_renamed_method_guard("compute", "result()")
    reset = create_renamed_method_guard("reset", "reset_state()")
    __name__ = property(reject_use_as_function)

    if not TYPE_CHECKING:

        def __init__(self, *arguments, **options):
            self._configure(arguments, options)
            self._set_up()

    def _set_up(self) -> None:
        self._set_up_results(self.make_statistics())
        self._set_option("name", self.name or self.default_name())
        self._stream, self._handle = StreamingState(self.statistics), Handle(self)
        self.is_unary = self.statistics[0].reading.is_unary
        if any(statistic.reading.is_unary != self.is_unary for statistic in self.statistics):
            raise InputError(
                "A mean takes one array and other metrics two, so they share no suite."
            )
        self.rows_from_all_ranks: int | None = None

    def statistic(self) -> Statistic:
        raise NotImplementedError

    def make_statistics(self) -> tuple[Statistic, ...]:
        return (self.statistic(),)

    @classmethod
    def function_name(cls) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    def settings(self) -> dict[str, Any]:
        """The options that bear on the value and differ from their defaults."""
        return {k: v for k, v in self.changed_options().items() if k not in _PRESENTATION}

    def default_name(self) -> str:
        options = ",".join(f"{key}={_brief(value)}" for key, value in self.settings().items())
        return self.function_name() + (f":{options}" if options else "")

    def identity(self) -> Any:
        """Plain data that is equal for metrics whose states can be exchanged."""
        return {self.function_name(): {key: repr(value) for key, value in self.settings().items()}}

    def update_state(
        self, y_true: Any, y_pred: Any = None, sample_weight: Any = None, *, groups: Any = None,
        units: Any = None,
    ) -> None:  # fmt: skip
        """Add a batch. If that fails, the metric is as it was.

        `groups` is for `Grouped`, and `units` for `PerUnit` and the metrics of queries.
        """
        if is_compiling():
            from tallymark.runtime.torch_operator import call

            call(self._handle, "update_from_graph", (y_true, y_pred, sample_weight, groups, units))
        elif units is not None:
            self.add_states(self.measure(y_true, y_pred, sample_weight, groups, units))
        elif groups is None and y_pred is not None and not self.is_unary:
            self._stream.add((y_true, y_pred, sample_weight, None))
        else:
            self._read(self._stream.add, y_true, y_pred, sample_weight, groups)

    def update_from_graph(
        self, y_true: Any, y_pred: Any, weight: Any, groups: Any, units: Any
    ) -> None:
        self.update_state(y_true, y_pred, weight, groups=groups, units=units)

    def in_order(self, first: Any, second: Any, weight: Any) -> tuple[Any, Any, Any]:
        """The truth, predictions and weights that a call's arguments stand for."""
        if not self.is_unary:
            if second is None:
                raise TypeError(f"{self.name} needs {' and '.join(self.arguments)}.")
            return first, second, weight
        if second is not None and weight is not None:
            raise TypeError(f"{self.name} takes values and one sample_weight.")
        return first, first, weight if second is None else second

    def _read(
        self, reader: Callable[[Any], Any], first: Any, second: Any, weight: Any, groups: Any
    ) -> Any:
        if groups is not None:
            self._require_grouped()
        try:
            return reader((*self.in_order(first, second, weight), groups))
        except InputError as error:
            error.role_names = _ONE_ARRAY if self.is_unary else error.role_names
            raise

    def _require_grouped(self) -> None:
        if not any(statistic.reading.grouped for statistic in self.statistics):
            raise InputError(f"{self.name} takes no groups: wrap it in Grouped.")

    @exclude_from_graphs
    def measure(
        self, y_true: Any, y_pred: Any = None, sample_weight: Any = None, groups: Any = None,
        units: Any = None,
    ) -> States:  # fmt: skip
        """The states of one batch alone. The metric is not changed."""
        states: States = self._read(self._measurer(units), y_true, y_pred, sample_weight, groups)
        return states

    def _measurer(self, units: Any) -> Callable[[Any], States]:
        if units is None:
            return self._stream.measure
        if not any(statistic.takes_units for statistic in self.statistics):
            raise InputError(f"{self.name} takes no units: wrap it in PerUnit.")

        def measure(given: Any) -> States:
            check_pandas_order(("y_true", "units"), (given[0], units))
            return measure_units(self.statistics, gather(*given), as_array(units))

        return measure

    @exclude_from_graphs
    def add_states(self, states: States) -> None:
        """Add what `measure` gave: all of it, or on an error none."""
        self._stream.absorb(to_merge_stacks(states))

    @exclude_from_graphs
    def states(self) -> States:
        """The state of each statistic, on the host."""
        return merge_on_host(self.statistics, self._stream.piles(prefers_host=True))

    @exclude_from_graphs
    def result(self) -> Any:
        """The value over every row since the last reset: NaN if there are none."""
        return self.finish_piles(self._stream.piles(prefers_host=True))

    def finish_piles(self, piles: tuple[MergeStack, ...]) -> Any:
        """The result. Rows that a device retains stay there if every formula can sort them."""
        for index, pile in enumerate(piles):
            if len(pile) == 1 and pile[0].chunks and not is_on_host(pile[0].sums):
                statistic = self.statistics[index]
                leaves = [leaf for position, leaf in self.list_formulas() if position == index]
                if isinstance(statistic, RetainedRows) and all(x.sorts_on_device for x in leaves):
                    state = statistic.reduce_on_device(pile[0], {id(x): x.formula for x in leaves})
                    piles = (*piles[:index], (state,), *piles[index + 1 :])
        return self.finish(merge_on_host(self.statistics, piles))

    def __call__(
        self, y_true: Any, y_pred: Any = None, sample_weight: Any = None, *, groups: Any = None,
        units: Any = None,
    ) -> Any:  # fmt: skip
        """Add a batch and return the running value."""
        if not is_compiling():
            reject_use_as_callback(is_stateful=True)
        self.update_state(y_true, y_pred, sample_weight, groups=groups, units=units)
        return self.result()

    @exclude_from_graphs
    def score(
        self, y_true: Any, y_pred: Any = None, sample_weight: Any = None, *, units: Any = None
    ) -> Any:
        """The value on these rows alone. The metric is not changed."""
        measure = self._stream.measure_for_result if units is None else self._measurer(units)
        states = self._read(measure, y_true, y_pred, sample_weight, None)
        if states[0] is None:
            raise InputError(
                f"There are no rows to score: {' and '.join(self.arguments)} are empty."
            )
        if type(states[0].sums) is not np.ndarray:
            return self.finish_piles(tuple(to_merge_stacks(states)))
        return self.finish(states)

    @property
    @exclude_from_graphs
    def rows_seen(self) -> int:
        """How many rows have come, whether they counted or not."""
        return sum(state.rows for state in self._stream.piles()[0])

    @property
    @exclude_from_graphs
    def count(self) -> Any:
        """How many elements have counted, or their total weight."""
        state = self._closed_state()
        return 0 if state is None else as_count(np.sum(self.statistics[0].weight(state)))

    @property
    @exclude_from_graphs
    def total(self) -> Any:
        """The sum of the row terms, for a metric that is their mean: `total / count`."""
        statistic, state = self.statistics[0], self._closed_state()
        if not isinstance(statistic, Sums) or len(self.statistics) > 1:
            raise AttributeError(f"{self.name} is not a mean over rows, so it has no total.")
        total = 0.0 if state is None else float(np.sum(statistic.view(state)[0]))
        return as_count(total) if statistic.term.counts else total

    def _closed_state(self) -> State | None:
        state = self.states()[0]
        return state and self.statistics[0].closed(state)

    def reset_state(self) -> None:
        """Forget every row."""
        self.restore([None] * len(self.statistics))

    @exclude_from_graphs
    def restore(self, states: States) -> None:
        self._stream.restore(states)
        self.rows_from_all_ranks = None

    @exclude_from_graphs
    def merge_state(self, other: Metric | Iterable[Metric]) -> None:
        """Add the rows of another metric, or of several. They are left as they were."""
        others = (
            list(other)
            if isinstance(other, Iterable) and not isinstance(other, Metric)
            else [other]
        )
        for each in others:
            if not isinstance(each, Metric) or each.identity() != self.identity():
                raise InputError(
                    f"Cannot merge {each!r} into {self!r}: they measure different things."
                )
        by_statistic = zip(*(each._stream.piles() for each in others), strict=True)
        if others:
            self._stream.absorb([sum(piles, ()) for piles in by_statistic])

    def __add__(self, other: Metric) -> Self:
        if not isinstance(other, Metric):
            return NotImplemented
        both = self.__copy__()
        both.merge_state(other)
        return both

    def __radd__(self, other: Any) -> Self:
        """Let `sum(metrics)` start from 0."""
        return self.__copy__() if type(other) is int and other == 0 else NotImplemented

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _stream=self._stream.copy(), _handle=Handle(twin))
        return twin

    def fresh(self) -> Self:
        """A metric with the same options and no rows."""
        twin = self.__copy__()
        twin.reset_state()
        return twin

    def with_options(self, **changes: Any) -> Self:
        """A metric with no rows and these options changed."""
        twin = object.__new__(type(self))
        twin._configure((), self.changed_options() | changes)
        twin._set_up()
        return twin

    @exclude_from_graphs
    def state_dict(self) -> dict[str, Any]:
        """NumPy arrays and a format version, fit for `numpy.savez` and `torch.save`."""
        pairs = zip(self.statistics, self.states(), strict=True)
        return serialization.dump(
            self.identity(), [state and s.stored(state) for s, state in pairs]
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the state by one from `state_dict()` of a metric with the same options."""
        pairs = zip(
            self.statistics,
            serialization.load(self.identity(), self.statistics, state),
            strict=True,
        )
        self.restore([loaded and normalize_state(statistic, loaded) for statistic, loaded in pairs])

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.changed_options(), "state": dict(self.state_dict())}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._configure((), stored["options"])
        self._set_up()
        self.load_state_dict(stored["state"])

    def describe_options(self) -> str:
        options = self.changed_options()
        if options["name"] == self.default_name():
            del options["name"]
        return ", ".join(f"{key}={value!r}" for key, value in options.items())

    def __repr__(self) -> str:
        text = self.describe_options()
        rows = self.rows_seen
        return f"<{type(self).__name__}({text}): {rows:,} row{'' if rows == 1 else 's'}>"


def as_count(weight: Any) -> int | float:
    return int(weight) if float(weight).is_integer() else float(weight)


def _brief(value: Any) -> str:
    if not isinstance(value, tuple):
        return str(value)
    if len(value) > 8:
        return f"[{value[0]}..{value[-1]}#{zlib.crc32(repr(value).encode()):08x}]"
    return f"[{','.join(map(str, value))}]"
