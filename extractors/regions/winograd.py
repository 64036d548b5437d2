"""A padded 3x3 convolution of 7x7 tiles as Winograd's F(7, 3): 81 channel mixes per tile in place of 441.

The transform loses about one decimal digit, so it is for float32 only.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from extractors.kernels import Conv
from extractors.regions.pooling import TILE

# Found by search; their rounding error is a third of that of the textbook powers of two. The ninth point is infinity.
_POINTS = np.array([1, 0, -3, -4 / 3, -3 / 4, -1 / 3, 2 / 3, 2])
_SIZE = TILE + 2
TILES_PER_PASS = 48  # Enough to pay for reading the weights, few enough to stay in the cache.


def _evaluation(terms: int) -> np.ndarray:
    """Evaluates a polynomial of that many terms at every point: (9, terms)."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


class WinogradConv:
    """relu(convolution + bias) on (tiles 7 7, C) rows."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        outputs, inputs = weight.shape[:2]
        self.to_points = torch.tensor(np.linalg.inv(_evaluation(_SIZE)).T[:, 1:-1]).float()  # (9, 7): padding is 0.
        self.from_points = torch.tensor(_evaluation(TILE).T).float()  # (7, 9)
        kernel_to_points = torch.tensor(np.kron(_evaluation(3), _evaluation(3))).float()  # (81, 9)
        mixes = kernel_to_points @ weight.reshape(outputs * inputs, 9).T
        biases = bias.new_zeros(_SIZE**2, outputs)
        biases[0] = bias  # The point 1 reaches every output with weight 1.
        self.mix = Conv(mixes.view(-1, inputs, 1, 1), biases.flatten(), groups=_SIZE**2, relu=False)
        self.mix.pack_for_rows(TILES_PER_PASS)

    def __call__(self, rows: Tensor) -> Tensor:
        tiles = len(rows) // TILE**2
        at_points = _along_both_axes(self.to_points, rows, tiles).view(tiles, -1)
        if tiles < TILES_PER_PASS:
            at_points = F.pad(at_points, (0, 0, 0, TILES_PER_PASS - tiles))
        mixed = self.mix.rows(at_points)[:tiles]
        return _along_both_axes(self.from_points, mixed, tiles).view(len(rows), -1).relu_()


def _along_both_axes(matrix: Tensor, x: Tensor, tiles: int) -> Tensor:
    outputs, inputs = matrix.shape
    x = torch.bmm(matrix.expand(tiles, -1, -1), x.view(tiles, inputs, -1))
    return torch.bmm(matrix.expand(tiles * outputs, -1, -1), x.view(tiles * outputs, inputs, -1))
