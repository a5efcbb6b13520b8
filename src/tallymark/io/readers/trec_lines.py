"""The lines of a TREC run, and of its judgments."""

import re
import sys
from collections.abc import Sequence

import polars as pl

from tallymark.errors import InputError
from tallymark.io.partition import ROW, Frames, Partition
from tallymark.io.text_file import TextFile, iter_line_blocks

QUERY, DOCUMENT, SCORE, RELEVANCE = "query", "document", "score", "relevance"

_RUN_LINE = re.compile(
    r"(?im)^[ \t]*\S+[ \t]+(?P<iteration>q?\d+)[ \t]+\S+[ \t]+[-+.\d]+[ \t]+"
    r"(?:[-+.\d]\S*|inf\w*|nan)[ \t]+(?P<tag>\S+).*$"
)
_BEIR_HEADER = ["query-id", "corpus-id", "score"]
_PROBED_LENGTH = 4000
_MAX_SCORE = sys.float_info.max


def is_run(head: str) -> bool:
    """Without `Q0`, every line must have one iteration and one tag, which is no number."""
    lines = head[:_PROBED_LENGTH].splitlines()[: -1 if len(head) > _PROBED_LENGTH else None]
    matches = [_RUN_LINE.match(line) for line in lines if line.strip() and line[0] != "#"]
    constants = {match and (match["iteration"].upper(), match["tag"]) for match in matches}
    if any(pair and pair[0] == "Q0" for pair in constants):
        return True
    return len(constants) == 1 and all(
        pair and re.search(r"[^-+.\d]", pair[1]) for pair in constants
    )


class TrecPartition(Partition):
    """Its fields are split by any spaces and tabs. Empty lines and comments are passed over."""

    has_header = False

    def __init__(self, name: str, file: TextFile, size: int, amount: str) -> None:
        self.name, self._file, self.size = name, file, size
        self.columns = [QUERY, DOCUMENT, amount]

    def dtype(self, column: str) -> pl.DataType:
        return pl.Float64() if column in (SCORE, RELEVANCE) else pl.String()

    def describe(self, row: int) -> str:
        return f"{self.name}, line {row + 1}"

    def read(self, columns: Sequence[str]) -> Frames:
        start = 0
        with self._file.open() as text:
            for block in iter_line_blocks(text):
                spaced = block.removeprefix("\ufeff").removesuffix("\n").replace("\t", " ")
                lines = pl.Series("fields", [spaced]).str.split("\n").explode(empty_as_null=False)
                fields = lines.str.split(" ").list.filter(pl.element() != "")
                frame = fields.to_frame().with_row_index(ROW, start).cast({ROW: pl.Int64})
                yield self._typed(frame).select(*columns, ROW)
                start += len(lines)

    def _typed(self, frame: pl.DataFrame) -> pl.DataFrame:
        fields, amount = pl.col("fields").list, self.columns[-1]
        frame = frame.filter(~fields.first().str.starts_with("#"), pl.col("fields") != _BEIR_HEADER)
        value = pl.col(amount)
        if amount == SCORE:
            form, indices = "`query Q0 document rank score tag`, with a number as the score", (2, 4)
            # A space in a document's id moves the score to the tag's field.
            has_text_tag = fields.get(5, null_on_oob=True).cast(pl.Float64, strict=False).is_null()
            is_valid = (
                (fields.len() == 6) | ((fields.len() > 6) & has_text_tag)
            ) & value.is_not_nan()
        else:
            form, indices = (
                "`query 0 document relevance`, with an integer as the relevance",
                (-2, -1),
            )
            is_valid = fields.len().is_between(3, 4) & (value % 1 == 0)
        named = zip(self.columns, (0, *indices), strict=True)
        frame = frame.with_columns(fields.get(k, null_on_oob=True).alias(name) for name, k in named)
        frame = frame.with_columns(value.cast(pl.Float64, strict=False))
        for row in frame.filter(~is_valid.fill_null(False))[ROW].head(1):
            raise InputError(f"{self.describe(row)}: expected {form}, and no space in an id.")
        # Minus infinity is reserved for documents that were not retrieved.
        return frame.with_columns(value.clip(-_MAX_SCORE, _MAX_SCORE))
