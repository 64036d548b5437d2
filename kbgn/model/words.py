"""Word vectors: fine-tuned GloVe, joined with a projection of frozen ELMo."""

import torch
from torch import Tensor, nn

from extractors.kernels import Dropout, Linear
from kbgn.model.config import ModelConfig


class Words(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary_size, config.embedding_width)
        nn.init.normal_(self.embedding.weight, std=0.4)  # About GloVe's spread.
        self.elmo = nn.Parameter(torch.zeros(config.vocabulary_size, config.elmo_width), requires_grad=False)
        self.project_elmo = Linear(config.elmo_width, config.word_width) if config.elmo_width else None
        self.dropout = Dropout(config.dropout)
        self.width = config.embedding_width + (config.word_width if config.elmo_width else 0)

    def forward(self, words: Tensor, contextual: Tensor | None = None) -> Tensor:
        """(n,) -> (n, width). Contextual vectors, (n, ELMo's width), take the place of the static ones."""
        embedded = self.embedding(words)
        if self.project_elmo is None:
            return embedded
        elmo = self.elmo[words] if contextual is None else contextual.to(embedded.dtype)
        return torch.cat([embedded, self.project_elmo(self.dropout(elmo))], dim=1)
