"""Convolutions and linear maps, each on the fastest kernel that torch has for the device.

On a CPU that is oneDNN, with the residual and the activation fused in. torch's own matrix product goes
through MKL, which is less than half as fast on AMD processors.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TYPICAL_ROWS = 256


def has_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and torch.backends.mkldnn.is_available()


class Conv:
    """A frozen relu(convolution + bias + residual) on channels-last maps, padded by half the kernel."""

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


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, with no gradient. The weight may be a transposed view."""
    if has_onednn(x) and x.numel() and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def summed_outer_product(first: Tensor, second: Tensor) -> Tensor:
    """(N, A) and (N, B) -> (A, B). oneDNN copies its left operand to transpose it, so that is the narrower one."""
    return product(first.T, second.T) if first.shape[1] <= second.shape[1] else product(second.T, first.T).T


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        gradient = gradient.contiguous()
        return (
            product(gradient, weight.T) if needs_x else None,
            summed_outer_product(gradient, x) if needs_weight else None,
            gradient.sum(dim=0) if needs_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, gradients included."""
    if has_onednn(x) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(x.reshape(-1, x.shape[-1]).contiguous(), weight, bias).view(*x.shape[:-1], len(weight))
    return F.linear(x, weight, bias)


class Linear(torch.nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class FrozenLinear:
    """A linear map whose weight is laid out for its kernel once."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight.contiguous(), bias
        if has_onednn(weight):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return product(x, self.weight, self.bias)


class Dropout(torch.nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        # On a CPU, torch draws one random number for each value. This cuts each draw into four.
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        is_kept = draws[: x.numel()].view(x.shape) >= round(self.p * 2**16) - 2**15
        return x * is_kept.view(torch.uint8).to(x.dtype).div_(1 - self.p)
