"""The two decoders of Das et al. (2017). Both read static word vectors only. R rounds, K options."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from extractors.kernels import Dropout, Linear
from extractors.text.tokens import MAX_TOKENS
from kbgn.data.batches import Replies, Tree
from kbgn.data.vocabulary import END, START, UNKNOWN
from kbgn.model.config import ModelConfig
from kbgn.model.lstm import LAYERS, TreeLSTM
from kbgn.model.words import Words

_CPU_LOGITS_PER_PASS, _GPU_LOGITS_PER_PASS = 1 << 22, 1 << 28


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class DiscriminativeDecoder(nn.Module):
    def __init__(self, config: ModelConfig, word_width: int) -> None:
        super().__init__()
        self.lstm = TreeLSTM(word_width, config.width, config.dropout)

    def encode(self, words: Words, sentences: Tree) -> Tensor:
        """(sentences, D)"""
        return self.lstm.last_states(words(sentences.words), sentences)

    @staticmethod
    def scores(knowledge: Tensor, encoded: Tensor, options: Tensor) -> Tensor:
        """(R, D), (sentences, D) and (R, K) sentence numbers -> (R, K). Equal options get exactly equal scores."""
        return (F.embedding(options, encoded) * _at_least_float32(knowledge)[:, None]).sum(dim=-1)


class GenerativeDecoder(nn.Module):
    def __init__(self, config: ModelConfig, word_width: int) -> None:
        super().__init__()
        self.lstm = TreeLSTM(word_width, config.width, config.dropout)
        self.dropout = Dropout(config.dropout)
        self.output = Linear(config.width, config.vocabulary_size)

    def log_probabilities(self, words: Words, knowledge: Tensor, replies: Replies) -> Tensor:
        """Of each reply's tokens and its end, summed: (R, D) -> (replies,)."""
        states = self.dropout(self.lstm(words(replies.tree.words), replies.tree, knowledge))
        step = max(1, (_CPU_LOGITS_PER_PASS if states.is_cpu else _GPU_LOGITS_PER_PASS) // self.output.out_features)
        # The softmax's denominator is the costly part, and is taken once for each distinct prefix.
        totals = torch.cat([_at_least_float32(self.output(part)).logsumexp(dim=1) for part in states.split(step)])
        chosen = F.embedding(replies.node, states) * F.embedding(replies.target, self.output.weight)
        logits = chosen.sum(dim=1) + self.output.bias.index_select(0, replies.target)
        by_token = F.pad(logits - totals.index_select(0, replies.node), (1, 0))
        return by_token.index_select(0, replies.steps.flatten()).view_as(replies.steps).sum(dim=1)

    def write(self, words: Words, knowledge: Tensor, beams: int) -> list[tuple[list[int], float]]:
        """Beam search from one round's (D,) knowledge: whole replies with their log-probabilities, best first."""
        state = knowledge.expand(LAYERS, 1, -1).contiguous()
        memory, last = torch.zeros_like(state), torch.tensor([START], device=state.device)
        scores, prefixes = state.new_zeros(1), [[]]  # type: tuple[Tensor, list[list[int]]]
        finished: list[tuple[list[int], float]] = []
        for length in range(MAX_TOKENS + 1):
            top, (state, memory) = self.lstm.cells(words(last)[None], (state, memory))
            following = scores[:, None] + self.output(top[0]).log_softmax(dim=1)
            if length:
                finished += zip(prefixes, following[:, END].tolist(), strict=True)
                finished = sorted(finished, key=lambda reply: -reply[1])[:beams]
            following[:, [START, END, UNKNOWN]] = -torch.inf
            scores, best = following.flatten().topk(min(beams, int(following.isfinite().sum())))
            if len(finished) == beams and scores[0] < finished[-1][1]:  # Scores only fall as a reply grows.
                break
            beam, last = best // following.shape[1], best % following.shape[1]
            prefixes = [[*prefixes[number], word] for number, word in zip(beam.tolist(), last.tolist(), strict=True)]
            state, memory = state[:, beam], memory[:, beam]
        return finished
