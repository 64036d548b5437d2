"""ResNet-101 up to res4, with each batch norm folded into its convolution."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from extractors.kernels import Conv
from extractors.regions.checkpoint import Checkpoint

STRIDE = 16
_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Weights:
    """A checkpoint, read onto one device in one precision."""

    checkpoint: Checkpoint
    device: torch.device
    dtype: torch.dtype

    def biased(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        weight, bias = self.checkpoint.take(f"{name}.weight", *shape), self.checkpoint.take(f"{name}.bias", shape[0])
        return weight.to(self.device, dtype or self.dtype), bias.to(self.device, dtype or self.dtype)

    def folded(self, name: str, outputs: int, inputs: int, kernel: int) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that equals the stored convolution and its batch norm."""
        weight = self.checkpoint.take(f"{name}.weight", outputs, inputs, kernel, kernel)
        gain, shift, mean, variance = (
            self.checkpoint.take(f"{name}.norm.{part}", outputs)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / (variance + _NORM_EPSILON).sqrt()
        weight, bias = weight * scale[:, None, None, None], shift - mean * scale
        return weight.to(self.device, self.dtype), bias.to(self.device, self.dtype)


class Bottleneck:
    def __init__(self, weights: Weights, name: str, inputs: int, width: int, stride: int) -> None:
        self.reduce = Conv(*weights.folded(f"{name}.conv1", width, inputs, 1), stride=stride)
        self.spatial = Conv(*weights.folded(f"{name}.conv2", width, width, 3))
        self.expand = Conv(*weights.folded(f"{name}.conv3", 4 * width, width, 1))
        self.shortcut = None
        if inputs != 4 * width:
            self.shortcut = Conv(*weights.folded(f"{name}.shortcut", 4 * width, inputs, 1), stride=stride, relu=False)

    def __call__(self, x: Tensor) -> Tensor:
        """Overwrites x."""
        return self.expand(self.spatial(self.reduce(x)), residual=self.shortcut(x) if self.shortcut else x)


class Backbone:
    def __init__(self, weights: Weights, *, caffe_pooling: bool) -> None:
        self.caffe_pooling = caffe_pooling
        self.stem = Conv(*weights.folded("backbone.stem.conv1", 64, 3, 7), stride=2)
        self.blocks = []
        inputs = 64
        for stage, count, width, stride in (("res2", 3, 64, 1), ("res3", 4, 128, 2), ("res4", 23, 256, 2)):
            for index in range(count):
                name = f"backbone.{stage}.{index}"
                self.blocks.append(Bottleneck(weights, name, inputs, width, stride if index == 0 else 1))
                inputs = 4 * width

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 1024, H / 16, W / 16), both channels-last."""
        x = self.stem(pixels)
        x = F.max_pool2d(x, 3, 2, padding=0 if self.caffe_pooling else 1, ceil_mode=self.caffe_pooling)
        for block in self.blocks:
            x = block(x)
        return x
