"""Recording the shards of a stage that may skip nothing."""

import time
from collections.abc import Iterable

from extractors.errors import UserError
from extractors.store.manifest import ShardInfo
from extractors.store.writer import StoreWriter
from workflows.runner import Crashed

_SAVE_SECONDS = 10


def fill_stages(store: StoreWriter, results: Iterable[list[tuple[str, ShardInfo]] | Crashed]) -> None:
    """A crash between two saves loses nothing, since the next run adopts finished shards."""
    store.save_manifest()
    saved_at = time.monotonic()
    for shards in results:
        if isinstance(shards, Crashed):
            raise UserError("One task keeps killing its worker, probably for lack of memory. Free some, and run again.")
        for shard, info in shards:
            store.manifest.stages[shard.rpartition("/")[0]].shards[shard] = info
        if time.monotonic() - saved_at > _SAVE_SECONDS:
            store.save_manifest()
            saved_at = time.monotonic()
    store.save_manifest()
