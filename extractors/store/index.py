"""index.h5: every known image file, and the shard row that holds its picture.

Entries are a table. `place` is a hash of the file's location. `key` is what a row is found by: the picture's hash or,
with --boxes, a hash of the picture and its boxes.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from extractors.images.files import join
from extractors.images.ids import image_id
from extractors.store.hdf5 import open_file, read_column, texts, write_columns
from extractors.tables import byte_column, from_hex, hashed, table_of, to_hex, values_of

INDEX = "index.h5"
REGIONS = "regions"
_DIGESTS = ("sha256", "key")
_COLUMNS = ("image_id", "source", "path", *_DIGESTS, "file_size", "mtime", "stamp")


def new_entries(source: np.ndarray, path: np.ndarray, **known: np.ndarray) -> np.ndarray:
    """From UTF-8 columns, and any of the others. The rest are zeros."""
    columns = {"source": source, "path": path, **known}
    if "image_id" not in columns:
        columns["image_id"] = byte_column(image_id(text.decode()).encode() for text in values_of(path))
    if "place" not in columns:
        columns["place"] = hashed(locations(columns))
    blanks = {name: np.zeros(1, "S32" if name in _DIGESTS else np.int64) for name in _COLUMNS}
    return table_of(**{name: columns.get(name, blanks.get(name)) for name in ("place", *_COLUMNS)})  # type: ignore[arg-type]


def no_entries() -> np.ndarray:
    return new_entries(texts([]), texts([]))


def locations(entries: np.ndarray | dict[str, np.ndarray]) -> Iterator[str]:
    pairs = zip(values_of(entries["source"]), values_of(entries["path"]), strict=True)
    return (join(source.decode(), path.decode()) for source, path in pairs)


def entry_columns(entries: np.ndarray, order: np.ndarray | slice = slice(None)) -> Iterator[tuple[str, np.ndarray]]:
    """The columns that the index and the region shards share."""
    for name in _COLUMNS:
        column = np.ascontiguousarray(entries[name][order])
        yield name, to_hex(column) if name in _DIGESTS else column


def read_entries(path: Path) -> np.ndarray:
    """From the index, or from a region shard."""
    with open_file(path) as file:
        columns = {name: from_hex(read_column(file, name)) for name in _DIGESTS}
        columns |= {name: read_column(file, name) for name in _COLUMNS if name not in _DIGESTS}
    return new_entries(**{name: column.view(column.dtype.str) for name, column in columns.items()})


def write_index(store: Path, entries: np.ndarray, shards: list[str], shard: np.ndarray, row: np.ndarray) -> None:
    """Sorted by image id. `shard` points into `shards`, and is -1 for a file whose picture is not stored."""
    order = np.argsort(entries["image_id"], kind="stable")

    def columns() -> Iterator[tuple[str, np.ndarray]]:
        yield from entry_columns(entries, order)
        yield from (("shard", shard[order].astype(np.int32)), ("row", row[order].astype(np.int32)))
        yield "shards", texts(shards)

    write_columns(store / INDEX, columns())
