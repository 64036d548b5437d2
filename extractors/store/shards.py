"""Writing a shard, and reading rows from one."""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from extractors.disk import write_atomically
from extractors.errors import UserError
from extractors.store.hdf5 import ROW_HASHES, DamagedFile, digest, encode_file, open_file, read_column
from extractors.store.manifest import FORMAT, Fingerprint, ShardInfo, require_known_format


@dataclass(frozen=True)
class ShardTarget:
    """Where a stage's shards go, and what they say made them."""

    store: Path
    stage: str
    fingerprint: Fingerprint
    device: str
    precision: str

    def write(
        self, count: int, columns: Mapping[str, np.ndarray], rows: Mapping[str, np.ndarray]
    ) -> tuple[str, ShardInfo]:
        """Every call makes a new name, which sorts by time, so a task that runs twice overwrites nothing."""
        name = f"{self.stage}/{time.time_ns() // 10**6:013d}-{secrets.token_hex(4)}.h5"
        attributes = {"format": FORMAT, "rows": count, "device": self.device, "precision": self.precision}
        data = encode_file(columns, rows, attributes | {"fingerprint": json.dumps(self.fingerprint)})
        write_atomically(self.store / name, data)
        return name, ShardInfo(hashlib.sha256(data).hexdigest(), len(data), count, self.device, self.precision)


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def describe_shard(path: Path) -> tuple[Fingerprint, ShardInfo]:
    """What the manifest would say of a shard, after reading all of it against its own checksums."""
    with open_file(path) as file:
        attributes = dict(file.attrs)
        require_known_format(attributes["format"], path)
        fingerprint = json.loads(attributes["fingerprint"])
        columns = [name for name in file if name != ROW_HASHES and ROW_HASHES in file[name].attrs]
    shard, count = ShardReader(path, columns), int(attributes["rows"])
    for name, array in shard.row_arrays.items():
        for row in range(len(array.hashes)):
            shard.read(row, [name])
    info = ShardInfo(file_sha256(path), path.stat().st_size, count, attributes["device"], attributes["precision"])
    return fingerprint, info


@dataclass(frozen=True)
class RowArray:
    shape: tuple[int, ...]
    dtype: np.dtype
    offsets: np.ndarray  # Of each row's chunk in the file.
    hashes: np.ndarray


class ShardReader:
    """Asks HDF5 once where the rows are, then reads them straight from the file.

    It holds no file open and takes no lock, so it is safe across threads, forks and pickling.
    """

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self.path = path
        with open_file(path) as file:
            self.columns = {name: read_column(file, name) for name in columns}
            self.row_arrays = {name: _locate_rows(file, name) for name in file.get(ROW_HASHES, ())}

    def read(self, row: int, names: Iterable[str]) -> dict[str, np.ndarray]:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                return {name: self._read_array(descriptor, name, row) for name in names}
            finally:
                os.close(descriptor)
        except OSError as error:
            raise DamagedFile(self.path, str(error.strerror)) from error

    def _read_array(self, descriptor: int, name: str, row: int) -> np.ndarray:
        where = self.row_arrays[name]
        array = np.empty(where.shape, where.dtype)
        length = os.preadv(descriptor, [array.data], where.offsets[row])
        if length != array.nbytes or digest(array) != where.hashes[row]:
            raise DamagedFile(self.path, f"row {row} of {name} fails its checksum")
        return array


def _locate_rows(file: h5py.File, name: str) -> RowArray:
    dataset = file[name]
    offsets = np.zeros(len(dataset), np.int64)
    dataset.id.chunk_iter(lambda chunk: offsets.__setitem__(chunk.chunk_offset[0], chunk.byte_offset))
    return RowArray(dataset.shape[1:], dataset.dtype, offsets, read_column(file, f"{ROW_HASHES}/{name}"))
