"""Checks that the rows of several tables belong together, and that one table is one model."""

from collections.abc import Collection, Sequence
from operator import add, or_

import numpy as np
import polars as pl

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.dataset import Dataset
from tallymark.io.parsing import normalize_keys
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option

# With fewer distinct values, two models' outputs can have equal counts by chance.
_MIN_KEY_COUNT = 10
_MAX_CANDIDATE_COUNT = 32


def _hash_cells(batch: TableBatch, *columns: Column) -> np.ndarray:
    texts = [normalize_keys(batch.values(column)).fill_null("") for column in columns]
    return pl.select(pl.concat_str(texts, separator="\0").hash()).to_series().to_numpy()


def _list_shared_columns(rows: Dataset, scored: Collection[Column]) -> list[list[Column]]:
    """The copies of each column that several tables have, and that no metric reads."""
    copies: dict[str, list[Column]] = {}
    for index, table in enumerate(rows.tables[: len(rows.ids)]):
        for name in table.columns:
            if (
                table.parts[0].has_header
                and not column_names.is_output_like(name)
                and (column := Column(index, name)) not in scored
            ):
                copies.setdefault(column_names.normalize_name(name), []).append(column)
    shared = (columns for columns in copies.values() if len({x.table for x in columns}) > 1)
    return [
        columns
        for columns in shared
        if not any(dtype.is_nested() for column in columns for dtype in rows.dtypes(column))
    ][:_MAX_CANDIDATE_COUNT]


def check_row_order(rows: Dataset, scored: Collection[Column]) -> None:
    """Refuse tables that pair by position when a shared key is in another order in each.

    Id-like columns are compared as the rows are paired. Of the rest, the first batch selects those
    that already disagree, and the one with the most distinct values.
    """
    if rows.pairing != "position" or all(rows.ids):
        return
    if not (shared := _list_shared_columns(rows, scored)):
        return

    def select_keys(batch: TableBatch) -> list[list[Column]]:
        differing, agreeing = [], []
        for columns in shared:
            first, *others = (_hash_cells(batch, column) for column in columns)
            if (count := len(np.unique(first))) >= min(_MIN_KEY_COUNT, len(first)):
                if all(np.array_equal(first, other) for other in others):
                    agreeing.append((count, columns))
                else:
                    differing.append(columns)
        return [*differing, *(columns for _, columns in sorted(agreeing)[-1:])]

    every = [column for columns in shared for column in columns]
    if not (keys := rows.fold(every, select_keys, add, until=lambda _: True)):
        return
    pairs = [(first, other) for first, *others in keys for other in others]

    def compare_keys(batch: TableBatch) -> np.ndarray:
        """For each pair: the count of rows that differ, and an order-independent checksum."""
        hashes = {column: _hash_cells(batch, column) for columns in keys for column in columns}
        differences = (hashes[first] - hashes[other] for first, other in pairs)
        return np.array([(np.count_nonzero(x), x.sum()) for x in differences], np.uint64)

    totals = rows.fold([column for pair in pairs for column in pair], compare_keys, add)
    for (first, other), (differing_count, checksum) in zip(pairs, totals.tolist(), strict=True):
        if differing_count and not checksum:
            raise InputError(
                f"Column {first.name!r} holds the same values in another order in "
                f"{rows.tables[first.table].name} and {rows.tables[other.table].name}. Pass "
                f"{mark_option('id', first.name)} to pair rows by it, with more columns if it "
                f"repeats, or {mark_option('by_position', True)} to pair them in order."
            )


def check_single_model(rows: Dataset, fold: Column, stated_ids: Sequence[Column]) -> None:
    """Refuse a cross-validation of one model whose rows are those of several."""
    table = rows.tables[0]
    # A column such as user_id may repeat within one model's rows.
    ids = stated_ids or [Column(0, name) for name in filter(None, [table.find("id")])]
    if ids:
        batches = rows.fold([fold, *ids], lambda batch: [_hash_cells(batch, fold, *ids)], add)
        if len(np.unique(hashes := np.concatenate(batches))) == len(hashes):
            return
    for_one = f"For one, pass {mark_option('id')} with the columns that tell its rows apart."
    if name := table.find("model"):
        model = Column(0, name)

        def list_pairs(batch: TableBatch) -> set[tuple[str, str]]:
            cells = {"fold": batch.cells(fold), "model": batch.cells(model)}
            return set(pl.DataFrame(cells).unique().iter_rows())

        pairs = rows.fold([fold, model], list_pairs, or_)
        if len(dict(pairs)) < len(pairs):
            raise InputError(
                f"Column {name!r} has several values in a fold. For several models, pass "
                f"{mark_option('model_column', name)}. {for_one}"
            )
    if ids:
        raise InputError(
            f"In {table.name}, some ids ({', '.join(column.name for column in ids)}) occur more "
            "than once in a fold. For several models, name a file for each, without a quoted glob, "
            f"or pass {mark_option('model_column')}. {for_one}"
        )
