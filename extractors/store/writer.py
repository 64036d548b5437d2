"""The one writer of a store: its lock, its stages' fingerprints, and recovery from an earlier run's crash."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from extractors.disk import TEMPORARY_SUFFIX, explaining_write_errors
from extractors.errors import UserError
from extractors.store.hdf5 import DamagedFile
from extractors.store.manifest import (
    MANIFEST,
    Fingerprint,
    Manifest,
    Stage,
    differences,
    read_manifest,
    write_manifest,
)
from extractors.store.shards import describe_shard

log = logging.getLogger(__name__)


class StoreWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path) if (path / MANIFEST).exists() else Manifest()

    def open_stage(self, name: str, fingerprint: Fingerprint) -> Stage:
        """The stage as it really is on the disk. Refuses one that was made with other weights or settings."""
        stage = self.manifest.stages.get(name)
        if stage is None or not stage.shards:
            stage = self.manifest.stages[name] = Stage(fingerprint, stage.about if stage else {})
        self._require_same(stage.fingerprint, fingerprint)
        on_disk = {f"{name}/{path.name}": path for path in sorted((self.path / name).glob("[!.]*.h5"))}
        for shard, info in list(stage.shards.items()):
            if shard not in on_disk or on_disk[shard].stat().st_size != info.bytes:
                log.warning("%s is missing or cut short, so what it held will be computed again.", self.path / shard)
                del stage.shards[shard]
        for shard, path in on_disk.items():
            if shard not in stage.shards:  # Renamed into place just before a crash, or restored by the user.
                try:
                    made_with, stage.shards[shard] = describe_shard(path)
                except DamagedFile as error:
                    log.warning("%s is not a whole shard (%s). It is not used; delete it.", path, error.problem)
                else:
                    self._require_same(made_with, fingerprint)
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

    def remove_partial_files(self) -> None:
        for folder in (self.path, *(self.path / name for name in self.manifest.stages)):
            for partial in folder.glob(f".*{TEMPORARY_SUFFIX}"):
                with suppress(OSError):
                    partial.unlink()

    def _require_same(self, stored: Fingerprint, wanted: Fingerprint) -> None:
        if lines := differences(stored, wanted):
            raise UserError(
                f"{self.path} was made with other weights or settings than this run's:\n"
                + "\n".join(lines)
                + "\nUse the store's settings to add to it, or choose a new --out folder."
            )


@contextmanager
def writing(path: Path) -> Iterator[StoreWriter]:
    """Holds the store's lock, which the system releases if this process dies."""
    with ExitStack() as stack:
        with explaining_write_errors(path):
            path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            except filelock.Timeout:
                raise UserError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
        writer = StoreWriter(path)
        writer.remove_partial_files()
        stack.callback(writer.remove_partial_files)
        yield writer
