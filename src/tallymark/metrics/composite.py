"""Metrics made of other metrics."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tallymark.errors import InputError, suggest_spelling
from tallymark.inputs.keys import sort_keys
from tallymark.metrics.base import Metric, as_count
from tallymark.metrics.options import require
from tallymark.metrics.result_mixin import ResultMixin
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State


def _require_metric(metric: Any) -> None:
    hint = f" Write {metric.__name__}()." if isinstance(metric, type) else ""
    require(
        isinstance(metric, Metric), f"Expected a metric such as Accuracy(), not {metric!r}.{hint}"
    )


class Suite(Metric):
    """Several metrics in one. Each distinct statistic is accumulated once.

    The members say what to measure and are not updated themselves: `suite[name]` gives one with
    the suite's rows. A dict of metrics names them by its keys.

    >>> suite = tm.Suite([tm.Accuracy(), tm.RecallScore(average="macro")])
    >>> suite([0, 0, 0, 1], [0, 0, 0, 0])
    {'accuracy': 0.75, 'recall_score:average=macro': 0.5}
    """

    metrics: Mapping[str, Metric]

    def __init__(
        self, metrics: Iterable[Metric] | Mapping[str, Metric], name: str | None = None
    ) -> None:
        members: dict[str, Metric] = {}
        pairs = metrics.items() if isinstance(metrics, Mapping) else ((None, m) for m in metrics)
        for key, metric in pairs:
            _require_metric(metric)
            label = key or str(metric.name)
            require(label not in members, f"Two metrics are named {label!r}: pass name= to one.")
            members[label] = metric.fresh()
        require(bool(members), "A suite needs at least one metric.")
        self._configure((), {"metrics": members, "name": name})
        self._set_up()

    def make_statistics(self) -> tuple[Statistic, ...]:
        wanted = dict.fromkeys(s for m in self.metrics.values() for s in m.statistics)
        used = {s: s.fuller() if s.fuller() in wanted else s for s in wanted}
        distinct = tuple(dict.fromkeys(used.values()))
        self._positions = {
            name: [distinct.index(used[statistic]) for statistic in metric.statistics]
            for name, metric in self.metrics.items()
        }
        return distinct

    def default_name(self) -> str:
        return "suite"

    def identity(self) -> Any:
        return {"suite": [metric.identity() for metric in self.metrics.values()]}

    def members(
        self, states: list[State | None]
    ) -> Iterator[tuple[str, Metric, list[State | None]]]:
        """Each member with its name and its share of `states`."""
        for name, metric in self.metrics.items():
            yield name, metric, [states[position] for position in self._positions[name]]

    def list_formulas(self) -> list[tuple[int, ResultMixin]]:
        return [
            (self._positions[name][index], leaf)
            for name, metric in self.metrics.items()
            for index, leaf in metric.list_formulas()
        ]

    def finish(self, states: list[State | None], is_one_group: bool = False) -> dict[str, Any]:
        return {name: metric.finish(own) for name, metric, own in self.members(states)}

    def finish_traced(self, states: list[State]) -> dict[str, Any]:
        members = self.members(list(states))
        return {name: metric.finish_traced(own) for name, metric, own in members}  # type: ignore[arg-type]

    def finish_groups(self, states: list[State | None]) -> dict[Any, Any]:
        results = {name: metric.finish_groups(own) for name, metric, own in self.members(states)}
        groups = sort_keys({group for by_group in results.values() for group in by_group})
        return {
            group: {name: by_group.get(group, math.nan) for name, by_group in results.items()}
            for group in groups
        }

    def __getitem__(self, name: str) -> Metric:
        if name not in self.metrics:
            raise KeyError(
                "The suite has no metric named "
                f"{name!r}.{suggest_spelling(str(name), self.metrics)}"
            )
        member: Metric = self.metrics[name].fresh()
        piles = self._stream.piles()
        member._stream.absorb([piles[position] for position in self._positions[name]])
        return member

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def describe_options(self) -> str:
        return ", ".join(self.metrics)


class Grouped(Metric):
    """A metric or suite for each group, in one pass. Groups are found as they come.

    Groups that are tensors on a device cannot be looked at: they must be integers below `n_groups`.

    >>> by_region = tm.Grouped(tm.Accuracy())
    >>> by_region([1, 1, 0], [1, 0, 0], groups=["north", "north", "south"])
    {'north': 0.5, 'south': 1.0}
    """

    metric: Any
    n_groups: int | None = None

    def __init__(
        self, metric: Metric, name: str | None = None, *, n_groups: int | None = None
    ) -> None:
        _require_metric(metric)
        self._configure((), {"metric": metric.fresh(), "name": name, "n_groups": n_groups})
        self._set_up()

    def make_statistics(self) -> tuple[Statistic, ...]:
        if any(statistic.reading.grouped for statistic in self.metric.statistics):
            raise InputError("A metric can be grouped once. Combine the two columns into one.")
        require(self.n_groups is None or self.n_groups >= 1, "n_groups must be at least 1.")
        return tuple(
            replace(
                statistic, reading=statistic.reading._replace(grouped=True, n_groups=self.n_groups)
            )
            for statistic in self.metric.statistics
        )

    def default_name(self) -> str:
        return f"{self.metric.name} by group"

    def identity(self) -> Any:
        return {"grouped": self.metric.identity()}

    def list_formulas(self) -> list[tuple[int, ResultMixin]]:
        return self.metric.list_formulas()  # type: ignore[no-any-return]

    def finish(self, states: list[State | None], is_one_group: bool = False) -> dict[Any, Any]:
        by_group: dict[Any, Any] = self.metric.finish_groups(states)
        return by_group

    def finish_traced(self, states: list[State]) -> Any:
        """Arrays whose first axis is the groups."""
        return self.metric.finish_traced(states)

    @property
    def counts(self) -> dict[Any, Any]:
        """`count` for each group."""
        state = self._closed_state()
        if state is None or state.groups is None:
            return {}
        weights = map(as_count, self.statistics[0].weight(state).tolist())
        return dict(zip(state.groups.tolist(), weights, strict=True))

    def describe_options(self) -> str:
        return str(self.metric.name)


def unwrap_grouped(metric: Metric) -> Metric:
    return metric.metric if isinstance(metric, Grouped) else metric


def get_member_metrics(metric: Metric) -> dict[str, Metric]:
    """A metric by its name, or each member of a suite by its own."""
    return dict(metric.metrics) if isinstance(metric, Suite) else {str(metric.name): metric}


def require_scalars(metric: Metric, user: str) -> None:
    _require_metric(metric)
    for name, member in get_member_metrics(metric).items():
        require(
            member.is_scalar, f"{user} needs one number from each metric, and {name} gives more."
        )
