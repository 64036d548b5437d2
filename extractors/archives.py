"""Reading a data file that may be gzipped or zipped."""

import codecs
import gzip
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar, cast

import msgspec

from extractors.errors import UserError

MAX_DATA_BYTES = 4 << 30
JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
Content = TypeVar("Content")


@contextmanager
def open_data(path: Path, *, preferring: str = "") -> Iterator[IO[bytes]]:
    """Its bytes, unpacked. A zip must hold one file, or one whose name contains `preferring`."""
    try:
        with path.open("rb") as file:
            signature = file.peek(4)[:4]
            if signature.startswith(b"\x1f\x8b"):
                yield cast(IO[bytes], gzip.open(file))  # noqa: SIM115
            elif signature == b"PK\x03\x04":
                archive = zipfile.ZipFile(file)
                yield archive.open(_only_member(path, archive.namelist(), preferring))
            else:
                yield file
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise UserError(f"Cannot unpack {path}: {error}. Download it again, or unpack it yourself.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _only_member(path: Path, names: list[str], preferring: str) -> str:
    files = [name for name in names if posixpath.basename(name)[:1] not in ("", ".")]
    chosen = files if len(files) == 1 else [name for name in files if preferring in name]
    if len(chosen) != 1:
        raise UserError(f"{path} holds {len(files)} files ({', '.join(files[:5])}). Unzip the one you want.")
    return chosen[0]


def read_data(path: Path, *, preferring: str = ".json") -> bytearray:
    """All of a UTF-8 file, undecoded, since a string of it could take four times the memory."""
    data = bytearray()
    with open_data(path, preferring=preferring) as file:
        size = path.stat().st_size
        while size <= MAX_DATA_BYTES and (block := file.read(1 << 22)):
            data += block
            size = max(size, len(data))
    if size > MAX_DATA_BYTES:
        raise UserError(f"{path} holds more than {MAX_DATA_BYTES >> 30} GiB. Split it into smaller files.")
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]
    return data


def read_json(path: Path, kind: type[Content], expected: str, *, preferring: str = ".json") -> Content:
    """`expected` completes the sentence "It must be UTF-8 JSON: ..."."""
    try:
        return msgspec.json.decode(read_data(path, preferring=preferring), type=kind, strict=False)
    except JSON_ERRORS as error:
        raise UserError(f"Cannot read {path}: {error}.\nIt must be UTF-8 JSON: {expected}.") from None
