"""Eq. 1-4 and Eq. 5-8, which are one block: query-guided relation selection, then graph convolution.

Every W in it is linear, so it folds exactly into dot products with vectors made from the query. Biases that a softmax
cancels are left out. I centre nodes, J neighbours; nodes that are the same in every round have 1 in place of T.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from extractors.kernels import Dropout, Linear, linear
from kbgn.presets import Edges


class Nodes(NamedTuple):
    vectors: Tensor  # (B, T or 1, count, D)
    valid: Tensor  # (B, T or 1, count) bool


class Convolved(NamedTuple):
    vectors: Tensor  # (B, T, I, D)
    selection: Tensor | None  # (B, T, I, J): alpha of Eq. 1, or gamma of Eq. 5.
    weights: Tensor  # (B, T, I, J): beta of Eq. 3, or delta of Eq. 7.


def dot(per_round: Tensor, nodes: Tensor) -> Tensor:
    """(B, T, D) and (B, T or 1, count, D) -> (B, T, count)"""
    return torch.einsum("btd,btnd->btn", per_round, nodes)


def masked_softmax(logits: Tensor, valid: Tensor) -> Tensor:
    """A finite floor keeps a row of nothing but padding from turning into NaN."""
    return logits.masked_fill(~valid, torch.finfo(logits.dtype).min).softmax(dim=-1) * valid


def score_vector(width: int) -> nn.Parameter:
    """A linear map to one number."""
    return nn.Parameter(torch.empty(width).uniform_(-(width**-0.5), width**-0.5))


class GraphBlock(nn.Module):
    def __init__(
        self,
        edges: Edges,
        width: int,
        dropout: float,
        *,
        edge_width: int = 0,
        table_shape: tuple[int, ...] = (),
        direct_edges: bool = False,
    ) -> None:
        super().__init__()
        self.edges, self.width, self.direct_edges = edges, width, direct_edges
        edge_width = 0 if edges == "unlabelled" else edge_width or width
        self.dropout = Dropout(dropout)
        self.w3 = Linear(width + edge_width, width, bias=False)
        self.w_v = score_vector(width)
        if edges != "unlabelled":
            self.w1 = Linear(width, width)
            self.w2 = Linear(edge_width, width, bias=False)
            self.w_e = score_vector(width)
        if edges == "joined":
            self.join = Linear(2 * width, width)
        if edges == "table":
            self.table = nn.Parameter(torch.randn(*table_shape, width))

    def forward(self, query: Tensor, centres: Tensor, neighbours: Nodes, edges: Tensor | None = None) -> Convolved:
        """query (B, T, D), centres (B, T or 1, I, D), edges (B, I, J, edge width)"""
        query, keys, valid = self.dropout(query), self.dropout(neighbours.vectors), neighbours.valid[:, :, None]
        for_node, for_edge = linear(self.w_v * query, self.w3.weight.T).tensor_split([self.width], dim=-1)
        logits, selection = dot(for_node, keys)[:, :, None], None  # (B, T, 1, J)
        if self.edges != "unlabelled":
            for_selection = linear(self.w_e * self.w1(query), self.w2.weight.T)
            vectors = torch.stack([for_selection, for_edge], dim=2)
            selection_logits, edge_logits = self._dot_edges(vectors, centres, keys, edges).unbind(dim=2)
            selection = masked_softmax(selection_logits, valid)  # Eq. 1, 5
            logits = logits + selection * edge_logits  # Eq. 2, 6
            if self.direct_edges:  # As printed, an edge counts only times its alpha, which starts near 1 / J.
                logits = logits + selection_logits
        weights = masked_softmax(logits, valid).expand(-1, -1, centres.shape[2], -1)  # Eq. 3, 7
        return Convolved(torch.einsum("btij,btjd->btid", weights, neighbours.vectors), selection, weights)  # Eq. 4, 8

    def _dot_edges(self, vectors: Tensor, centres: Tensor, neighbours: Tensor, edges: Tensor | None) -> Tensor:
        """Each of (B, T, 2, edge width) with each edge: (B, T, 2, I, J)."""
        if edges is not None:
            return torch.einsum("btvd,bijd->btvij", vectors, self.dropout(edges))
        if self.edges == "table":  # Nodes past the table's end share its last row or column.
            table: Tensor = self.table
            for axis, nodes in enumerate((centres, neighbours)):
                places = torch.arange(nodes.shape[2], device=table.device).clamp(max=table.shape[axis] - 1)
                table = table.index_select(axis, places)
            return torch.einsum("btvd,ijd->btvij", vectors, table)
        # An edge is P [c_i, x_j] + b, so its dot product is a term in i plus a term in j, and no edge is ever formed.
        for_centre, for_neighbour = linear(vectors, self.join.weight.T).split(self.width, dim=-1)
        centres = self.dropout(centres)
        by_centre = torch.einsum("btvd,btid->btvi", for_centre, centres) + (vectors @ self.join.bias)[..., None]
        return by_centre[..., None] + torch.einsum("btvd,btjd->btvj", for_neighbour, neighbours)[..., None, :]


class IntraGraph(nn.Module):
    """A modality's own graph. As printed, it replaces each node with a mean of all, so the nodes become alike."""

    def __init__(self, block: GraphBlock, *, residual: bool) -> None:
        super().__init__()
        self.block = block
        self.message = Linear(block.width, block.width) if residual else None
        self.norm = nn.LayerNorm(block.width) if residual else None

    def forward(self, query: Tensor, nodes: Nodes, edges: Tensor | None = None) -> Nodes:
        vectors = self.block(query, nodes.vectors, nodes, edges).vectors
        if self.message is not None and self.norm is not None:
            vectors = self.norm(nodes.vectors + self.message(vectors))
        return Nodes(vectors, nodes.valid)
