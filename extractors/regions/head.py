"""res5 over each box, where most of a detector's time goes. Activations are (tiles 7 7, C) rows throughout."""

from collections.abc import Callable

import torch
from torch import Tensor

from extractors.kernels import Conv
from extractors.regions.pooling import TILE, AlignPooler, MaxPooler
from extractors.regions.resnet import STRIDE, Weights
from extractors.regions.settings import FEATURE_WIDTH
from extractors.regions.winograd import TILES_PER_PASS, WinogradConv

_WIDTH = 512
_GPU_TILES_PER_PASS = 2048


def _tile_conv(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    if weight.is_cpu and weight.dtype == torch.float32:
        return WinogradConv(weight, bias)
    conv = Conv(weight, bias)
    return lambda rows: conv(rows.view(-1, TILE, TILE, _WIDTH).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(0, 2)


class RegionHead:
    def __init__(self, weights: Weights, pooler: type[MaxPooler | AlignPooler]) -> None:
        self.pooler = pooler
        blocks = [f"roi_heads.res5.{index}" for index in range(3)]
        # These two come before the pooler's `bins`, so the first ReLU has to wait.
        self.shortcut = Conv(*weights.folded(f"{blocks[0]}.shortcut", FEATURE_WIDTH, 1024, 1), relu=False)
        self.first_reduce = Conv(*weights.folded(f"{blocks[0]}.conv1", _WIDTH, 1024, 1), relu=False)
        self.reduce = [Conv(*weights.folded(f"{block}.conv1", _WIDTH, FEATURE_WIDTH, 1)) for block in blocks[1:]]
        self.spatial = [_tile_conv(*weights.folded(f"{block}.conv2", _WIDTH, _WIDTH, 3)) for block in blocks]
        self.expand = [Conv(*weights.folded(f"{block}.conv3", FEATURE_WIDTH, _WIDTH, 1)) for block in blocks]

    def __call__(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """(1024, h, w) and (R, 4) boxes within the resized picture -> (R, 2048) float32."""
        pooler = self.pooler(feature_map.permute(1, 2, 0).contiguous(), boxes / STRIDE)
        shortcut, reduced = self.shortcut.rows(pooler.sources), self.first_reduce.rows(pooler.sources)
        step = (TILES_PER_PASS if boxes.is_cpu else _GPU_TILES_PER_PASS) // pooler.tiles_per_box
        features = []
        for start in range(0, len(boxes), step):
            part = slice(start, start + step)
            hidden = self.spatial[0](pooler.bins(reduced, part).relu_())
            x = self.expand[0].rows(hidden, residual=pooler.bins(shortcut, part))
            for reduce, spatial, expand in zip(self.reduce, self.spatial[1:], self.expand[1:], strict=True):
                x = expand.rows(spatial(reduce.rows(x)), residual=x)
            features.append(x.view(-1, pooler.tiles_per_box * TILE**2, FEATURE_WIDTH).mean(dim=1, dtype=torch.float32))
        return torch.cat(features)
