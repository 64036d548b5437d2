"""Knowledge Storage, Eq. 5-16: one modality's nodes, bridged to the other's and pooled into one vector a round."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from extractors.kernels import Dropout, Linear, linear
from kbgn.model.graph import Convolved, GraphBlock, Nodes, dot, masked_softmax, score_vector


class Stored(NamedTuple):
    vector: Tensor  # (B, T, D)
    attention: Tensor  # (B, T, count): mu of Eq. 13 or, with no bridge, eta of Eq. 11.
    bridge: Convolved | None


class Fusion(nn.Module):
    """W (sigmoid(W' x) * x) for a joined x: Eq. 9-10, 15-16 and 17-18. With no gate, W x."""

    def __init__(self, parts: int, width: int, dropout: float, *, gated: bool = True) -> None:
        super().__init__()
        self.gate = Linear(parts * width, parts * width) if gated else None
        self.dropout = Dropout(dropout)
        self.output = Linear(parts * width, width)

    def forward(self, *parts: Tensor) -> tuple[Tensor, Tensor | None]:
        """The result, and the gate."""
        joined = torch.cat(torch.broadcast_tensors(*parts), dim=-1)
        gate = None if self.gate is None else self.gate(joined).sigmoid()
        return self.output(self.dropout(joined if gate is None else gate * joined)), gate


class Pooling(nn.Module):
    """Eq. 11-12 and 13-14, folded as the graph block is."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.w8 = Linear(width, width, bias=False)
        self.w_e = score_vector(width)

    def forward(self, query: Tensor, nodes: Nodes) -> tuple[Tensor, Tensor]:
        """The pooled vector, (B, T, D), and the weights."""
        for_node = linear(self.w_e * self.dropout(query), self.w8.weight.T)
        weights = masked_softmax(dot(for_node, nodes.vectors), nodes.valid)
        return torch.einsum("btn,btnd->btd", weights, nodes.vectors), weights


class Storage(nn.Module):
    def __init__(self, bridge: GraphBlock | None, width: int, dropout: float) -> None:
        super().__init__()
        self.bridge = bridge
        self.pool_own = Pooling(width, dropout)
        if bridge:
            self.local_gate = Fusion(2, width, dropout)
            self.pool_local = Pooling(width, dropout)
            self.global_gate = Fusion(2, width, dropout)

    def forward(self, query: Tensor, nodes: Nodes, others: Nodes | None) -> Stored:
        own, attention = self.pool_own(query, nodes)  # Eq. 11-12
        if self.bridge is None:
            return Stored(own, attention, None)
        bridged = self.bridge(query, nodes.vectors, others)  # Eq. 5-8
        local, _ = self.local_gate(nodes.vectors, bridged.vectors)  # Eq. 9-10
        crossed, attention = self.pool_local(query, Nodes(local, nodes.valid))  # Eq. 13-14
        return Stored(self.global_gate(own, crossed)[0], attention, bridged)  # Eq. 15-16
