"""The metrics that the user asked for, before the table has shown how its labels are written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tallymark.inputs.spec import InputSpec, Label
from tallymark.messages import mark_option
from tallymark.metrics import resolve
from tallymark.metrics.base import Metric
from tallymark.metrics.composite import Suite
from tallymark.metrics.options import require
from tallymark.metrics.per_unit import PerUnit
from tallymark.metrics.resolve import as_metric


class MetricRequest(NamedTuple):
    name: str
    metric: Metric
    """With every option but those that name labels."""
    labels: Mapping[str, Any]
    """Those options, as they were given."""
    is_per_unit: bool = False
    """Whether `metric` came inside `PerUnit`."""
    stated_options: tuple[str, ...] = ()
    """The names of those that the user wrote, even with their default values."""

    @property
    def reading(self) -> InputSpec:
        return self.metric.statistics[0].reading

    @property
    def needs_scores(self) -> bool:
        reading = self.reading
        return reading.is_binary or reading.one_hot or reading.needs_score_rows

    def built(self, labels: Mapping[str, Any]) -> Metric:
        return self.metric.with_options(**labels, name=self.name)

    def typed_labels(self, label: Callable[[Label], Label]) -> dict[str, Any]:
        return {
            key: list(map(label, given)) if isinstance(given, list | tuple) else label(given)
            for key, given in self.labels.items()
        }


def parse_metric_requests(
    metrics: Sequence[str | Metric], defaults: Mapping[str, str]
) -> list[MetricRequest]:
    """`defaults` are options for each metric that has them, and does not state its own."""
    found: dict[str, MetricRequest] = {}
    for item in metrics:
        for name, metric, options in _parse_metric(item):
            is_again = isinstance(item, str) and metrics.count(item) > 1
            require(
                is_again or name not in found, f"Two metrics are named {name!r}: pass name= to one."
            )
            require(
                not metric.statistics[0].reading.grouped, f"For groups, pass {mark_option('by')}."
            )
            if is_per_unit := isinstance(metric, PerUnit):
                metric, options = metric.metric, metric.metric.settings()
            if unstated := defaults.keys() & metric.declared.keys() - options.keys():
                metric = metric.with_options(**{key: defaults[key] for key in unstated})
            labels = {key: options[key] for key in resolve.LABEL_OPTIONS if key in options}
            found[name] = MetricRequest(name, metric, labels, is_per_unit, tuple(options))
    return list(found.values())


def _parse_metric(
    item: str | Metric, name: str = ""
) -> Iterator[tuple[str, Metric, dict[str, Any]]]:
    if isinstance(item, str):
        kind, options = resolve.parse(item)
        others = {key: value for key, value in options.items() if key not in resolve.LABEL_OPTIONS}
        yield item, resolve.build(kind, others), options
    elif isinstance(item, Suite):
        for key, member in item.metrics.items():
            yield from _parse_metric(member, key)
    else:
        metric = as_metric(item)
        yield name or str(metric.name), metric, metric.settings()
