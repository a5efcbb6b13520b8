"""Results as the flat keys and plain numbers that loggers take."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tallymark.metrics.base import Metric
from tallymark.metrics.composite import Grouped, Suite, get_member_metrics, unwrap_grouped
from tallymark.metrics.options import require

type Names = Sequence[Any] | Mapping[Any, Any] | None

# These say how to read the input or the undefined, and seldom tell two logged metrics apart.
_UNLOGGED = frozenset({
    "labels", "ignore_index", "nan_policy", "zero_division", "one_hot", "class_axis", "from_logits",
    "multilabel", "exclude", "soft", "eps", "force_finite", "pos_label", "higher_is_better",
})  # fmt: skip


def as_word(name: str) -> str:
    """Hosts put names in scopes and in format strings, which allow little punctuation."""
    return re.sub(r"\W+", "_", name).strip("_")


def get_short_name(metric: Metric, name: str) -> str:
    """A name that the user chose is kept."""
    if name != metric.default_name() or "function" in metric.declared:
        return name
    words = [metric.function_name()]
    for option, value in metric.settings().items():
        if option in ("average", "multioutput"):
            words += [value] if isinstance(value, str) and value != "raw_values" else []
        elif option not in _UNLOGGED and not isinstance(value, tuple):
            words.append(f"{option}_{value}")
    return as_word("_".join(words))


def is_per_class(metric: Metric) -> bool:
    """Whether it gives a number for each class or output."""
    has_vector = {"average", "multioutput"} & metric.declared.keys()
    return bool(has_vector) and metric.higher_is_better is not None and not metric.is_scalar


class LogKeys:
    """`metric`, `metric/class`, `metric/group` or `metric/group/class`."""

    def __init__(
        self, metric: Metric, user: str, class_names: Names = None, group_names: Names = None
    ) -> None:
        inner = unwrap_grouped(metric)
        self.members, self._is_suite = get_member_metrics(inner), isinstance(inner, Suite)
        self.is_grouped = isinstance(metric, Grouped)
        for name, member in self.members.items():
            is_loggable = member.is_scalar or is_per_class(member)
            require(
                is_loggable,
                f"{user} needs one number from each metric, or one for each class, and {name} "
                "gives more.",
            )
        require(group_names is None or self.is_grouped, "group_names needs a Grouped metric.")
        require(
            class_names is None or any(map(is_per_class, self.members.values())),
            "class_names needs a metric with average=None.",
        )
        short = {name: get_short_name(member, name) for name, member in self.members.items()}
        taken = list(short.values())
        self.keys = {n: key if taken.count(key) == 1 else as_word(n) for n, key in short.items()}
        self._class_names = {
            name: _map_names_to_labels(class_names, member.settings().get("labels"), "class_names")
            for name, member in self.members.items() if is_per_class(member)
        }  # fmt: skip
        count = metric.n_groups if isinstance(metric, Grouped) else None
        self._group_names = _map_names_to_labels(group_names, range(count or 0), "group_names")

    def flat(self, result: Any) -> dict[str, Any]:
        """A metric's `result()`."""
        found: dict[str, Any] = {}
        for group, own in result.items() if self.is_grouped else [(None, result)]:
            for name, value in (
                own.items() if self._is_suite else zip(self.keys, [own], strict=True)
            ):
                if name not in self._class_names:
                    found[self.key(name, group)] = value
                elif np.ndim(value):  # With no rows there are no classes.
                    classes = getattr(value, "classes", None) or range(len(value))
                    found.update(
                        zip(
                            (self.key(name, group, c) for c in classes), value.tolist(), strict=True
                        )
                    )
        return found

    def key(self, name: str, group: Any = None, label: Any = None) -> str:
        parts = [self.keys[name]]
        if self.is_grouped:
            parts.append(self._group_names.get(group, group))
        if name in self._class_names:
            parts.append(self._class_names[name].get(label, label))
        return "/".join(map(str, parts))

    def known(self) -> Iterator[str] | None:
        """Every key, if the classes and groups are all named beforehand."""
        if not all(self._class_names.values()) or (self.is_grouped and not self._group_names):
            return None
        return (
            self.key(name, group, label)
            for group in self._group_names or [None]
            for name, member in self.members.items()
            for label in self._class_names.get(name, [None])
            if label is None
            or label not in np.ravel(np.array(member.settings().get("exclude"), object))
        )


def _map_names_to_labels(names: Names, labels: Sequence[Any] | None, option: str) -> dict[Any, Any]:
    """A list names the `labels` in order, or else the numbers from 0."""
    if names is None or isinstance(names, Mapping):
        found = dict(zip(labels or (), labels or (), strict=True)) | dict(names or {})
    else:
        require(
            not labels or len(labels) == len(names),
            f"{option} has {len(names)} names for {len(labels or ())}.",
        )
        found = dict(zip(labels or range(len(names)), names, strict=True))
    require(len(set(map(str, found.values()))) == len(found), f"{option} has a name twice.")
    return found
