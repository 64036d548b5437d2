"""The whole model, and its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kbgn.data.batches import Context, TrainingBatch
from kbgn.model.config import ModelConfig
from kbgn.model.decoders import DiscriminativeDecoder, GenerativeDecoder
from kbgn.model.encoder import Encoded, Encoder
from kbgn.model.words import Words

TANH_RANGE = 2


class KBGN(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.words = Words(config)
        self.encoder = Encoder(config, self.words.width)
        self.disc = DiscriminativeDecoder(config, self.words.width) if config.decoder != "gen" else None
        self.gen = GenerativeDecoder(config, self.words.width) if config.decoder != "disc" else None

    @property
    def device(self) -> torch.device:
        return self.words.elmo.device

    def encode(self, context: Context) -> Encoded:
        return self.encoder(self.words, context)

    def forward(self, batch: TrainingBatch) -> Tensor:
        """This batch's share of the step's loss: cross-entropy per round for options, plus per token for replies."""
        encoded = self.encode(batch.context)
        knowledge = encoded.knowledge.flatten(0, 1)  # (B T, D)
        losses = []
        if self.disc is not None and (choices := batch.choices):
            options = self.disc.encode(self.words, choices.sentences)
            scores = self.disc.scores(knowledge.index_select(0, choices.rounds), options, choices.options)
            scores = scores.masked_fill(~choices.valid, torch.finfo(scores.dtype).min / 2)
            losses.append(F.cross_entropy(scores, choices.target.to(scores.dtype), reduction="sum") / batch.round_count)
        if self.gen is not None and batch.replies:
            losses.append(-self.gen.log_probabilities(self.words, knowledge, batch.replies).sum() / batch.token_count)
            # This decoder first uses K as a bias, driving it into tanh's flat ends, where the encoder stops learning.
            excess = encoded.unsquashed.flatten(0, 1).index_select(0, batch.replies.rounds).abs() - TANH_RANGE
            losses.append(excess.relu().to(losses[-1].dtype).square().mean(dim=1).sum() / batch.token_count)
        return torch.stack(losses).sum()
