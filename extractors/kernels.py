"""Frozen convolutions and linear maps, each on the fastest kernel that torch has for the device.

On a CPU that is oneDNN, with the residual and the activation fused in. torch's own matrix product goes
through MKL, which is less than half as fast on AMD processors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def has_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and torch.backends.mkldnn.is_available()


class Conv:
    """relu(convolution + bias + residual) on channels-last maps, padded by half the kernel."""

    def __init__(self, weight: Tensor, bias: Tensor, *, stride: int = 1, groups: int = 1, relu: bool = True) -> None:
        self.bias = bias
        self.relu = relu
        self.padding = [weight.shape[-1] // 2] * 2
        self.stride = [stride] * 2
        self.groups = groups
        self.fused = has_onednn(weight)
        self.weight = weight.contiguous(memory_format=torch.channels_last)

    def pack_for_rows(self, count: int) -> None:
        """Saves laying out the weights on each call. The layout depends on the input's shape, and any other is slow."""
        if self.fused:
            shape = [1, self.weight.shape[1] * self.groups, count, 1]
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self._geometry, shape)

    @property
    def _geometry(self) -> tuple[list[int], list[int], list[int], int]:
        return self.padding, self.stride, [1, 1], self.groups

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """(N, C, H, W) -> (N, C', H', W'). The result may overwrite `residual`."""
        if not self.fused:
            y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding, groups=self.groups)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if self.relu else y
        operands = (x, self.weight, self.bias, *self._geometry)
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*operands, "relu" if self.relu else "none", [], "")
        activation = "relu" if self.relu else None
        return torch.ops.mkldnn._convolution_pointwise_.binary(residual, *operands, "add", 1.0, activation, [], None)

    def rows(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """A 1x1 convolution as a linear map: contiguous (N, C) -> (N, C')."""
        y = self(_as_map(x), None if residual is None else _as_map(residual))
        return y.permute(0, 2, 3, 1).reshape(len(x), -1)


def _as_map(rows: Tensor) -> Tensor:
    return rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
