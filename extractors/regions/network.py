"""What the detectors' networks share: their input, their output and the steps that all of them take."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from extractors.devices import upload
from extractors.regions.settings import GRID_SIDE
from extractors.regions.suppression import caffe_confidence


@dataclass(frozen=True)
class NetworkInput:
    pixels: Tensor  # (H, W, 3) uint8 RGB, on the CPU.
    size: tuple[int, int]  # The upright picture's width and height, which boxes refer to.
    resized: tuple[int, int]
    boxes: Tensor | None = None  # (N, 4), where the user supplies them.


class Network(Protocol):
    class_count: int
    attribute_count: int
    resizes_with_pillow: bool  # If so, `pixels` arrive at the resized size.

    def class_names(self) -> list[str]: ...

    def __call__(self, batch: Sequence[NetworkInput]) -> dict[str, Tensor]:
        """The arrays of `Regions` with a leading batch axis, padded, plus `num_regions` and `finite`, both (B,)."""


def equal_shape_groups(batch: Sequence[NetworkInput]) -> Iterator[list[int]]:
    """Positions of the images that a backbone can take together. Padding to one shape would change its results."""
    groups = defaultdict(list)
    for position, image in enumerate(batch):
        groups[image.resized].append(position)
    return iter(groups.values())


def given_boxes(batch: Sequence[NetworkInput], device: torch.device) -> tuple[Tensor, Tensor] | None:
    """The user's boxes, (B, N, 4), and which of them are real, (B, N); None if the network is to find its own."""
    boxes = [image.boxes for image in batch if image.boxes is not None]
    if not boxes:
        return None
    padded = pad_sequence([*boxes, torch.zeros(1, 4)], batch_first=True)[:-1]  # N is at least 1.
    valid = torch.arange(padded.shape[1]) < torch.tensor([len(some) for some in boxes])[:, None]
    return upload(padded, device), upload(valid, device)


class BoxScale:
    """Moves a batch's (B, N, 4) boxes between the pictures' own pixels and the resized ones."""

    def __init__(self, batch: Sequence[NetworkInput], device: torch.device) -> None:
        sides = torch.tensor([(image.size, image.resized) for image in batch], dtype=torch.float32)
        self.source, self.resized = upload(sides.repeat(1, 1, 2), device).split(1, dim=1)  # Each (B, 1, 4).

    def to_source(self, boxes: Tensor) -> Tensor:
        return torch.minimum(boxes * (self.source / self.resized), self.source)

    def to_resized(self, boxes: Tensor) -> Tensor:
        return torch.minimum(boxes.clamp(min=0) * (self.resized / self.source), self.resized)


def pooled_grid(feature_map: Tensor) -> Tensor:
    """(C, h, w) -> (8, 8, C) float32."""
    return F.adaptive_avg_pool2d(feature_map[None].float(), GRID_SIDE)[0].permute(1, 2, 0)


def take_best(confidence: Tensor, count: int, *tensors: Tensor) -> list[Tensor]:
    """From each (B, P, ...) tensor, the `count` most confident entries, best first; ties go to the lower index."""
    best = confidence.argsort(dim=1, descending=True, stable=True)[:, :count]
    images = torch.arange(len(best), device=best.device)[:, None]
    return [tensor[images, best] for tensor in tensors]


def chosen_regions(
    boxes: Tensor, valid: Tensor, features: Tensor, probabilities: Tensor, grid: Tensor, count: int | None
) -> tuple[dict[str, Tensor], Tensor]:
    """An R-CNN's output, from (B, P, ...) proposals: the best `count`, or all in order. Also their probabilities."""
    finite = (probabilities.sum(dim=(1, 2)) + grid.sum(dim=(1, 2, 3))).isfinite()
    if count and valid.shape[1]:
        confidence = caffe_confidence(boxes, probabilities[..., :-1], valid)
        boxes, features, probabilities, valid = take_best(confidence, count, boxes, features, probabilities, valid)
    result = {"features": features, "boxes": boxes, "grid": grid, "num_regions": valid.sum(dim=1), "finite": finite}
    result["scores"], result["classes"] = probabilities[..., :-1].max(dim=-1)
    return result, probabilities
