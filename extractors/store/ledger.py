"""The writer's account of the region stage: which files are known, which row holds each picture, what was skipped."""

import logging
import os
import posixpath
from collections.abc import Iterable

import numpy as np

from extractors.errors import UnusableImage
from extractors.store.hdf5 import DamagedFile, open_file, read_column
from extractors.store.index import INDEX, REGIONS, locations, no_entries, read_entries, write_index
from extractors.store.manifest import Fingerprint, ShardInfo
from extractors.store.skipped import Skip, read_skipped, write_skipped
from extractors.store.writer import StoreWriter
from extractors.tables import find, first_of_each, from_hex, hashed, values_of

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, store: StoreWriter, fingerprint: Fingerprint) -> None:
        self.store = store
        self.stage = store.open_stage(REGIONS, fingerprint)
        self._keys: dict[str, np.ndarray] = {}  # By shard. A row that no file points to waits for its picture's return.
        for shard in sorted(self.stage.shards):
            try:
                with open_file(store.path / shard) as file:
                    self._keys[shard] = from_hex(read_column(file, "key"))
            except DamagedFile as error:
                log.warning("%s is damaged, so what it held will be computed again.", error.path)
                del self.stage.shards[shard]
        self.entries = self._stored_entries()
        self.skips = {skip.location: skip for skip in read_skipped(store.path)}

    def _stored_entries(self) -> np.ndarray:
        try:
            return read_entries(self.store.path / INDEX)
        except DamagedFile:  # Each row names its file, and a later shard supersedes an earlier one.
            rows = np.concatenate([no_entries(), *(read_entries(self.store.path / shard) for shard in self._keys)])[
                ::-1
            ]
            return rows[first_of_each(rows["place"])]

    def keys(self) -> np.ndarray:
        return np.concatenate([np.array([], "S32"), *self._keys.values()])

    def locate(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each key's shard number and row; -1 for both where it has none."""
        starts = np.cumsum([0, *map(len, self._keys.values())])
        found = find(self.keys(), keys)
        shard = np.searchsorted(starts, found, side="right") - 1
        return shard, np.where(found < 0, -1, found - starts[shard])

    def add_shard(self, shard: str, info: ShardInfo, keys: np.ndarray) -> None:
        self.stage.shards[shard], self._keys[shard] = info, keys

    def skip(self, source: str, path: str, error: UnusableImage) -> None:
        skip = Skip(path, error.cause, error.detail, source)
        self.skips[skip.location] = skip

    def forget(self, places: np.ndarray) -> None:
        self.entries = self.entries[find(places, self.entries["place"]) < 0]
        self._keep_skips(find(places, hashed(self.skips)) < 0)

    def add_entries(self, entries: np.ndarray) -> None:
        self.entries = np.concatenate([self.entries, entries]) if len(self.entries) else entries

    def follow_moves(self, arrived: np.ndarray, scanned: np.ndarray) -> None:
        """Forget the old places of files that turned up somewhere new, so that a moved folder is not listed twice.

        For when the scanned places have been forgotten and not yet added again.
        """
        if not (len(arrived) and len(self.entries)):
            return
        new_position = find(_names_and_keys(arrived), _names_and_keys(self.entries))
        has_moved = new_position >= 0
        pairs = zip(locations(self.entries[has_moved]), locations(arrived[new_position[has_moved]]), strict=True)
        moved_folders = {posixpath.dirname(old): posixpath.dirname(new) for old, new in pairs}
        self.entries = self.entries[~has_moved]

        def went_along(old_locations: Iterable[str]) -> np.ndarray:
            guesses = (f"{moved_folders.get(folder)}/{name}" for folder, name in map(posixpath.split, old_locations))
            return find(scanned, hashed(guesses)) >= 0

        if moved_folders:
            # A file that changed on the way is known only by its neighbours, and only if its old folder is gone.
            gone = [source for source in np.unique(self.entries["source"]).tolist() if not os.path.exists(source)]
            is_gone = find(np.array(gone, np.bytes_), self.entries["source"]) >= 0
            self.entries = self.entries[~(is_gone & went_along(locations(self.entries)))]
            self._keep_skips(~went_along(self.skips))

    def commit(self) -> None:
        """The index comes first, so a reader of the manifest always finds one; shards it lacks are adopted later."""
        write_index(self.store.path, self.entries, list(self._keys), *self.locate(self.entries["key"]))
        write_skipped(self.store.path, self.skips.values())
        self.store.save_manifest()

    def prune(self, scanned: np.ndarray) -> None:
        """Forget every other place, and delete the shards that then have no live row."""
        self.entries = self.entries[find(scanned, self.entries["place"]) >= 0]
        self._keep_skips(find(scanned, hashed(self.skips)) >= 0)
        live = set(np.unique(self.locate(self.entries["key"])[0]).tolist())
        self._keys = {shard: keys for number, (shard, keys) in enumerate(self._keys.items()) if number in live}
        self.commit()
        self.store.delete_shards(self.stage, [shard for shard in self.stage.shards if shard not in self._keys])

    def _keep_skips(self, kept: np.ndarray) -> None:
        self.skips = {location: skip for (location, skip), keep in zip(self.skips.items(), kept, strict=True) if keep}


def _names_and_keys(entries: np.ndarray) -> np.ndarray:
    pairs = zip(values_of(entries["path"]), values_of(entries["key"]), strict=True)
    return hashed(f"{key.hex()}/{posixpath.basename(path.decode())}" for path, key in pairs)
