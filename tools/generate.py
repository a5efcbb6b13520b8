"""Write the files that are made from the metrics' definitions. The tests check they are current."""

import inspect
import re
import sys
import textwrap
from pathlib import Path

import tallymark as tm
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.options import REQUIRED
from tallymark.metrics.registry import build_function_signature
from tallymark.public_paths import DEFINING_MODULES

ROOT = Path(__file__).resolve().parent.parent
STUB = ROOT / "src/tallymark/metrics/catalog.pyi"
FAMILIES = [
    *("accuracy", "precision_recall", "agreement", "confusion", "auc", "curves", "thresholds"),
    *("probabilities", "calibration", "hinge"),
    *("mean_errors", "deviances", "explained_variance", "order_statistics", "d2", "vectors"),
    *("probabilistic", "ranked_lists", "label_ranking", "pass_at_k"),
]


def _annotation(annotation):
    text = annotation.__name__ if isinstance(annotation, type) else repr(annotation)
    return re.sub(r"\b(typing|collections\.abc)\.", "", text).replace("NoneType", "None")


def _parameter(parameter):
    text = f"{parameter.name}: {_annotation(parameter.annotation)}"
    if parameter.default is REQUIRED:
        return text
    return (
        f"{text} = {'...' if parameter.default != parameter.default else repr(parameter.default)}"
    )


def _function(name, metric):
    parameters = list(map(_parameter, build_function_signature(metric).parameters.values()))
    parameters.insert(len(metric.arguments), "*")
    listed = "".join(f"    {parameter},\n" for parameter in parameters)
    is_scalar = metric.higher_is_better is not None
    is_float = is_scalar and not metric.declared.keys() & {"average", "multioutput"}
    text = textwrap.indent(f'"""{inspect.getdoc(metric)}\n"""', "    ")
    return f"def {name}(\n{listed}) -> {'float' if is_float else 'Any'}:\n{text}\n"


def stub():
    imports = sorted(f"from {DEFINING_MODULES[m]} import {m.__name__}" for m in METRICS.values())
    names = sorted([*METRICS, *(metric.__name__ for metric in METRICS.values())])
    return "\n".join(
        [
            "# Made by tools/generate.py, so that editors see each function's own options.",
            "from collections.abc import Sequence",
            "from typing import Any, Literal",
            "",
            *imports,
            "from tallymark.metrics.base import Metric",
            "",
            "METRICS: dict[str, type[Metric]]",
            "",
            "__all__ = [",
            *(f'    "{name}",' for name in names),
            "]",
            "",
            *(_function(name, metric) for name, metric in sorted(METRICS.items())),
        ]
    )


def _signature(name, value):
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return "\n".join(
        textwrap.wrap(f"{name}{bare}", 96, subsequent_indent="    ", break_on_hyphens=False)
    )


def _entry(name, value, facts=""):
    words, _, example = inspect.getdoc(value).partition("\n\n>>>")
    example = example and f"\n```python\n>>>{example}\n\n```\n"
    return f"### `{name}`\n\n```text\n{_signature(name, value)}\n```\n\n{words}\n{facts}{example}"


def _facts(metric):
    facts = [f"The streaming class is `{metric.__name__}`."]
    if metric.higher_is_better is not None:
        facts.append(f"{'Higher' if metric.higher_is_better else 'Lower'} is better.")
    return f"\n{' '.join(facts)}\n"


def reference():
    parts = [
        "# Reference\n\nMade from the code by `make generate`. Examples assume `import tallymark "
        "as tm`.",
        "A class takes its function's options, and `name`. The [rules](rules.md) explain the "
        "options",
        "that many metrics share, and [streaming](streaming.md) the methods of every class.\n",
    ]
    families = {}
    for name, metric in METRICS.items():
        families.setdefault(sys.modules[DEFINING_MODULES[metric]], []).append((name, metric))
    for module in sorted(
        families, key=lambda module: FAMILIES.index(module.__name__.rpartition(".")[2])
    ):
        parts.append(f"## {module.__doc__.rstrip('.')}\n")
        parts += [
            _entry(name, getattr(tm, name), _facts(metric)) for name, metric in families[module]
        ]
    parts.append("## Combining, evaluating and comparing\n")
    others = "auc metric_at_thresholds mean Mean Suite Grouped PerUnit MeanOf MeanOfRows "
    others += "FromArrays evaluate interval compare leaderboard find_slices "
    others += "set_num_threads get_num_threads"
    parts += [_entry(name, getattr(tm, name)) for name in others.split()]
    parts.append("## Plots\n")
    parts += [_entry(f"plots.{name}", getattr(tm.plots, name)) for name in tm.plots.__all__]
    return "\n".join(parts)


def generated():
    return {STUB: stub(), ROOT / "docs/reference.md": reference()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
