"""What to measure, and the rows to measure it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, NamedTuple

from tallymark.array_utils import Array
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.spec import InputSpec, Label
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.accuracy import Accuracy
from tallymark.metrics.families import Classification
from tallymark.runtime.unit_means import UnitMeans
from tallymark.statistics.base import Statistic
from tallymark.uncertainty.results import IntervalOptions, TimeAxis, require_few_models


class MetricSpec(NamedTuple):
    name: str
    metric: Metric
    feed: int = 0
    """Which of a model's pairs of truth and predictions it reads."""
    score_labels: tuple[Label, ...] | None = None
    """The class of each score column, where the table names them and the metric does not."""
    is_of_confidence: bool = False
    """Whether its truth is the hits, and its predictions the predicted labels' probabilities."""
    has_units: bool = False
    """Whether each row names its unit."""
    is_value_mean: bool = False
    """Whether it is the mean of values that the rows have already."""

    @property
    def reading(self) -> InputSpec:
        statistic = self.metric.statistics[0]
        if self.has_units and isinstance(statistic, UnitMeans):
            statistic = statistic.inner
        reading = statistic.reading
        return reading._replace(labels=self.score_labels) if self.score_labels else reading

    def statistic(self, is_grouped: bool) -> Statistic:
        statistic = self.metric.statistics[0]
        if self.has_units and isinstance(statistic, UnitMeans):
            statistic = replace(statistic, inner=replace(statistic.inner, reading=self.reading))
        return replace(statistic, reading=self.reading._replace(grouped=is_grouped))

    def accuracy(self) -> MetricSpec:
        """An accuracy that reads its input as this does. Within a true class it is the recall."""
        shared = Accuracy.declared.keys() & InputSpec._fields
        options = {name: getattr(self.reading, name) for name in shared}
        return MetricSpec("recall", Accuracy("recall", **options), self.feed)


class Grouping(NamedTuple):
    columns: tuple[str, ...] = ()
    """With none, all the rows are one group."""
    orders: tuple[Sequence[object], ...] = ()
    """For each column, the order of its categories if it has one of its own."""
    recall: MetricSpec | None = None
    """If the groups are the true classes, the one thing to measure in them."""
    cut: Literal["bands", "periods"] | None = None
    """If its one column was cut up, so that its groups have an order that means something."""


OVERALL = Grouping()


@dataclass(frozen=True)
class EvaluationSpec:
    models: tuple[str, ...]
    measures: tuple[MetricSpec, ...]
    groupings: tuple[Grouping, ...] = (OVERALL,)
    """The first is `OVERALL`."""
    uncertainty: IntervalOptions | None = None
    """With it, one model gets intervals, and each further one is compared with the first."""
    pairs_from: MetricSpec | None = None
    """Whose true and predicted labels to count, for the worst classes and the confusions."""
    has_plots: bool = False
    is_small: bool = False
    """Whether there are so few rows that nothing should be compiled for them."""
    recipes: Mapping[str, Sequence[int]] | None = None
    """For a leaderboard, the positions in `models` of each entrant's runs."""
    gaps: bool = False
    reference: str | None = None
    """The group from which gaps are taken, if not the largest."""
    identities: tuple[int, ...] | None = None
    """Of all the clusters, or else the rows, of a table that has few. They are in order."""
    time_axes: tuple[TimeAxis, ...] = ()

    @property
    def has_intervals(self) -> bool:
        return bool(self.uncertainty) and (len(self.models) == 1 or bool(self.recipes))

    @property
    def has_folds(self) -> bool:
        """A leaderboard's one further grouping is by fold."""
        return bool(self.recipes) and len(self.groupings) > 1

    @property
    def has_units(self) -> bool:
        return self.measures[0].has_units

    def measures_in(self, grouping: Grouping) -> tuple[MetricSpec, ...]:
        return (grouping.recall,) if grouping.recall else self.measures


def list_model_names(
    runs: Mapping[str, Sequence[str]],
) -> tuple[tuple[str, ...], dict[str, list[int]]]:
    """A leaderboard's models and recipes, from the names of each recipe's runs."""
    require_few_models(sum(map(len, runs.values())))
    numbers = count()
    models = (
        f"{name}, run {run}" if len(own) > 1 else name for name, own in runs.items() for run in own
    )
    return tuple(models), {name: [next(numbers) for _ in own] for name, own in runs.items()}


def create_class_grouping(
    measures: Sequence[MetricSpec], have_score_rows: Sequence[bool]
) -> list[Grouping]:
    """The grouping by true class, if any of these predicts classes."""
    for measure, has_rows in zip(measures, have_score_rows, strict=True):
        predicts_classes = has_rows or measure.reading.predictions == "labels"
        if isinstance(measure.metric, Classification) and predicts_classes:
            return [Grouping(("class",), recall=measure.accuracy())]
    return []


class Pair(NamedTuple):
    truth: Array
    pred: Array


class Predictions(NamedTuple):
    """Some rows, as arrays or columns that a metric can read."""

    pairs: Sequence[Sequence[Pair]]
    """For each model, one for each feed."""
    places: Array | range
    """A number for each row that no other row has."""
    weight: Array | None = None
    groups: Sequence[DictionaryArray] = ()
    """For each grouping by columns, in order. A group's name is a tuple."""
    clusters: DictionaryArray | None = None
    repeats: Array | None = None
    """How many equal rows each stands for. Then there are no weights."""
    units: Array | None = None
    times: Sequence[Array] = ()
    """For each time axis, the codes of `TimeBins`."""
