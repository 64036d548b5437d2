"""Writing files that are whole or absent, and saying plainly why a write failed."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import filelock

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


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds the folder's lock, which the system releases if this process dies."""
    with ExitStack() as stack:
        with explaining_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
        remove_partial_files(folder)
        yield


def remove_partial_files(folder: Path) -> None:
    for partial in folder.glob(f".*{TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            partial.unlink()


def require_output_file(path: Path, *inputs: Path | None) -> None:
    """Before the work whose result it is to hold."""
    if path.is_dir() or any(given and path.exists() and given.exists() and path.samefile(given) for given in inputs):
        raise UserError(f"{path} is a folder, or one of this command's inputs. Name a new file to write.")
    with explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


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
