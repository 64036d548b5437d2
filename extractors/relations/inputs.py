"""Stored images as one padded batch of tensors. B images, N regions."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
import torch
from torch import Tensor

from extractors.errors import UserError
from extractors.store import region_shards

MAX_GRAPH_REGIONS = 200  # Edges grow with the square of this.


class Image(Protocol):
    @property
    def features(self) -> np.ndarray: ...
    @property
    def boxes(self) -> np.ndarray | None: ...
    @property
    def grid(self) -> np.ndarray | None: ...
    @property
    def image_size(self) -> tuple[int, int]: ...


class RegionShape(msgspec.Struct, frozen=True):
    """What a store's rows hold. Imported features have no grid, and some have no boxes."""

    feature_width: int
    grid_width: int
    has_boxes: bool

    @classmethod
    def of(cls, image: Image) -> "RegionShape":
        return cls(image.features.shape[1], 0 if image.grid is None else image.grid.shape[2], image.boxes is not None)


class RegionBatch(NamedTuple):
    features: Tensor  # (B, N, width), as stored.
    valid: Tensor  # (B, N) bool
    boxes: Tensor | None  # (B, N, 4), as shares of the picture's sides.
    grid: Tensor | None  # (B, 8, 8, C), as stored.


def region_batch(images: Sequence[Image]) -> RegionBatch:
    counts = torch.tensor([len(image.features) for image in images])
    most = max(1, int(counts.max()))
    boxes = [image.boxes / _sides(image, image.boxes) for image in images if image.boxes is not None]
    grids = [image.grid for image in images if image.grid is not None]
    return RegionBatch(
        padded([image.features for image in images], most),
        torch.arange(most) < counts[:, None],
        padded(boxes, most).clamp(0, 1) if boxes else None,
        torch.from_numpy(np.stack(grids)) if grids else None,
    )


def padded(arrays: Sequence[np.ndarray], *sides: int) -> Tensor:
    return torch.from_numpy(region_shards.padded(arrays, *sides))


def _sides(image: Image, boxes: np.ndarray) -> np.ndarray:
    """Some imported files have boxes and no picture size; then the boxes' own extent stands in."""
    size = image.image_size if min(image.image_size) else boxes[:, 2:].max(axis=0, initial=1)
    return np.tile(np.array(size, np.float32), 2)


def require_graph_size(regions: int) -> None:
    if regions > MAX_GRAPH_REGIONS:
        raise UserError(
            f"The store has images with {regions} regions, and a graph takes at most {MAX_GRAPH_REGIONS}. "
            "Extract with fewer --regions or --boxes."
        )
