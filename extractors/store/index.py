"""index.h5: every known image file, and the shard row that holds its picture."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
import numpy as np

from extractors.disk import write_atomically
from extractors.images.files import join
from extractors.images.ids import image_id
from extractors.store.hdf5 import encode_file, open_file, read_column, texts

INDEX = "index.h5"
REGIONS = "regions"
_TEXT_COLUMNS = ("source", "path", "sha256", "key")
_NUMBER_COLUMNS = ("file_size", "mtime", "stamp")

Row = tuple[str, int]  # A shard's name and a position in it.


class Entry(msgspec.Struct, frozen=True, gc=False):
    source: str
    path: str
    sha256: str
    key: str  # What a row is found by: the picture's hash or, with --boxes, a hash of the picture and its boxes.
    file_size: int
    mtime: int
    stamp: int

    @property
    def location(self) -> str:
        return join(self.source, self.path)


def entry_columns(entries: list[Entry]) -> dict[str, np.ndarray]:
    """The columns that the index and the region shards share."""
    columns = {"image_id": texts([image_id(entry.path) for entry in entries])}
    columns |= {name: texts([getattr(entry, name) for entry in entries]) for name in _TEXT_COLUMNS}
    return columns | {name: np.array([getattr(entry, name) for entry in entries], np.int64) for name in _NUMBER_COLUMNS}


def read_entries(path: Path) -> Iterator[Entry]:
    """From the index, or from a region shard."""
    with open_file(path) as file:
        words = [[text.decode() for text in read_column(file, name).tolist()] for name in _TEXT_COLUMNS]
        numbers = [read_column(file, name).tolist() for name in _NUMBER_COLUMNS]
    return map(Entry, *words, *numbers)


def write_index(store: Path, entries: Iterable[Entry], rows: Mapping[str, Row]) -> None:
    """Sorted by image id. A file whose picture is not stored has shard -1."""
    entries = list(entries)
    places = [rows.get(entry.key, ("", -1)) for entry in entries]
    shards = sorted({shard for shard, _ in places} - {""})
    numbers = {shard: number for number, shard in enumerate(shards)}
    columns = entry_columns(entries) | {
        "shard": np.array([numbers.get(shard, -1) for shard, _ in places], np.int32),
        "row": np.array([row for _, row in places], np.int32),
    }
    order = np.argsort(columns["image_id"], kind="stable")
    for name, column in columns.items():
        columns[name] = column[order]
    write_atomically(store / INDEX, encode_file(columns | {"shards": texts(shards)}, {}, {}))
