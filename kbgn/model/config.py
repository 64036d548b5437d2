"""Everything that sets the model's shape."""

import msgspec

from extractors.relations.inputs import RegionShape
from kbgn.presets import Preset
from kbgn.settings import Decoder


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    preset: Preset = "kbgn"
    decoder: Decoder = "disc"
    width: int = 512
    dropout: float = 0.5
    vocabulary_size: int
    embedding_width: int = 300  # GloVe's, or that of the embedding learned in its place.
    elmo_width: int = 0
    word_width: int = 300  # ELMo's, after its projection.
    regions: RegionShape | None = None  # None for a blind model.
    edge_width: int = 512  # Of the vision graph.
    imported_edges: bool = False  # Then the model has no relationship encoder.
    table_shape: tuple[int, int] = (36, 10)  # The regions and history lines that have their own row in an edge table.
