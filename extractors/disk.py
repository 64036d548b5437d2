"""Writing files that are whole or absent, and saying plainly why a write failed."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from extractors.errors import UserError

TEMPORARY_SUFFIX = ".kbgn-partial"


@contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Free some space and run the same command again; what was finished is kept."
        else:
            advice = "Make that place writable, or choose another --out."
        raise UserError(f"Cannot write {path}: {error.strerror or error}. {advice}") from error


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Gets its name only once all of it is on the disk."""
    temporary = path.with_name(f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")
    with explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    with atomic_file(path) as file:
        file.write(data)


def free_bytes(path: Path) -> int:
    """On the disk where `path` is, or would be."""
    path = path.absolute()
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free


def require_space(path: Path, needed: int) -> None:
    if needed > (free := free_bytes(path)):
        raise UserError(
            f"No space for this run: it needs {human_bytes(needed)} in {path}, and {human_bytes(free)} is free. "
            "Free some space, choose another --out, or do part of the work with --limit."
        )


def human_bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
