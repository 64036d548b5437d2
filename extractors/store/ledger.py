"""The writer's account of the region stage: which files are known, which row holds each picture, what was skipped."""

import logging
import os
import posixpath
from collections.abc import Iterable

from extractors.errors import UnusableImage
from extractors.store.hdf5 import DamagedFile, open_file, read_column
from extractors.store.index import INDEX, REGIONS, Entry, Row, read_entries, write_index
from extractors.store.manifest import Fingerprint, ShardInfo
from extractors.store.skipped import Skip, read_skipped, write_skipped
from extractors.store.writer import StoreWriter

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, store: StoreWriter, fingerprint: Fingerprint) -> None:
        self.store = store
        self.stage = store.open_stage(REGIONS, fingerprint)
        self.rows: dict[str, Row] = {}  # By key. Rows that no file points to stay here, for a picture that returns.
        for shard in sorted(self.stage.shards):
            try:
                with open_file(store.path / shard) as file:
                    self._add_rows(shard, [key.decode() for key in read_column(file, "key").tolist()])
            except DamagedFile as error:
                log.warning("%s is damaged, so what it held will be computed again.", error.path)
                del self.stage.shards[shard]
        self.entries = {entry.location: entry for entry in self._stored_entries()}
        self.skips = {skip.location: skip for skip in read_skipped(store.path)}

    def _stored_entries(self) -> Iterable[Entry]:
        try:
            return read_entries(self.store.path / INDEX)
        except DamagedFile:  # Each row names its file, and a later shard supersedes an earlier one.
            return (entry for shard in sorted(self.stage.shards) for entry in read_entries(self.store.path / shard))

    def _add_rows(self, shard: str, keys: list[str]) -> None:
        for row, key in enumerate(keys):
            self.rows.setdefault(key, (shard, row))

    def add_shard(self, shard: str, info: ShardInfo, keys: list[str]) -> None:
        self.stage.shards[shard] = info
        self._add_rows(shard, keys)

    def skip(self, source: str, path: str, error: UnusableImage) -> None:
        skip = Skip(path, error.cause, error.detail, source)
        self.skips[skip.location] = skip

    def follow_moves(self, arrived: list[Entry], scanned: set[str]) -> None:
        """Forget the old places of files that turned up somewhere new, so that a moved folder is not listed twice."""
        elsewhere = [entry for location, entry in self.entries.items() if location not in scanned]
        if not (arrived and elsewhere):
            return
        new_places = {(posixpath.basename(entry.path), entry.key): entry.location for entry in arrived}
        moved_folders = {}
        for entry in elsewhere:
            if place := new_places.get((posixpath.basename(entry.path), entry.key)):
                moved_folders[posixpath.dirname(entry.location)] = posixpath.dirname(place)
                del self.entries[entry.location]
        # A file that changed on the way is known only by its neighbours, and only if its old folder is gone.
        gone = {source for source in {entry.source for entry in elsewhere} if not os.path.exists(source)}

        def has_moved(location: str) -> bool:
            folder, name = posixpath.split(location)
            return location not in scanned and f"{moved_folders.get(folder)}/{name}" in scanned

        for entry in elsewhere:
            if entry.source in gone and has_moved(entry.location):
                self.entries.pop(entry.location, None)
        self.skips = {location: skip for location, skip in self.skips.items() if not has_moved(location)}

    def commit(self) -> None:
        """The index comes first, so a reader of the manifest always finds one; shards it lacks are adopted later."""
        write_index(self.store.path, self.entries.values(), self.rows)
        write_skipped(self.store.path, self.skips.values())
        self.store.save_manifest()

    def prune(self, scanned: set[str]) -> None:
        """Forget every other file, and delete the shards that then have no live row."""
        self.entries = {location: entry for location, entry in self.entries.items() if location in scanned}
        self.skips = {location: skip for location, skip in self.skips.items() if location in scanned}
        self.rows = {entry.key: self.rows[entry.key] for entry in self.entries.values() if entry.key in self.rows}
        self.commit()
        live = {shard for shard, _ in self.rows.values()}
        self.store.delete_shards(self.stage, [shard for shard in self.stage.shards if shard not in live])
