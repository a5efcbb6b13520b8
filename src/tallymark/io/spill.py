"""Pieces of frames that are put aside under a key, on disk if they may be many."""

import os
from collections import defaultdict
from collections.abc import Hashable

import polars as pl

from tallymark.io.partition import Frames, concatenate_small_frames, create_temp_file

SPILL_BYTES = 16 << 20
"""Tables larger than this are split through files."""
KEY = "\0piece"


class Spill:
    """One file that grows, with the place of each piece, however many keys there are."""

    def __init__(self, frames: Frames, scratch: str, is_small: bool = False) -> None:
        """The frames have each row's key in the column `KEY`."""
        self._pieces: dict[Hashable, list[pl.DataFrame | tuple[int, int]]] = defaultdict(list)
        with create_temp_file(scratch) as self._path, open(self._path, "wb") as file:
            for frame in concatenate_small_frames(frames, 2 * SPILL_BYTES):
                for (key,), piece in frame.partition_by(
                    KEY, as_dict=True, include_key=False
                ).items():
                    # Objects came from memory, and no file can hold them.
                    if is_small or pl.Object in piece.dtypes:
                        self._pieces[key].append(piece)
                    else:
                        data = piece.write_ipc(
                            None, compat_level=pl.CompatLevel.oldest()
                        ).getbuffer()
                        self._pieces[key].append((file.tell(), file.write(data)))

    def read(self, key: Hashable) -> Frames:
        for piece in self._pieces[key]:
            yield piece if isinstance(piece, pl.DataFrame) else self._loaded(*piece)

    def _loaded(self, start: int, size: int) -> pl.DataFrame:
        with open(self._path, "rb") as file:
            file.seek(start)
            return pl.read_ipc(file.read(size))

    def free(self) -> None:
        os.truncate(self._path, 0)
