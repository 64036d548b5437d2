"""Reading the relation stage's edges and triples. Imports no torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from extractors.store.hdf5 import open_file, read_column
from extractors.store.manifest import Fingerprint, Manifest, Stage
from extractors.store.reader import FeatureStore
from extractors.store.shards import ShardReader

RELATIONS = "relations"


class Triple(NamedTuple):
    subject: int  # The two regions' numbers.
    object: int
    words: tuple[str, str, str]
    score: float


def relation_fingerprint(encoder: str, *, triples: bool = False) -> Fingerprint:
    """`encoder` is the hash of its weights, or "import:NAME"."""
    return {"edges": {"relations": encoder, "triples": triples}}


class StoredEdges:
    """By an image's position in the store. A row belongs to the very features that it was computed from."""

    def __init__(self, store: FeatureStore) -> None:
        self.store = store
        stage = store.manifest.stages.get(RELATIONS, Stage({}))
        self.encoder: str | None = stage.fingerprint["edges"]["relations"] if stage.shards else None
        self._names = [stage.about.get(kind, []) for kind in ("objects", "predicates", "objects")]
        self._readers: dict[str, ShardReader] = {}
        self.rows = self.rows_of(store.path, store.manifest)

    @staticmethod
    def rows_of(store: Path, manifest: Manifest) -> dict[bytes, tuple[str, int]]:
        """Each key's shard and row."""
        rows: dict[bytes, tuple[str, int]] = {}
        for shard in sorted(manifest.stages.get(RELATIONS, Stage({})).shards):
            with open_file(store / shard) as file:
                rows |= {key: (shard, row) for row, key in enumerate(read_column(file, "key").tolist())}
        return rows

    def __contains__(self, position: int) -> bool:
        return bool(self.rows) and self.store.row_key(position) in self.rows

    def edges(self, position: int) -> np.ndarray:
        """(N, N, width), subject first, with no padding."""
        shard, row = self.store.locate(position)
        count = shard.columns["num_regions"][row]
        return self._read(position, "relations")["relations"][:count, :count]

    def triples(self, position: int) -> list[Triple]:
        """The most confident first. Empty where the encoder has no labels, or the image no edges."""
        if not (self._names[0] and position in self):
            return []
        arrays = self._read(position, "triples", "triple_scores")
        return [
            Triple(subject, other, tuple(names[n] for names, n in zip(self._names, labels, strict=True)), score)
            for (subject, other, *labels), score in zip(*(array.tolist() for array in arrays.values()), strict=True)
            if score > 0
        ]

    def _read(self, position: int, *names: str) -> dict[str, np.ndarray]:
        shard, row = self.rows[self.store.row_key(position)]
        if shard not in self._readers:
            self._readers[shard] = ShardReader(self.store.path / shard, ())
        return self._readers[shard].read(row, names)
