"""TREC runs and judgments, read as trec_eval reads them, and laid side by side in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.partition import ROW
from tallymark.io.readers.dataframe import open_frame
from tallymark.io.readers.trec_lines import DOCUMENT, QUERY, RELEVANCE, SCORE
from tallymark.io.table import Table, create_table

_KEY = [QUERY, DOCUMENT]


def _read(table: Table, amount: str) -> pl.DataFrame:
    frames = list(table.read({name: name for name in (*_KEY, amount)}, ROW))
    if not frames:
        raise InputError(f"{table.name} has no rows.")
    frame = pl.concat(frames)
    for row in frame.filter(~pl.struct(_KEY).is_first_distinct()).head(1).rows():
        place = table.describe(row[-1])
        raise InputError(f"{place}: document {row[1]!r} comes twice for query {row[0]!r}.")
    return frame.drop(ROW)


def join_judgments(runs: Sequence[Table], judgments: Table, scratch: str) -> list[Table]:
    """For each run, a row for each document that it retrieved or that is relevant.

    A query's rows rise by document, and one that the run did not retrieve scores minus infinity.
    Such rows, not relevant, also pad each query to one length in all the runs, so that the runs
    pair by position without holding each other's documents.
    """
    truth = _read(judgments, RELEVANCE)
    queries = truth[QUERY].unique().sort()
    relevant, frames, notes = truth.filter(pl.col(RELEVANCE) > 0), [], []
    query_type = pl.Enum(queries)
    for run in runs:
        rows = _read(run, SCORE)
        retrieved = rows.filter(pl.col(QUERY).is_in(queries.implode()))
        if not retrieved.height:
            raise InputError(f"{judgments.name} judges none of the queries in {run.name}.")
        notes.append(_describe_unmatched_queries(run.name, set(rows[QUERY].unique()), set(queries)))
        joined = retrieved.join(relevant, _KEY, "full", coalesce=True).cast({QUERY: query_type})
        frames.append(joined.sort(_KEY).select(QUERY, RELEVANCE, SCORE))
    lengths = [np.bincount(frame[QUERY].to_physical(), minlength=len(queries)) for frame in frames]
    padded_lengths = np.max(lengths, axis=0).clip(1)
    query_column = queries.cast(pl.Categorical).gather(
        np.arange(len(queries)).repeat(padded_lengths)
    )
    tables = []
    for run, frame, run_lengths, run_notes in zip(runs, frames, lengths, notes, strict=True):
        paddings = padded_lengths - run_lengths
        indices = np.arange(frame.height) + paddings.cumsum().repeat(run_lengths)
        columns = {QUERY: query_column}
        for name, default in (RELEVANCE, 0.0), (SCORE, -np.inf):
            values = np.full(len(query_column), default)
            values[indices] = frame[name].fill_null(default).to_numpy()
            columns[name] = pl.Series(values)
        table = create_table(run.name, [open_frame(pl.DataFrame(columns), run.name, scratch)])
        tables.append(replace(table, paths=[*run.paths, *judgments.paths], notes=run_notes))
    return tables


def _describe_unmatched_queries(name: str, in_run: set[str], with_judgments: set[str]) -> list[str]:
    lacking, unjudged = sorted(with_judgments - in_run), sorted(in_run - with_judgments)
    return [
        f"{name} {what} ({len(queries):,}): {column_names.format_names(queries)}."
        for queries, what in (
            (lacking, "lacks judged queries, which score 0"),
            (unjudged, "has queries with no judgments, which are left out"),
        )
        if queries
    ]
