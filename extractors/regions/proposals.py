"""The region proposal network, up to its non-maximum suppression."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from extractors.kernels import Conv
from extractors.regions.resnet import STRIDE, Weights

_CANDIDATES = 6000
_LARGEST_LOG_GROWTH = math.log(1000 / 16)
_ANCHORS_KEY = "proposal_generator.anchor_generator.cell_anchors.0"


def _formula_anchors(sizes: tuple[int, ...]) -> Tensor:
    shapes = [(size / math.sqrt(ratio), size * math.sqrt(ratio)) for size in sizes for ratio in (0.5, 1, 2)]
    return torch.tensor([(-width / 2, -height / 2, width / 2, height / 2) for width, height in shapes])


class ProposalNetwork:
    def __init__(self, weights: Weights, *, width: int, anchor_sizes: tuple[int, ...], formula_is_safe: bool) -> None:
        count = 3 * len(anchor_sizes)
        if formula_is_safe and _ANCHORS_KEY not in weights.checkpoint:
            anchors = _formula_anchors(anchor_sizes)
        else:
            anchors = weights.checkpoint.take(_ANCHORS_KEY, count, 4)
        self.anchors = anchors.to(weights.device)  # (A, 4)
        head = "proposal_generator.rpn_head"
        self.hidden = Conv(*weights.biased(f"{head}.conv", width, 1024, 3, 3))
        self.objectness = weights.biased(f"{head}.objectness_logits", count, width, 1, 1, dtype=torch.float32)
        self.deltas = weights.biased(f"{head}.anchor_deltas", 4 * count, width, 1, 1, dtype=torch.float32)

    def __call__(self, maps: Tensor, width: int, height: int) -> tuple[Tensor, Tensor]:
        """(B, 1024, h, w) -> the best boxes in order, (B, 6000, 4), padded with empty ones; (B,) all finite."""
        hidden = self.hidden(maps).float()
        logits = F.conv2d(hidden, *self.objectness).permute(0, 2, 3, 1).flatten(1)  # (B, h w A)
        deltas = F.conv2d(hidden, *self.deltas).permute(0, 2, 3, 1).reshape(len(maps), -1, 4)
        best = logits.argsort(dim=1, descending=True, stable=True)[:, :_CANDIDATES]
        deltas = deltas.take_along_dim(best[..., None], dim=1)

        cell, anchors = best // len(self.anchors), self.anchors[best % len(self.anchors)]
        origin = STRIDE * torch.stack([cell % maps.shape[3], cell // maps.shape[3]], dim=-1)
        sides = anchors[..., 2:] - anchors[..., :2]
        centres = anchors[..., :2] + origin + sides / 2 + deltas[..., :2] * sides
        half_sides = sides * deltas[..., 2:].clamp(max=_LARGEST_LOG_GROWTH).exp() / 2
        boxes = torch.cat([centres - half_sides, centres + half_sides], dim=-1)
        boxes[..., 0::2].clamp_(0, width)
        boxes[..., 1::2].clamp_(0, height)
        return F.pad(boxes, (0, 0, 0, _CANDIDATES - boxes.shape[1])), logits.isfinite().all(dim=1)
