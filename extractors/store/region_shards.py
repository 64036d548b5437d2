"""Images' arrays as one region shard."""

from collections.abc import Sequence

import numpy as np

from extractors.regions.results import PER_REGION
from extractors.store.index import entry_columns
from extractors.store.manifest import ShardInfo
from extractors.store.shards import ShardTarget


def image_facts(
    size: tuple[int, int], regions: int, orientation: int = 1, truncated: bool = False
) -> dict[str, np.ndarray]:
    return {
        "image_size": np.array(size, np.int32),
        "num_regions": np.array(regions, np.int32),
        "orientation": np.array(orientation, np.uint8),
        "truncated": np.array(truncated),
    }


def write_region_shard(
    target: ShardTarget, entries: np.ndarray, rows: list[dict[str, np.ndarray]], least_regions: int = 1
) -> tuple[str, ShardInfo]:
    """Empties the rows as it goes, so that the shard is not in memory three times."""
    regions = max(least_regions, *(len(row["features"]) for row in rows))
    columns = {
        name: padded([row.pop(name) for row in rows], *[regions] * (name in PER_REGION)) for name in list(rows[0])
    }
    arrays = {name: columns.pop(name) for name in (*PER_REGION, "grid") if name in columns}
    return target.write(len(rows), dict(entry_columns(entries)) | columns, arrays)


def padded(arrays: Sequence[np.ndarray], *sides: int) -> np.ndarray:
    """Stacked, with their first axes filled with zeros up to `sides`."""
    stacked = np.zeros((len(arrays), *sides, *arrays[0].shape[len(sides) :]), arrays[0].dtype)
    for position, array in enumerate(arrays):
        stacked[position, ...][tuple(map(slice, array.shape))] = array
    return stacked
