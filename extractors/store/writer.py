"""The one writer of a store: its lock, its stages' fingerprints, and recovery from an earlier run's crash."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from extractors.disk import exclusive, explaining_write_errors, remove_partial_files
from extractors.errors import UserError
from extractors.store.hdf5 import DamagedFile
from extractors.store.manifest import (
    MANIFEST,
    Fingerprint,
    Stage,
    differences,
    manifest_or_empty,
    write_manifest,
)
from extractors.store.shards import describe_shard, file_sha256

log = logging.getLogger(__name__)


class StoreWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = manifest_or_empty(path)
        self._damaged = [shard for stage in self.manifest.stages.values() for shard in self._unlist_damaged(stage)]

    def _unlist_damaged(self, stage: Stage) -> list[Path]:
        """Only a shard that was touched after the manifest was written is read to see if it is still whole."""
        saved = (self.path / MANIFEST).stat().st_mtime_ns
        damaged = []
        for shard, info in list(stage.shards.items()):
            path = self.path / shard
            status = path.stat() if path.exists() else None
            if status and status.st_size == info.bytes:  # noqa: SIM102
                if status.st_mtime_ns < saved or file_sha256(path) == info.sha256:
                    continue
            log.warning("%s is missing or damaged, so what it held will be computed again.", path)
            del stage.shards[shard]
            damaged += [path] if status else []
        return damaged

    def set_damaged_shards_aside(self) -> None:
        """Under a name that no reader of *.h5 will pick up."""
        for path in self._damaged:
            with explaining_write_errors(path):
                path.rename(path.with_suffix(".damaged"))

    def open_stage(self, name: str, fingerprint: Fingerprint) -> Stage:
        """The stage as it really is on the disk. Refuses one that was made with other weights or settings."""
        stage = self.manifest.stages.get(name)
        if stage is None or not stage.shards:
            stage = self.manifest.stages[name] = Stage(fingerprint, stage.about if stage else {})
        self._require_same(name, stage.fingerprint, fingerprint)
        on_disk = {f"{name}/{path.name}": path for path in sorted((self.path / name).glob("[!.]*.h5"))}
        for shard, path in on_disk.items():
            if shard not in stage.shards and path not in self._damaged:
                # Renamed into place just before a crash, or restored by the user.
                try:
                    made_with, stage.shards[shard] = describe_shard(path)
                except DamagedFile as error:
                    log.warning("%s is not a whole shard (%s). It is not used; delete it.", path, error.problem)
                else:
                    self._require_same(name, made_with, fingerprint)
        return stage

    def save_manifest(self) -> None:
        write_manifest(self.path, self.manifest)

    def delete_shards(self, stage: Stage, shards: list[str]) -> None:
        """Unlisted first, so that a crash leaves files to adopt and never names of files that are gone."""
        for shard in shards:
            del stage.shards[shard]
        self.save_manifest()
        for shard in shards:
            with explaining_write_errors(self.path / shard):
                (self.path / shard).unlink(missing_ok=True)

    def delete_stage(self, name: str) -> None:
        stage = self.manifest.stages.pop(name)
        self.delete_shards(stage, list(stage.shards))
        with suppress(OSError):  # Not if it holds anything else.
            (self.path / name).rmdir()

    def remove_partial_files(self) -> None:
        for name in self.manifest.stages:
            remove_partial_files(self.path / name)

    def _require_same(self, name: str, stored: Fingerprint, wanted: Fingerprint) -> None:
        if lines := differences(stored, wanted):
            raise UserError(
                f"{self.path} was made with other weights or settings than this run's:\n"
                + "\n".join(lines)
                + f"\nUse the store's settings to add to it, choose a new --out, or delete {self.path / name}."
            )


@contextmanager
def writing(path: Path) -> Iterator[StoreWriter]:
    with exclusive(path):
        writer = StoreWriter(path)
        writer.set_damaged_shards_aside()
        writer.remove_partial_files()
        try:
            yield writer
        finally:
            writer.remove_partial_files()
