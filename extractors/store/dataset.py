"""A store as a torch Dataset, for other people's models."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import Dataset

from extractors.regions.results import PER_REGION
from extractors.store.reader import FeatureStore
from extractors.store.region_shards import padded


class RegionDataset(Dataset[dict[str, Any]]):
    """Every item is padded to one count of regions, so the default collation works. `mask` marks the real ones."""

    def __init__(
        self,
        store: FeatureStore | str | os.PathLike[str],
        image_ids: Iterable[int | str] | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.store, self.dtype = store if isinstance(store, FeatureStore) else FeatureStore(store), dtype
        positions = range(len(self.store)) if image_ids is None else list(map(self.store.position, image_ids))
        self.regions = max(map(self.store.padded_regions, positions), default=0)
        self._positions = torch.tensor(positions, dtype=torch.long)  # A list would be copied into each forked worker.

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = self.store.at(int(self._positions[index]))
        arrays = {name: array for name in PER_REGION if (array := getattr(image, name)) is not None}
        item = {name: torch.from_numpy(padded([array], self.regions)[0]) for name, array in arrays.items()}
        return item | {
            "features": item["features"].to(self.dtype),
            "mask": torch.arange(self.regions) < image.num_regions,
            "image_size": torch.tensor(image.image_size),
            "image_id": image.image_id,
        }
