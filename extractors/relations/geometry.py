"""What a pair of boxes says without any pixels. Boxes are (..., 4) shares of the picture, and broadcast together."""

import torch
from torch import Tensor

from extractors.regions.settings import GRID_SIDE

GEOMETRY_WIDTH = 20
_THINNEST = 1e-3


def pair_geometry(first: Tensor, second: Tensor) -> Tensor:
    """(..., 20): both boxes, and the second's offset, size and overlap relative to the first."""
    first, second = torch.broadcast_tensors(first, second)
    sides = [(box[..., 2:] - box[..., :2]).clamp(min=_THINNEST) for box in (first, second)]
    areas = [side.prod(dim=-1, keepdim=True) for side in sides]
    offset = (second[..., :2] + second[..., 2:] - first[..., :2] - first[..., 2:]) / 2
    shared_sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = shared_sides.clamp(min=0).prod(dim=-1, keepdim=True)
    parts = [2 * first - 1, 2 * second - 1, 2 * offset, 2 * offset.norm(dim=-1, keepdim=True)]
    parts += [(offset / side).asinh() for side in sides]
    parts += [(sides[1] / sides[0]).log() / 2, *(shared / whole for whole in (*areas, areas[0] + areas[1] - shared))]
    return torch.cat(parts, dim=-1)


def enclosing_weights(first: Tensor, second: Tensor) -> Tensor:
    """(..., 64): each grid cell's share of the area of the smallest box around both."""
    start = torch.minimum(first[..., :2], second[..., :2]).clamp(max=1 - _THINNEST)[..., None]  # (..., x or y, 1)
    end = torch.maximum(first[..., 2:], second[..., 2:])[..., None].maximum(start + _THINNEST)
    edges = torch.linspace(0, 1, GRID_SIDE + 1, dtype=first.dtype, device=first.device)
    across, down = (edges.clamp(start, end).diff() / (end - start)).unbind(dim=-2)
    return (down[..., :, None] * across[..., None, :]).flatten(-2)
