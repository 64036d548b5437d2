"""What a detector gives for one image. Imports no torch."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True, eq=False)
class Regions:
    """One image's N regions, best first, with no padding."""

    image_size: tuple[int, int]  # Upright width and height.
    features: np.ndarray  # (N, 2048)
    boxes: np.ndarray  # (N, 4) float32: x1, y1, x2, y2 in the upright picture's pixels.
    classes: np.ndarray  # (N,) int32: the best foreground class.
    scores: np.ndarray  # (N,) float32: its probability.
    grid: np.ndarray  # (8, 8, C): the backbone's map, average-pooled.
    attributes: np.ndarray | None = None  # (N,) int32
    attribute_scores: np.ndarray | None = None  # (N,) float32

    @property
    def num_regions(self) -> int:
        return len(self.boxes)


PER_REGION = ("features", "boxes", "classes", "scores", "attributes", "attribute_scores")


@dataclass(frozen=True)
class Labels:
    """Names by number. Empty where the detector has none, or they could not be had."""

    classes: list[str]
    attributes: list[str]
