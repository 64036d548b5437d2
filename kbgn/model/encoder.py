"""The encoder, Eq. 1-18, for all of a dialog's rounds in one pass."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from extractors.relations.encoder import RelationEncoder, UnitInputLinear, unit_length
from kbgn.data.batches import Context, Tree
from kbgn.model.config import ModelConfig
from kbgn.model.graph import GraphBlock, IntraGraph, Nodes
from kbgn.model.lstm import TreeLSTM
from kbgn.model.storage import Fusion, Storage, Stored
from kbgn.model.words import Words
from kbgn.presets import PRESETS, Edges


class Encoded(NamedTuple):
    knowledge: Tensor  # (B, T, D): K of Eq. 18, after tanh.
    unsquashed: Tensor  # The same, before it.
    vision: Stored | None
    text: Stored
    gate: Tensor | None  # (B, T, 3D): Eq. 17, over the query, vision and text. A blind model's has no vision part.


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig, word_width: int) -> None:
        super().__init__()
        parts, width, dropout, shape = PRESETS[config.preset], config.width, config.dropout, config.regions

        block = partial(GraphBlock, width=width, dropout=dropout, direct_edges=parts.direct_edges)

        def graph(edges: Edges, edge_width: int) -> IntraGraph:
            return IntraGraph(block(edges, edge_width=edge_width), residual=parts.residual)

        def storage(edges: Edges | None, table_shape: tuple[int, ...]) -> Storage:
            return Storage(block(edges, table_shape=table_shape) if edges and shape else None, width, dropout)

        self.query_lstm = TreeLSTM(word_width, width, dropout)
        self.history_lstm = TreeLSTM(word_width, width, dropout)
        self.text_graph = graph("joined", width) if parts.text_graph else None
        self.text_storage = storage(parts.to_text, config.table_shape[::-1])
        self.retrieval = Fusion(3 if shape else 2, width, dropout, gated=parts.retrieval_gate)
        self.relations = None
        if shape:
            self.project_regions = UnitInputLinear(shape.feature_width, width)
            self.vision_graph = graph("given", config.edge_width) if parts.vision_graph else None
            self.vision_storage = storage(parts.to_vision, config.table_shape)
            if parts.vision_graph and not config.imported_edges:
                self.relations = RelationEncoder(shape, config.edge_width)

    def forward(self, words: Words, context: Context) -> Encoded:
        def read(lstm: TreeLSTM, tree: Tree) -> Tensor:
            return lstm.last_states(words(tree.words, tree.contextual), tree).unflatten(0, (-1, context.rounds))

        query = read(self.query_lstm, context.queries)  # (B, T, D)
        # History line 0 is the caption and line t is round t with its answer, so a round sees the lines up to its own.
        is_past = torch.ones(1, context.rounds, context.rounds, dtype=torch.bool, device=query.device).tril()
        history = Nodes(read(self.history_lstm, context.history)[:, None], is_past)
        if self.text_graph is not None:
            history = self.text_graph(query, history)
        regions = self._regions(query, context)
        vision = self.vision_storage(query, regions, history) if regions else None
        text = self.text_storage(query, history, regions)
        knowledge, gate = self.retrieval(query, *([vision.vector] if vision else []), text.vector)  # Eq. 17-18
        return Encoded(knowledge.tanh(), knowledge, vision, text, gate)

    def _regions(self, query: Tensor, context: Context) -> Nodes | None:
        if context.regions is None:
            return None
        vectors = self.project_regions(unit_length(context.regions.features, self.project_regions.weight))
        nodes = Nodes(vectors[:, None], context.regions.valid[:, None])
        if self.vision_graph is None:
            return nodes
        edges = context.edges
        if edges is None:
            assert self.relations is not None
            edges, _ = self.relations(context.regions)
        return self.vision_graph(query, nodes, edges.to(vectors.dtype))  # Eq. 1-4
