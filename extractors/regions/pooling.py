"""RoIPool and RoIAlign on channels-last maps, split in two around the head's first 1x1 convolutions.

A pooler offers `sources`, (S, C): far fewer rows than there are bins. The head applies its 1x1 convolutions to
those, and `bins` then spreads the result over the boxes, as 7x7 tiles. R boxes, in cells of the (h, w, C) map.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BINS = 14
TILE = 7


def cell_corners(boxes: Tensor) -> Tensor:
    """RoIPool sees only whole cells. Halves round up, as in C."""
    return (boxes + 0.5).floor()


class MaxPooler:
    """RoIPool. Bins that cover the same cells share one source.

    The VG head's 3x3 convolutions have dilation 2, so even and odd rows and columns never meet: a box is four tiles.
    """

    tiles_per_box = 4

    def __init__(self, feature_map: Tensor, boxes: Tensor) -> None:
        height, width, _ = feature_map.shape
        corners = cell_corners(boxes)
        top, bottom = (edge[:, :, None, :, None] for edge in _bin_edges(corners[:, 1], corners[:, 3], height))
        left, right = (edge[:, None, :, None, :] for edge in _bin_edges(corners[:, 0], corners[:, 2], width))
        radix = max(height, width) + 1
        windows = (((top * radix + bottom) * radix + left) * radix + right).flatten(1)  # (R, 2 2 7 7)
        if feature_map.is_cpu:
            windows, self._source_of_bin = windows.unique(return_inverse=True)
        else:  # How many are distinct would have to be read back from the device.
            self._source_of_bin = torch.arange(windows.numel(), device=windows.device).view_as(windows)
        self.sources = _window_maxima(feature_map, *(windows.flatten() // radix**k % radix for k in (3, 2, 1, 0)))

    def bins(self, sources: Tensor, boxes: slice) -> Tensor:
        return sources.index_select(0, self._source_of_bin[boxes].flatten())


def _bin_edges(first: Tensor, last: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, each bin's first cell and the one after its last: (R,) -> (R, 2, 7), even bins then odd."""
    cells = (last - first + 1).clamp(min=1)
    # A true division: a GPU divides by a scalar through its reciprocal, which moves edges that land on a whole cell.
    edges = (cells / torch.full_like(cells, BINS))[:, None] * torch.arange(BINS + 1, device=first.device)
    start, end = (
        (edge + first[:, None]).clamp(0, size).long().view(-1, TILE, 2).transpose(1, 2)
        for edge in (edges[:, :-1].floor(), edges[:, 1:].ceil())
    )
    return start, end


def _window_maxima(feature_map: Tensor, top: Tensor, bottom: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The maximum over each window, from the four overlapping power-of-two windows at its corners: (S,) -> (S, C)."""
    height, width, channels = feature_map.shape
    # No bin is longer than this, since a box spans at most two cells more than the map.
    levels_down, levels_across = ((math.ceil((size + 2) / BINS) + 1).bit_length() for size in (height, width))
    rows = feature_map.new_zeros(levels_down * levels_across * height * width + 1, channels)  # The last: empty bins.
    table = rows[:-1].view(levels_down, levels_across, height, width, channels)
    table[0, 0] = feature_map
    for level in range(1, levels_across):
        step, half = 2 ** (level - 1), table[0, level - 1]
        torch.maximum(half[:, :-step], half[:, step:], out=table[0, level, :, :-step])
    for level in range(1, levels_down):
        step, half = 2 ** (level - 1), table[level - 1]
        torch.maximum(half[:, :-step], half[:, step:], out=table[level, :, :-step])

    down, across = ((side + 0.5).log2().long().clamp(min=0) for side in (bottom - top, right - left))
    level_start = (down * levels_across + across) * height * width
    is_empty = (bottom <= top) | (right <= left)
    first, *others = (
        (level_start + y * width + x).masked_fill(is_empty, len(rows) - 1)
        for y in (top, bottom - 2**down)
        for x in (left, right - 2**across)
    )
    maxima = rows.index_select(0, first)
    for corner in others:
        maxima.clamp_(min=rows.index_select(0, corner))
    return maxima


class AlignPooler:
    """RoIAlign. It is a weighted mean of cells, so the cells themselves are the sources.

    The COCO head starts with stride 2, so only the even bins are ever read: a box is one tile.
    """

    tiles_per_box = 1

    def __init__(self, feature_map: Tensor, boxes: Tensor) -> None:
        height, width, _ = feature_map.shape
        self.sources = feature_map.flatten(0, 1)
        rows, down = _taps(align_weights(boxes[:, 1], boxes[:, 3], height, BINS)[:, ::2])
        columns, across = _taps(align_weights(boxes[:, 0], boxes[:, 2], width, BINS)[:, ::2])
        self._cells = (rows[:, :, None, :, None] * width + columns[:, None, :, None, :]).flatten(3)  # (R, 7, 7, taps)
        self._weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).flatten(3).to(feature_map.dtype)

    def bins(self, sources: Tensor, boxes: slice) -> Tensor:
        cells, weights = self._cells[boxes].flatten(0, 2), self._weights[boxes].flatten(0, 2)
        if not sources.is_cpu:  # A GPU is faster at one dense product than at gathering.
            return weights.new_zeros(len(cells), len(sources)).scatter_(1, cells, weights) @ sources
        used = weights > 0
        counts = used.sum(dim=1)
        return F.embedding_bag(
            cells[used], sources, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights[used]
        )


def align_weights(start: Tensor, end: Tensor, size: int, bins: int) -> Tensor:
    """Along one axis, each cell's share in each bin of an aligned, adaptively sampled RoIAlign: (R, bins, size)."""
    cells = torch.arange(size, device=start.device)
    bin_size = ((end - start) / torch.full_like(start, bins))[:, None, None]
    samples = bin_size.ceil().clamp(min=1)  # (R, 1, 1)
    bin_starts = start[:, None, None] - 0.5 + bin_size * torch.arange(bins, device=start.device)[:, None]
    weights = start.new_zeros(len(start), bins, size)
    for sample in range(math.ceil(size / bins) + 1):
        position = (bin_starts + (sample + 0.5) * bin_size / samples).clamp(0, size - 1)
        weights += (1 - (position - cells).abs()).clamp(min=0) * (sample < samples)
    return weights / samples


def _taps(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The few cells that a bin can touch, and their weights."""
    size = weights.shape[-1]
    values, cells = weights.topk(min(size, math.ceil(size / BINS) + 2), dim=-1)
    return cells, values
