"""Going over the rows on Dask: a task for each part, and a tree of merges."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from tallymark.errors import InputError, needs_extra
from tallymark.host_internals.polars import accept_all_arrow_types
from tallymark.inputs.containers import as_numpy, create_index_order_error
from tallymark.io.dataset import Dataset
from tallymark.io.partition import Frames, Partition
from tallymark.io.readers.dataframe import open_frame
from tallymark.io.table import Table, create_table
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option

with needs_extra("dask"):
    from dask.delayed import delayed

_delayed: Any = delayed


class DaskPartition(Partition):
    """A partition of a Dask collection. One that has been computed speaks for its columns."""

    size = 1 << 40

    def __init__(self, number: int, task: Any, example: Partition, is_array: bool) -> None:
        self.name, self.task, self._example = f"partition {number}", task, example
        self.columns, self.is_array = example.columns, is_array

    def dtype(self, column: str) -> pl.DataType:
        return self._example.dtype(column)

    def category_order(self, column: str) -> list[object]:
        return self._example.category_order(column)

    def read(self, columns: Sequence[str]) -> Frames:
        return open_frame(self.task.compute(), self.name, "").read(columns)


def open_dask_collection(source: Any, truth: Any) -> Table:
    """A Dask frame; a 2-D array, whose columns go by position; or predictions beside `truth`."""
    is_array = truth is not None or not hasattr(source, "columns")
    tasks = _create_array_tasks(source, truth) if is_array else source.to_delayed()
    computed = (open_frame(task.compute(), "the data", "") for task in tasks)
    example = next((part for part in computed if part.size), None)
    if example is None:
        raise InputError("The data has no rows.")
    return create_table(
        "the data", [DaskPartition(*each, example, is_array) for each in enumerate(tasks)]
    )


def _create_array_tasks(source: Any, truth: Any) -> list[Any]:
    given = [source] if truth is None else [source, truth]
    arrays = list(map(_as_array, given))
    if len(lengths := [f"{array.shape[0]:,}" for array in arrays]) > 1 and len(set(lengths)) > 1:
        raise InputError(f"The predictions have {lengths[0]} rows and the truth {lengths[1]}.")
    if len(given) > 1 and all(
        hasattr(each, "iloc") or hasattr(each, "divisions") for each in given
    ):
        _check_order(source.index, truth.index)
    blocks = [a.rechunk((arrays[0].chunks[0], *a.shape[1:])).to_delayed().ravel() for a in arrays]
    return [_delayed(_as_columns)(*group) for group in zip(*blocks, strict=True)]


def _as_array(given: Any) -> Any:
    import dask.array as da

    array = given.to_dask_array(lengths=True) if hasattr(given, "to_dask_array") else given
    array = da.asarray(array if hasattr(array, "dask") else as_numpy(array))  # type: ignore[no-untyped-call]
    return array if array.shape[0] == array.shape[0] else array.compute_chunk_sizes()


def _check_order(*indexes: Any) -> None:
    """Indexes hold the same labels if their hashes have the same sum."""
    from pandas.util import hash_pandas_object

    hashed = partial(hash_pandas_object, index=False)
    first, second = (
        _as_array(
            i.to_series().map_partitions(hashed, meta=(None, "u8"))
            if hasattr(i, "divisions")
            else hashed(i)
        )
        for i in indexes
    )
    if ((first != second).any() & (first.sum() == second.sum())).compute():
        raise create_index_order_error("truth", "source")


def _as_columns(pred: Any, truth: Any = None) -> dict[str, Any]:
    if truth is not None:
        return {"truth": truth, "prediction": pred}
    if pred.dtype.names:
        return {name: pred[name] for name in pred.dtype.names}
    return {str(k): column for k, column in enumerate(pred.reshape(len(pred), -1).T, 1)}


def _fold_piece[Found](
    fold: Callable[[Dataset], Found], table: Table, number: int, data: Any
) -> Found:
    with accept_all_arrow_types():
        part = data if isinstance(data, Partition) else open_frame(data, f"partition {number}", "")
        return fold(Dataset([table.only(number, part)], ""))


def _merge_any[Found](
    merge: Callable[[Found, Found], Found], first: Found | None, second: Found | None
) -> Found | None:
    if first is None or second is None:
        return second if first is None else first
    return merge(first, second)


@dataclass
class DaskDataset(Dataset):
    scheduler: Any = None
    """An address or a client. Without one, Dask's current scheduler runs the tasks."""

    def __post_init__(self) -> None:
        if len(self.tables) > 1:
            raise InputError(
                "A cluster scores one table: join the others to it first, or for files leave out "
                f"{mark_option('scheduler')}."
            )

    def fold_if_any[Found](
        self,
        columns: Sequence[Column],
        work: Callable[[TableBatch], Found],
        merge: Callable[[Found, Found], Found],
        until: Callable[[Found], bool] | None,
        counts_repeats: bool | None,
    ) -> Found | None:
        def fold(rows: Dataset) -> Found | None:
            return rows.fold_if_any(columns, work, merge, until, counts_repeats)

        table, shared = self.tables[0], _delayed(fold, traverse=False)
        tasks = [
            _delayed(_fold_piece)(
                shared,
                _delayed(table.only(number, None), traverse=False),  # type: ignore[arg-type]
                number,
                piece.task if isinstance(piece, DaskPartition) else _delayed(piece, traverse=False),
            )
            for number, member in table.members.items()
            for piece in member.part.pieces()
        ]
        with self._client() as client:
            if until and (first := tasks[0].compute(scheduler=client)) is not None and until(first):
                return first  # type: ignore[no-any-return]
            merging = _delayed(partial(_merge_any, merge))
            while len(tasks) > 1:
                merged = list(map(merging, tasks[::2], tasks[1::2], strict=False))
                tasks = merged + tasks[2 * len(merged) :]
            return tasks[0].compute(scheduler=client)  # type: ignore[no-any-return]

    def _client(self) -> AbstractContextManager[Any]:
        if not isinstance(self.scheduler, str):
            return nullcontext(self.scheduler)
        with needs_extra("dask"):
            from distributed import Client
        try:
            return Client(self.scheduler, set_as_default=False, timeout=10)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            message = f"Cannot reach a Dask scheduler at {self.scheduler}: {error}"
            raise InputError(message) from None
