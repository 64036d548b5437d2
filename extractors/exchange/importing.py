"""Streaming another project's feature file into a store."""

import hashlib
import logging
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from extractors.errors import UnusableImage, UserError
from extractors.exchange.npz import read_npz
from extractors.exchange.rows import BadRow, ForeignRow
from extractors.exchange.tsv import read_tsv
from extractors.exchange.visdial import read_visdial
from extractors.images.files import printable
from extractors.images.ids import IMPORTED, image_id
from extractors.progress import progress_bar
from extractors.relations.stored import RELATIONS, StoredEdges, relation_fingerprint
from extractors.store.hdf5 import digest, texts
from extractors.store.index import REGIONS, new_entries
from extractors.store.ledger import Ledger
from extractors.store.manifest import Fingerprint
from extractors.store.region_shards import image_facts, padded, write_region_shard
from extractors.store.shards import ShardTarget
from extractors.store.writer import StoreWriter, writing
from extractors.tables import to_hex

log = logging.getLogger(__name__)

_SHARD_BYTES = 64 << 20
_SHARD_ROWS = 4096
_ROW_SHAPES = {"boxes": (4,)}


@dataclass(frozen=True)
class ImportSummary:
    out: Path
    stored: int
    new: int
    skipped: int


def read_rows(path: Path) -> Iterator[ForeignRow]:
    if path.is_dir() or path.suffix == ".npz":
        return read_npz(path)
    return read_visdial(path) if h5py.is_hdf5(path) else read_tsv(path)


def import_features(path: Path, name: str, out: Path, store_dtype: str, labels: dict[str, list[str]]) -> ImportSummary:
    """The rows before a bad one are kept, and importing again adds only what is new."""
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise UserError(f"--name {name!r} will not do. Use letters, digits, dots and dashes, as in bottom-up-36.")
    try:
        rows = read_rows(path)
        if (first := next(rows, None)) is None:
            raise UserError(f"{path} holds no features. Check the path.")
        selection = _layout(first) | {"store_dtype": store_dtype}
        with writing(out) as store:
            importer = _Importer(store, {"feature_space": {"import": name}, "selection": selection}, path)
            importer.ledger.stage.about |= labels
            return importer.run(chain([first], rows))
    except BadRow as error:
        raise UserError(
            f"{path}, {error}. Mend or remove that row and import again; the rows before it are kept."
        ) from None


def _layout(row: ForeignRow) -> dict[str, object]:
    features = row.arrays["features"]
    if features.ndim != 2 or not features.shape[1]:
        raise BadRow(row.place, f"its features have shape {features.shape}, not (regions, width)")
    for name, array in row.arrays.items():
        shape = features.shape if name == "features" else (len(features), *_ROW_SHAPES.get(name, ()))
        if array.shape != shape or array.dtype.kind not in "fiu":
            raise BadRow(row.place, f"{name} holds {array.shape} {array.dtype}, and should hold {shape} numbers")
    return {"feature_width": features.shape[1], "arrays": " ".join(sorted(row.arrays))}


