"""One file as a part. Its format is known by its contents."""

import os
import sys
import zipfile
from dataclasses import replace
from typing import IO

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.partition import (
    Partition,
    ReadOptions,
    create_encoding_error,
    create_temp_file,
    wrap_read_errors,
)
from tallymark.io.readers import arrow, trec_lines
from tallymark.io.readers.csv import CsvPartition
from tallymark.io.readers.dataframe import NpyPartition, NpzPartition
from tallymark.io.readers.json import JsonPartition
from tallymark.io.text_file import TextFile, list_archive_members, open_bytes

_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_NPY, _PARQUET, _ARROW, _ARROW_STREAM = b"\x93NUMPY", b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"


def open_file(path: str, options: ReadOptions) -> Partition:
    name = "standard input" if path == "-" else path
    with wrap_read_errors(name):
        if path == "-" or not os.path.isfile(path):
            # A pipe gives its bytes only once, and the rows may be read several times.
            with sys.stdin.buffer if path == "-" else open(path, "rb") as stream:
                path = _copy_to_temp_file(stream, options)
        return _open_by_content(name, os.path.abspath(path), options)


def _copy_to_temp_file(stream: IO[bytes], options: ReadOptions) -> str:
    with create_temp_file(options.scratch) as path, open(path, "wb") as copy:
        # A full read would wait on an idle pipe with a signal to stop still pending.
        while piece := stream.read1(1 << 20):  # type: ignore[attr-defined]
            copy.write(piece)
    return path


def _open_by_content(name: str, path: str, options: ReadOptions) -> Partition:
    with open(path, "rb") as file:
        outer = file.read(8)
    if name.lower().endswith(_PICKLES) or outer[:1] == b"\x80":
        raise InputError(f"{name} is a pickle, which can run code and is never loaded.")
    inside = []
    if outer.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            inside = list_archive_members(archive)
        if all(member.endswith(".npy") for member in inside):
            return NpzPartition(name, path)
    if "[Content_Types].xml" in inside or outer.startswith(b"\xd0\xcf"):
        from tallymark.io.readers.excel import WorksheetPartition, convert_sheet_to_csv

        as_written = replace(options, encoding=None, separator=",", quoting=True)
        copy = TextFile(convert_sheet_to_csv(name, path, options))
        return WorksheetPartition(name, copy, copy.head(), os.path.getsize(copy.path), as_written)
    if len(inside) > 1:
        if "_journal/start.json" in inside:
            raise InputError(f"{name} is an Inspect log: export its samples as a table first.")
        raise InputError(
            f"{name} is an archive of {column_names.format_names(inside)}. Extract the files that "
            "hold the table, and pass those."
        )
    with open_bytes(path) as file:
        magic = file.read(8)
    if not magic.startswith((_NPY, _PARQUET, _ARROW, _ARROW_STREAM)):
        return _open_text_file(name, path, options, 1 if magic == outer else 5)
    if magic != outer:
        with open_bytes(path) as file:
            path = _copy_to_temp_file(file, options)
    if magic.startswith(_NPY):
        return NpyPartition(name, path)
    if magic.startswith(_ARROW_STREAM):
        return arrow.scan_stream_file(name, path, options.scratch)
    return arrow.scan_file(name, path)


def _open_text_file(name: str, path: str, options: ReadOptions, compression: int) -> Partition:
    file, size = TextFile(path, options.encoding), os.path.getsize(path) * compression
    head = file.head().removeprefix("\ufeff")
    if "\0" in head:
        raise create_encoding_error(name)
    if options.are_judgments or trec_lines.is_run(head):
        amount = trec_lines.RELEVANCE if options.are_judgments else trec_lines.SCORE
        return trec_lines.TrecPartition(name, file, size, amount)
    start = "".join(head[:200].split())
    is_named_so = name.lower().endswith((".json", ".jsonl")) and start
    if start.startswith(('{"', "{}", "[{", "[]", "[[")) or is_named_so:
        return JsonPartition(name, file, head, size, options.wanted)
    return CsvPartition(name, file, head, size, options)
