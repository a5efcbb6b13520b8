"""The one table of results, of which every report is a view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tallymark.array_utils import Array
from tallymark.evaluation.slice_results import Slices
from tallymark.evaluation.spec import Grouping
from tallymark.inputs.spec import Label
from tallymark.uncertainty.results import Difference, Gap, Interval

if TYPE_CHECKING:
    from tallymark.uncertainty.ranking import Ranking

MISSING = "(missing)"
"""The missing group, where an empty cell stands for all the rows."""


class ResultRow(NamedTuple):
    model: str
    grouping: Grouping
    group: tuple[object, ...]
    rows: int
    metric: str
    value: Any
    """A number, or whatever else the metric gives."""
    interval: Interval | None = None
    difference: Difference | None = None
    """From the first model."""
    gap: Gap | None = None
    is_reference: bool = False
    """Whether its group is the one from which gaps are taken."""


class ResultKey(NamedTuple):
    model: str
    columns: tuple[str, ...]
    group: tuple[object, ...]
    metric: str

    def name_group(self) -> dict[str, object]:
        return dict(zip(self.columns, self.group, strict=True))


class ExtremeGap(NamedTuple):
    """Of a grouping's lowest group from its highest, or the reverse."""

    key: ResultKey
    is_lowest: bool
    gap: Gap


class ClassScore(NamedTuple):
    label: Label
    precision: float
    recall: float
    f1: float
    support: float


class Confusion(NamedTuple):
    truth: Label
    pred: Label | None
    rows: float


class UnitCount(NamedTuple):
    units: int
    left_out: float
    """Those with no defined value, or their total weight."""


class RequirementResult(NamedTuple):
    requirement: str
    is_met: bool
    value: float
    """The one that fails it by most, or meets it by least."""
    group: Mapping[str, object]
    """Whose that is. It is empty for all the rows."""
    reason: str | None = None
    """Why it fails whatever its value."""


class Plot(NamedTuple):
    name: str
    """That of its function in `tallymark.plots`."""
    points: tuple[Array, ...]
    rows: int
    """In the sample that it comes from."""
    is_of_top_class: bool


@dataclass(frozen=True)
class EvaluationResult:
    table: Sequence[ResultRow]
    """By model, grouping, group and metric."""
    models: Sequence[str]
    directions: Mapping[str, bool]
    """Whether higher is better, for each metric."""
    level: float
    omitted: int = 0
    """The rows that were left out for a missing value."""
    lacking: Mapping[str, int] = field(default_factory=dict)
    """For each model, how many of those it has no prediction for while another has."""
    labels: Mapping[str, list[Label]] = field(default_factory=dict)
    """For each metric with an entry for every class, their labels."""
    classes: Sequence[ClassScore] = ()
    """From the lowest F1."""
    confusions: Sequence[Confusion] = ()
    """From the commonest."""
    plots: Sequence[Plot] = ()
    read: Mapping[str, str] = field(default_factory=dict)
    """The source, the task, and the column taken for each role."""
    notes: Sequence[str] = ()
    paths: Sequence[str] = ()
    """The files that were read."""
    rankings: Mapping[str, Ranking] = field(default_factory=dict)
    """In a leaderboard, for each metric."""
    units: Mapping[str, UnitCount] = field(default_factory=dict)
    """For each metric that is a mean over units."""
    slices: Slices | None = None
    worst: Sequence[Mapping[str, object]] | None = None
    requirements: Sequence[RequirementResult] = ()
    title: str | None = None
    runs: Mapping[str, Sequence[str]] | None = None
    """In a leaderboard, the `models` that each entrant is the mean of."""
    omitted_groups: Sequence[Mapping[str, object]] = ()
    """Those that are not in `table`, since all their rows were left out."""
    mostly_undefined: frozenset[ResultKey] = frozenset()
    """The means over units in which over half of the units have no value."""
    zero_filled: frozenset[ResultKey] = frozenset()
    """Where there are requirements: the values that are 0/0, and so 0 by default."""
    extreme_gaps: Sequence[ExtremeGap] = ()
    """Where gaps were asked for and no reference was named."""
    value_means: frozenset[str] = frozenset()
    """The metrics that average given values, whose direction only the user knows."""

    def describe_metric(self, name: str) -> str:
        """Its name in a verdict."""
        if name not in self.value_means:
            return name
        return f"{name} ({'higher' if self.directions[name] else 'lower'} is better)"
