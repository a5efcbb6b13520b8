"""The files that a path, glob or folder names. None is passed over without a word."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tallymark.errors import InputError

_MARKER = re.compile(r"\.|~\$|_(SUCCESS|(common_)?metadata|committed|started)|Thumbs\.db$|.*\.crc$")
_NOT_A_PART = re.compile(
    r"(?i)_[^=]*$|(readme|license)\b|.*\.(md|html?|png|jpg|svg|pdf|ya?ml|log)$"
)
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "metadata/*.metadata.json": "an Iceberg table",
}


class File(NamedTuple):
    path: str
    constants: dict[str, str]
    """The columns that its folders' names give, as in `day=3/part.parquet`."""


def find_files(patterns: Sequence[str]) -> tuple[list[File], list[str]]:
    """The files, and notes on what was passed over."""
    files: list[File] = []
    passed: list[str] = []
    for pattern in patterns:
        if pattern == "-" or (os.path.exists(pattern) and not os.path.isdir(pattern)):
            files.append(File(pattern, {}))
            continue
        if os.path.isdir(pattern):
            base, matches = pattern, [pattern]
        else:
            base = os.path.dirname(re.split(r"[*?[]", pattern)[0])
            matches = sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise InputError(f"There is no file {pattern}.")
        paths = [path for match in matches for path in _walk(match, passed, (), match != pattern)]
        if not paths:
            raise InputError(f"{pattern} holds no data files.")
        for folder in {parent for path in paths for parent in Path(path).absolute().parents}:
            _reject_transactional_table(folder)
        files += [File(path, _parse_hive_partitions(path, base)) for path in dict.fromkeys(paths)]
    if len({os.path.realpath(file.path) for file in files}) < len(files):
        raise InputError("A file is named twice, and its rows would count twice.")
    listed = ", ".join(passed[:5]) + ", ..." * (len(passed) > 5)
    # An empty part, as some tools write for a partition with no rows, has not even a header.
    filled = [f for f in files if not os.path.isfile(f.path) or os.path.getsize(f.path)]
    return filled or files[:1], [f"Not read as parts of the table: {listed}."][: len(passed)]


def _walk(path: str, passed: list[str], above: tuple[str, ...], is_found: bool) -> Iterator[str]:
    name, real = os.path.basename(path), os.path.realpath(path)
    if (is_found and _MARKER.match(name)) or real in above:
        return
    if above and _NOT_A_PART.match(name):
        passed.append(path)
    elif not os.path.isdir(path):
        yield os.path.normpath(path)
    else:
        for entry in sorted(os.listdir(path)):
            yield from _walk(os.path.join(path, entry), passed, (*above, real), True)


def _reject_transactional_table(folder: Path) -> None:
    for log, kind in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is {kind}, whose log ({log}) says which of its files still count. Read "
                "it with its own reader, and pass the frame or export it."
            )


def _parse_hive_partitions(path: str, base: str) -> dict[str, str]:
    steps = [step.partition("=") for step in Path(os.path.relpath(path, base or ".")).parts[:-1]]
    return {unquote(key): unquote(value) for key, equals, value in steps if equals}
