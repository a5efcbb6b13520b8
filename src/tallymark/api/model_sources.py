"""The models of a leaderboard, from the ways in which `evaluate` can be given them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tallymark.evaluation.planning.columns import Name
from tallymark.io import long_table
from tallymark.io.partition import ReadOptions
from tallymark.io.table import is_path, open_table
from tallymark.messages import mark_option
from tallymark.metrics.options import require
from tallymark.uncertainty.results import require_few_models


class ModelSources(NamedTuple):
    sources: Sequence[Any]
    runs: Mapping[str, Sequence[str]]
    """The names of each recipe's runs."""


def find(
    source: Any, columns: Sequence[Name] | None, by: Sequence[Name], options: ReadOptions,
    has_folds: bool,
) -> ModelSources:  # fmt: skip
    """`columns` hold a model each, or `by` are a long table's columns of the model and the run."""
    require(not (columns and by), f"With {mark_option('model_column')}, name one column of values.")
    if columns is not None:
        found = _from_columns(source, columns)
    else:
        found = _from_long_table(source, by, options) if by else _from_sources(source, has_folds)
    count = sum(map(len, found.runs.values()))
    require_few_models(count)
    require(
        count > 1 or (count == 1 and has_folds),
        f"A leaderboard needs two models or more: a file for each, {mark_option('models')} or "
        f"{mark_option('model_column')}.",
    )
    return found


def _from_columns(source: Any, columns: Sequence[Name]) -> ModelSources:
    """They get their own names once the table has been opened."""
    return ModelSources([source], {str(number): [""] for number in range(len(columns))})


def _from_long_table(source: Any, by: Sequence[Name], options: ReadOptions) -> ModelSources:
    source = source.compute() if hasattr(source, "__dask_graph__") else source
    table = open_table(source, options, "the data")
    tables = long_table.split(table, by, options.scratch, require_few_models)
    sources = [each for own in tables.values() for each in own.values()]
    return ModelSources(sources, {name: list(own) for name, own in tables.items()})


def _from_sources(source: Any, has_folds: bool) -> ModelSources:
    """From paths, or from a dict that gives each name a source or a list of its runs."""
    if is_path(source):
        paths = list(map(os.fspath, source if isinstance(source, list | tuple) else [source]))
        require(len(set(paths)) == len(paths), "A model's file is named twice.")
        stems = [Path(path).stem for path in paths]
        source = dict(zip(stems if len(set(stems)) == len(stems) else paths, paths, strict=True))
    runs: Mapping[str, Sequence[Any]] = {"model": [source]} if has_folds else {}
    if isinstance(source, Mapping):
        runs = {
            str(k): own if isinstance(own, list | tuple) else [own] for k, own in source.items()
        }
    require(
        bool(runs) and all(own and not isinstance(own[0], int | float) for own in runs.values()),
        f"A leaderboard takes a file for each model, a dict of sources, {mark_option('models')} "
        f"or {mark_option('model_column')}.",
    )
    sources = [each for own in runs.values() for each in own]
    return ModelSources(
        sources, {k: [str(n + 1) for n in range(len(own))] for k, own in runs.items()}
    )
