"""The store's HDF5 conventions: plain datasets that h5py reads alone, every byte under a checksum.

HDF5's own Fletcher-32 accepts a chunk that was zeroed together with its checksum, as a copy cut short leaves them.
So each column and each row also has an XXH3 hash, which is what our readers check.
"""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from xxhash import xxh3_64_intdigest

from extractors.disk import atomic_file
from extractors.errors import UserError

ROW_HASHES = "xxh3"
_VERSIONS = ("v110", "v110")  # From 1.10 on, the metadata has checksums too.
_COLUMN_CHUNK_BYTES = 1 << 20


class DamagedFile(UserError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return (
            f"{self.path} is missing or damaged ({self.problem}). Restore it from a copy, or run `pipeline verify` and "
            "then `pipeline extract` again, which rebuilds only what it held."
        )


def texts(values: Sequence[str]) -> np.ndarray:
    """Fixed-length UTF-8, since HDF5 cannot checksum variable-length strings."""
    return np.array([value.encode() for value in values], dtype=np.bytes_)


def digest(array: np.ndarray) -> int:
    return xxh3_64_intdigest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def encode_file(
    columns: Mapping[str, np.ndarray], rows: Mapping[str, np.ndarray], attributes: Mapping[str, Any]
) -> memoryview:
    """`columns` are read whole, and `rows` one image at a time. Built in memory, where HDF5 cannot meet a full disk."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=_VERSIONS) as file:
        file.attrs.update(attributes)
        for name, array in columns.items():
            _write_column(file, name, array)
        for name, array in rows.items():
            file.create_dataset(name, data=array, chunks=(1, *array.shape[1:]), fletcher32=True)
            _write_column(file, f"{ROW_HASHES}/{name}", np.array([digest(row) for row in array], np.uint64))
    return buffer.getbuffer()


class _PatientFile(io.FileIO):
    """Keeps a write's error for later, since HDF5 can crash while closing a file that it could not write."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)


@contextmanager
def new_file(path: Path, **options: Any) -> Iterator[h5py.File]:
    """For a file too large to build in memory. It is whole or absent."""
    with atomic_file(path) as temporary, _PatientFile(temporary.name, "r+") as raw:
        try:
            with h5py.File(raw, "w", **options) as file:
                yield file
        finally:
            if raw.error:
                raise raw.error


def write_columns(path: Path, columns: Iterable[tuple[str, np.ndarray]]) -> None:
    with new_file(path, libver=_VERSIONS) as file:
        for name, array in columns:
            _write_column(file, name, array)


def _write_column(file: h5py.File, name: str, array: np.ndarray) -> None:
    layout: dict[str, Any] = {}
    if array.size:
        length = min(len(array), max(1, _COLUMN_CHUNK_BYTES * len(array) // array.nbytes))
        layout = {"chunks": (length, *array.shape[1:]), "fletcher32": True}
    if array.dtype.kind == "S":
        array = array.view(h5py.string_dtype("utf-8", array.itemsize))
    file.create_dataset(name, data=array, **layout).attrs[ROW_HASHES] = np.uint64(digest(array))


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """For reading. Finished files never change, so HDF5's locks, which NFS and Lustre may lack, are off."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except FileNotFoundError:
        raise DamagedFile(path, "no such file") from None
    except PermissionError:
        raise UserError(f"Cannot read {path}: permission denied. Ask its owner for access.") from None
    except (OSError, KeyError, RuntimeError, ValueError) as error:  # h5py's translations of HDF5's errors.
        raise DamagedFile(path, str(error)) from error


def read_column(file: h5py.File, name: str) -> np.ndarray:
    dataset = file[name]
    array: np.ndarray = dataset[()]
    if digest(array) != dataset.attrs[ROW_HASHES]:
        raise ValueError(f"{name} fails its checksum")
    return array
