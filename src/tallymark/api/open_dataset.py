"""The arguments of `evaluate` that hold data, as paired rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tallymark.errors import InputError
from tallymark.inputs.containers import check_pandas_order
from tallymark.io import column_names, id_columns
from tallymark.io.dataset import Dataset
from tallymark.io.formats import trec
from tallymark.io.partition import ReadOptions
from tallymark.io.readers.trec_lines import TrecPartition
from tallymark.io.table import Table, is_path, open_table
from tallymark.messages import mark_option
from tallymark.metrics.options import require


def open_rows(
    sources: Sequence[Any], truth: Any, beside: Mapping[str, Any], options: ReadOptions,
    id: Sequence[str | int], by_position: bool, scheduler: Any, progress: bool,
    titles: Sequence[str] = (),
) -> Dataset:  # fmt: skip
    """A table for each source, then the truth's, then one of the columns `beside` the first.

    `titles` name the sources that are in memory.
    """
    require(
        not (id and by_position),
        f"Pass {mark_option('id')} or {mark_option('by_position', True)}, not both.",
    )
    if is_collection := hasattr(sources[0], "__dask_graph__"):
        from tallymark.io.dask import open_dask_collection

        require(
            len(sources) == 1, f"To compare on Dask, pass two columns as {mark_option('models')}."
        )
        require(not is_path(truth), "Join the truth to the Dask collection first.")
        tables = [open_dask_collection(sources[0], truth)]
    else:
        truth, *sources = (
            x.compute() if hasattr(x, "__dask_graph__") else x for x in (truth, *sources)
        )
        paired = (
            {}
            if id or by_position
            else dict(
                zip(("truth", *(titles[1:] or ["against"])), (truth, *sources[1:]), strict=False)
            )
        )
        every = {"source": sources[0], **paired, **beside}
        check_pandas_order(list(every), list(every.values()))
        titles = titles or (["A", "B"] if len(sources) > 1 else ["the data"])
        tables = [open_table(s, options, title) for s, title in zip(sources, titles, strict=True)]
        if any(map(_is_trec, tables)):
            require(
                not (id or by_position or beside), "TREC files pair by query and document alone."
            )
            return _open_trec_dataset(tables, truth, options)
        if truth is not None:
            tables.append(open_table(truth, replace(options, only_in_doubt=True), "the truth"))
    found: list[list[str]] = []
    if len(tables) > 1:
        id = column_names.split(id, [table.find for table in tables])
        id = id or ["id"] * (not by_position and any(table.parts[0].is_keyed for table in tables))
        found = (
            id_columns.resolve_id_columns(tables, id)
            if id
            else id_columns.infer_id_columns(tables, options.wanted)
        )
    found = found or [[]] * len(tables)
    if beside:
        tables.append(open_table(beside, options, ", ".join(beside)))
    pairing: Any = "id" if id and found[1:] else "position alone" if by_position else "position"
    settings = tables, options.scratch, found, pairing, options.decimal, progress, len(sources)
    if not is_collection and scheduler is None:
        return Dataset(*settings)
    from tallymark.io.dask import DaskDataset

    return DaskDataset(*settings, scheduler=scheduler)


def _is_trec(table: Table) -> bool:
    return all(isinstance(part, TrecPartition) for part in table.parts)


def _open_trec_dataset(runs: Sequence[Table], truth: Any, options: ReadOptions) -> Dataset:
    require(all(map(_is_trec, runs)), "Some of these files are TREC runs, and some are not.")
    judgments = is_path(truth) and open_table(truth, replace(options, are_judgments=True), "")
    if not (judgments and _is_trec(judgments)):
        raise InputError(
            f"{runs[0].name} is a TREC run: pass its file of judgments as "
            f"{mark_option('truth_file')}."
        )
    tables = trec.join_judgments(runs, judgments, options.scratch)
    no_ids = [()] * len(tables)
    return Dataset(
        tables, options.scratch, no_ids, "position alone", sources=len(runs), is_trec=True
    )
