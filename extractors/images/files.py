"""An image file, in a folder or inside a zip, and reading its bytes."""

import hashlib
import os
import stat
import threading
import zipfile
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from extractors.errors import UnusableImage
from extractors.images.formats import SIGNATURE_BYTES, identify
from extractors.tables import byte_column, first_of_each, hashed, lists_of, table_of, values_of

MAX_FILE_BYTES = 1 << 30
_zip_lock = threading.Lock()


class ImageFile(msgspec.Struct, frozen=True, gc=False, array_like=True):
    source: str  # The folder or zip, absolute.
    path: str  # Within the source.
    size: int
    mtime: int  # Nanoseconds.
    stamp: int  # Changes with the contents even where mtime is put back: the status-change time, or a member's CRC.
    member: int = -1  # The position in the zip's directory; -1 for a plain file.

    @property
    def location(self) -> str:
        """The same for a file whichever of its parent folders was scanned."""
        return printable(join(self.source, self.path))

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise UnusableImage("too_large", f"the file is larger than {MAX_FILE_BYTES >> 30} GiB; shrink the picture")
        try:
            if self.member >= 0:
                status = os.stat(self.source)
                with _zip_lock:  # Or each thread would parse the directory of a large zip for itself.
                    archive = _open_zip(self.source, status.st_ctime_ns, os.getpid())
                return archive.read(archive.filelist[self.member])
            # Not blocking, because opening a named pipe would wait for ever.
            with open(os.open(join(self.source, self.path), os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise OSError("it is not an ordinary file")
                return file.readall()
        except Exception as error:  # Each of zipfile's decompressors has errors of its own.
            raise UnusableImage("unreadable", str(getattr(error, "strerror", None) or error)) from error

    def sha256(self) -> bytes:
        """The hash by which the picture is known. Refuses what is plainly no picture."""
        data = self.read()
        identify(data[:SIGNATURE_BYTES], self.path)
        return hashlib.sha256(data).digest()


class ImageFiles:
    """Many files as one table, with `ImageFile`'s fields and `place`, a hash of the location."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    @classmethod
    def of(cls, files: Iterable[ImageFile]) -> "ImageFiles":
        return cls(np.concatenate([_as_table([]), *map(_as_table, lists_of(files))]))

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[ImageFile]:
        for source, path, *numbers, _ in values_of(self.table):
            yield ImageFile(os.fsdecode(source), os.fsdecode(path), *numbers)

    def subset(self, index: np.ndarray | slice) -> "ImageFiles":
        return ImageFiles(self.table[index])

    def by_path(self) -> "ImageFiles":
        return self.subset(np.argsort(self.table["path"], kind="stable"))

    def printable_names(self) -> list[np.ndarray]:
        """The source and path columns as valid UTF-8."""
        columns = (self.table[name] for name in ("source", "path"))
        return [
            column
            if all(map(bytes.isascii, values_of(column)))
            else byte_column(printable(os.fsdecode(name)).encode() for name in values_of(column))
            for column in columns
        ]

    def samples(self) -> list[Path]:
        """One file from each of the first few sources."""
        files = self.subset(first_of_each(self.table["source"])[:16])
        return [Path(file.source if file.member >= 0 else join(file.source, file.path)) for file in files]


def _as_table(files: list[ImageFile]) -> np.ndarray:
    names = {name: byte_column(os.fsencode(getattr(file, name)) for file in files) for name in ("source", "path")}
    numbers = {
        name: np.fromiter((getattr(file, name) for file in files), np.int64, len(files))
        for name in ("size", "mtime", "stamp", "member")
    }
    return table_of(**names, **numbers, place=hashed(file.location for file in files))


def join(source: str, path: str) -> str:
    return f"{source.rstrip('/')}/{path}"


def printable(name: str) -> str:
    """A file name as valid UTF-8, with bytes that are not written as \\xNN."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


@lru_cache(maxsize=8)
def _open_zip(path: str, _version: int, _process: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
