"""Checking a whole store against its checksums."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from extractors.prefetch import usable_cores
from extractors.store.hdf5 import DamagedFile
from extractors.store.manifest import ShardInfo, read_manifest
from extractors.store.reader import FeatureStore
from extractors.store.shards import file_sha256


def find_damage(path: Path) -> list[DamagedFile]:
    """Every file that is not what the manifest and the index say it is."""

    def check(name: str, info: ShardInfo) -> DamagedFile | None:
        shard = path / name
        if not shard.exists():
            return DamagedFile(shard, "no such file")
        if file_sha256(shard) == info.sha256:
            return None
        with suppress(OSError):
            os.utime(shard)  # The next writer checks the shards that are newer than the manifest.
        return DamagedFile(shard, "wrong checksum")

    shards = {name: info for stage in read_manifest(path).stages.values() for name, info in stage.shards.items()}
    with ThreadPoolExecutor(usable_cores()) as pool:
        damage = [found for found in pool.map(check, shards, shards.values()) if found]
    if damage:
        return damage
    try:
        store = FeatureStore(path)
        for position in range(len(store)):
            store.locate(position)
    except DamagedFile as error:
        return [error]
    return []
