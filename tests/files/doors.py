"""The ways in which the same columns can reach `evaluate`."""

import itertools
import json
import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl

_numbers = itertools.count()


def _path(suffix):
    return f"table{next(_numbers)}{suffix}"


def as_frame(columns):
    return pl.DataFrame(
        {
            name: pl.Series(values if isinstance(values, list) else values.tolist(), strict=False)
            for name, values in columns.items()
        }
    )


def with_score_columns(frame):
    """Each list of scores as a column for each class, as CSV files have them."""
    if "scores" not in frame.columns or not frame["scores"].dtype.is_nested():
        return frame
    rows = np.array(frame["scores"].to_list())
    return frame.drop("scores").with_columns(**{f"prob_{k}": c for k, c in enumerate(rows.T)})


def _csv(columns):
    with_score_columns(as_frame(columns)).write_csv(path := _path(".csv"))
    return path


def _parquet(columns):
    as_frame(columns).write_parquet(path := _path(".parquet"))
    return path


def _json_lines(columns):
    with open(path := _path(".jsonl"), "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in as_frame(columns).to_dicts())
    return path


def _parts(columns):
    os.mkdir(folder := _path(""))
    frame = as_frame(columns)
    cuts = [0, 1, frame.height // 3, frame.height // 3, frame.height]
    for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
        frame[start:stop].write_parquet(f"{folder}/{number}.parquet")
    return folder


def _pandas(columns):
    return pd.DataFrame(as_frame(columns).to_dict(as_series=False))


DOORS = {
    "dict": dict,
    "pandas": _pandas,
    "Polars": as_frame,
    "CSV": _csv,
    "Parquet": _parquet,
    "JSON Lines": _json_lines,
    "parts": _parts,
    "Dask": lambda columns: dd.from_map(_piece, range(3), frame=_pandas(columns)),
}


def _piece(number, frame):
    return frame[len(frame) * number // 3 : len(frame) * (number + 1) // 3]