class _Importer:
    def __init__(self, store: StoreWriter, fingerprint: Fingerprint, path: Path) -> None:
        self.store, self.fingerprint, self.path = store, fingerprint, path
        self.ledger = Ledger(store, fingerprint)
        self.source = IMPORTED + printable(path.absolute().name)
        self.dtype = np.dtype(fingerprint["selection"]["store_dtype"])
        self._with_rows = set(to_hex(self.ledger.keys()).tolist())
        self._with_edges: set[bytes] | None = None
        self._seen: dict[str, tuple[str, int]] = {}  # By id: where it first stood, and its arrays' hash.
        self._entries: list[np.ndarray] = []
        self._new = self._skipped = 0

    def run(self, rows: Iterator[ForeignRow]) -> ImportSummary:
        """One shard is hashed and written while the next is parsed."""
        try:
            with ThreadPoolExecutor(1) as writer, progress_bar(None, "image", delay=2) as bar:
                written: Future[None] | None = None
                for batch in self._batches(rows):
                    if written:
                        written.result()
                    written = writer.submit(self._write, batch)
                    bar.update(len(batch))
                if written:
                    written.result()
        finally:
            if self._entries:
                entries = np.concatenate(self._entries)
                self.ledger.forget(entries["place"])
                self.ledger.add_entries(entries)
            self.ledger.commit()
        return ImportSummary(self.store.path, sum(map(len, self._entries)), self._new, self._skipped)

    def _batches(self, rows: Iterator[ForeignRow]) -> Iterator[list[ForeignRow]]:
        batch: list[ForeignRow] = []
        size = 0
        try:
            for row in filter(None, map(self._checked, rows)):
                batch.append(row)
                size += row.arrays["features"].nbytes + (0 if row.edges is None else row.edges.nbytes)
                if size >= _SHARD_BYTES or len(batch) == _SHARD_ROWS:
                    yield batch
                    batch, size = [], 0
        except BadRow:
            yield from [batch] * bool(batch)
            raise
        yield from [batch] * bool(batch)

    def _checked(self, row: ForeignRow) -> ForeignRow | None:
        """In the store's types. None for a row to pass over."""
        if not (layout := _layout(row)).items() <= self.fingerprint["selection"].items():
            raise BadRow(row.place, f"the row is cut off, or unlike the first: it has {layout}")
        if not (
            row.name
            and row.name.isprintable()
            and len(row.name) <= 1024
            and 0 <= min(row.size) <= max(row.size) < 2**31
        ):
            raise BadRow(row.place, "its id is not a line of text, or its size is out of range")
        types: dict[str, DTypeLike] = {"features": self.dtype, "classes": np.int32, "attributes": np.int32}
        arrays = {name: _cast(array, types.get(name, np.float32), row) for name, array in row.arrays.items()}
        edges = None if row.edges is None else _cast(row.edges, self.dtype, row)
        # Zeros are what the VisDial starter leaves for an image that failed.
        if len(arrays["features"]) and not row.arrays["features"].any():
            self.ledger.skip(
                self.source, row.name, UnusableImage("empty", f"{row.place} is all zeros; extract it again")
            )
            self._skipped += 1
            return None
        this = row.place, hash(tuple(map(digest, arrays.values())))
        earlier = self._seen.setdefault(image_id(row.name), this)
        if earlier is this:
            return replace(row, arrays=arrays, edges=edges)
        if earlier[1] != this[1]:
            raise BadRow(row.place, f"it repeats the id {row.name} of {earlier[0]}, with other values")
        log.warning("%s, %s repeats %s exactly, and is stored once.", self.path, row.place, earlier[0])
        return None

    def _write(self, rows: list[ForeignRow]) -> None:
        keys = np.array([_content_hash(row) for row in rows], "S32")
        entries = new_entries(
            texts([self.source] * len(rows)), texts([row.name for row in rows]), sha256=keys, key=keys
        )
        if new := _newcomers(to_hex(keys), self._with_rows):
            arrays = [rows[n].arrays | image_facts(rows[n].size, len(rows[n].arrays["features"])) for n in new]
            self.ledger.add_shard(
                *write_region_shard(self._target(REGIONS, self.fingerprint), entries[new], arrays), keys[new]
            )
        if rows[0].edges is not None:
            self._write_edges(rows, entries)
        self._new += len(new)
        self._entries.append(entries)

    def _write_edges(self, rows: list[ForeignRow], entries: np.ndarray) -> None:
        fingerprint = relation_fingerprint(IMPORTED + self.fingerprint["feature_space"]["import"])
        if self._with_edges is None:
            self.store.open_stage(RELATIONS, fingerprint)
            self._with_edges = set(StoredEdges.rows_of(self.store.path, self.store.manifest))
        if new := _newcomers(keys := to_hex(entries["key"]), self._with_edges):
            edges = [edges for n in new if (edges := rows[n].edges) is not None]
            columns = {"path": entries["path"][new], "image_id": entries["image_id"][new], "key": keys[new]}
            side = max(1, *map(len, edges))
            shard, info = self._target(RELATIONS, fingerprint).write(
                len(new), columns, {"relations": padded(edges, side, side)}
            )
            self.store.manifest.stages[RELATIONS].shards[shard] = info

    def _target(self, stage: str, fingerprint: Fingerprint) -> ShardTarget:
        return ShardTarget(self.store.path, stage, fingerprint, "another machine", "its own precision")


def _cast(array: np.ndarray, dtype: DTypeLike, row: ForeignRow) -> np.ndarray:
    kind: np.dtype[Any] = np.dtype(dtype)
    limit = float(np.finfo(kind).max if kind.kind == "f" else np.iinfo(kind).max)
    if not (-limit <= float(array.min(initial=0)) and float(array.max(initial=0)) <= limit):
        raise BadRow(row.place, f"it has values that are not finite in {kind}")
    return array.astype(kind, copy=False)


def _newcomers(keys: np.ndarray, known: set[bytes]) -> list[int]:
    """The positions of the keys that are not yet known, which they then are."""
    positions = []
    for position, key in enumerate(keys.tolist()):
        if key not in known:
            known.add(key)
            positions.append(position)
    return positions


def _content_hash(row: ForeignRow) -> bytes:
    content = hashlib.sha256(repr(row.size).encode())
    for array in (*(row.arrays[name] for name in sorted(row.arrays)), *([] if row.edges is None else [row.edges])):
        content.update(np.ascontiguousarray(array).data)
    return content.digest()
