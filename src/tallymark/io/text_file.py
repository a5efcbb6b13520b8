"""A file as blocks of whole lines, whatever its compression, encoding and line ends."""

import importlib
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from tallymark.errors import InputError

BLOCK_CHARACTERS = 1 << 22

_DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
}


class TextFile(NamedTuple):
    path: str
    encoding: str | None = None

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        with open_bytes(self.path) as file:
            try:
                text = io.TextIOWrapper(file, self.encoding or "utf-8")
            except LookupError:
                raise InputError(f"There is no encoding called {self.encoding!r}.") from None
            yield text

    def head(self) -> str:
        with self.open() as text:
            return "".join([text.readline(), *text.readlines(1 << 18), text.readline()])


def iter_line_blocks(text: IO[str], size: int = 0) -> Iterator[str]:
    while block := text.read(max(size, BLOCK_CHARACTERS)):
        yield block + text.readline()


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        magic = file.peek(8)
        module = next((name for key, name in _DECOMPRESSORS.items() if magic.startswith(key)), None)
        if module:
            library = importlib.import_module(module)
            try:
                yield library.open(file)
            except getattr(library, "ZstdError", ()) as error:
                raise OSError(error) from None
        elif magic.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(file)
            yield archive.open(list_archive_members(archive)[0])
        else:
            yield file


def list_archive_members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX/" not in name]
