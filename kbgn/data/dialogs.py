"""A dialog file's text and images, in a run's vocabulary, as batches. Images are read only when asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from extractors.text.dense import Relevances
from extractors.text.stored import ContextualVectors
from extractors.text.tokenized import TokenizedDialogs
from kbgn.data.batches import (
    Choices,
    Context,
    Conversation,
    Replies,
    Sentence,
    TrainingBatch,
    Tree,
    context_batch,
    replies_batch,
    sentence_tree,
)
from kbgn.data.images import DialogImages
from kbgn.data.vocabulary import START, Vocabulary
from kbgn.settings import Decoder


@dataclass(frozen=True, eq=False)
class DialogData:
    text: TokenizedDialogs
    vocabulary: Vocabulary
    dialogs: np.ndarray  # The numbers of those in use.
    images: DialogImages | None = None
    contextual: ContextualVectors | None = None
    relevances: Relevances | None = None

    @classmethod
    def of(
        cls,
        text: TokenizedDialogs,
        vocabulary: Vocabulary,
        dialogs: np.ndarray,
        images: DialogImages | None = None,
        contextual: ContextualVectors | None = None,
        relevances: Relevances | None = None,
    ) -> "DialogData":
        """Less the dialogs whose image is missing."""
        present = dialogs[images.positions[dialogs] >= 0] if images else dialogs
        return cls(text, vocabulary, present, images, contextual, relevances)

    @cached_property
    def _vocabulary_numbers(self) -> np.ndarray:
        """By the file's word number. The last is for -1, the padding."""
        return np.append(self.vocabulary.numbers(self.text.word_list()), START)

    def tokens(self, sentences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._vocabulary_numbers[self.text.tokens[sentences]], self.text.lengths[sentences]

    def sentences(self, sentences: np.ndarray) -> Tree:
        return sentence_tree(*self.tokens(sentences))

    def replies(self, sentences: np.ndarray, round_of: np.ndarray, rounds: int) -> Replies:
        return replies_batch(*self.tokens(sentences), round_of, rounds)

    def context(self, dialogs: np.ndarray) -> Context:
        return context_batch([self._conversation(dialog) for dialog in dialogs.tolist()], self.text.task)

    def rounds(self, dialogs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These dialogs' rounds: their numbers in the file, and their places among a context's B T."""
        starts = self.text.round_start[dialogs]
        counts = self.text.round_start[dialogs + 1] - starts
        is_round = np.arange(counts.max()) < counts[:, None]
        return (starts[:, None] + np.arange(counts.max()))[is_round], np.flatnonzero(is_round)

    def options(self, rounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(R, K) sentence numbers, and which are real."""
        starts = self.text.option_start[rounds]
        counts = self.text.option_start[rounds + 1] - starts
        valid = np.arange(counts.max()) < counts[:, None]
        return self.text.options[starts[:, None] + np.arange(counts.max()) * valid], valid

    def _conversation(self, dialog: int) -> Conversation:
        text, rounds = self.text, self.text.rounds_of(dialog)
        questions, answers = (
            [self._sentence(n) for n in kind[rounds].tolist()] for kind in (text.question, text.answer)
        )
        conversation = Conversation(self._sentence(text.caption[dialog]), questions, answers)
        if self.images is None:
            return conversation
        position = int(self.images.positions[dialog])
        edges = self.images.edges.edges(position) if self.images.edges else None
        return conversation._replace(image=self.images.store.at(position), edges=edges)

    def _sentence(self, number: int) -> Sentence:
        length = self.text.lengths[number] if number >= 0 else 0
        words = self._vocabulary_numbers[self.text.tokens[number, :length]]
        return Sentence(words, self.contextual[number] if self.contextual and length else None)


def taught_rounds(text: TokenizedDialogs, decoder: Decoder, relevances: Relevances | None) -> dict[str, np.ndarray]:
    """For each decoder, (rounds,) bool: where it has something to learn."""
    taught = {"disc": text.gt_index >= 0, "gen": text.targets() >= 0}
    if relevances is not None:
        is_annotated = np.isin(np.arange(len(text.question)), list(relevances))
        taught = {"disc": is_annotated, "gen": taught["gen"] & is_annotated}
    return {name: rounds for name, rounds in taught.items() if decoder in (name, "both")}


class TrainingData:
    """Items are positions in `data.dialogs`. With relevances, only the annotated rounds count."""

    def __init__(self, data: DialogData, decoder: Decoder) -> None:
        self.data = data
        self.taught = taught_rounds(data.text, decoder, data.relevances)
        self.targets = data.text.targets()

    def __len__(self) -> int:
        return len(self.data.dialogs)

    def batch(self, share: np.ndarray, whole: np.ndarray) -> TrainingBatch:
        """One process's share of a step's whole batch."""
        data = self.data
        context = data.context(data.dialogs[share])
        (rounds, places), (all_rounds, _) = data.rounds(data.dialogs[share]), data.rounds(data.dialogs[whole])
        choices, replies, round_count, token_count = None, None, 0, 0
        if (taught := self.taught.get("disc")) is not None:
            choices = self._choices(rounds[taught[rounds]], places[taught[rounds]])
            round_count = int(taught[all_rounds].sum())
        if (taught := self.taught.get("gen")) is not None:
            targets = self.targets[rounds[taught[rounds]]]
            replies = data.replies(targets, places[taught[rounds]], len(share) * context.rounds)
            token_count = int((data.text.lengths[self.targets[all_rounds[taught[all_rounds]]]] + 1).sum())
        return TrainingBatch(context, choices, replies, round_count, token_count)

    def _choices(self, rounds: np.ndarray, places: np.ndarray) -> Choices:
        options, valid = self.data.options(rounds)
        distinct, options = np.unique(options, return_inverse=True)
        target = np.zeros(valid.shape, np.float32)
        if (relevances := self.data.relevances) is None:
            target[np.arange(len(rounds)), self.data.text.gt_index[rounds]] = 1
        else:
            target[valid] = np.concatenate([relevances[n] / relevances[n].sum() for n in rounds.tolist()])
        tensors = [torch.from_numpy(array) for array in (options.reshape(valid.shape), valid, target)]
        return Choices(torch.from_numpy(places), self.data.sentences(distinct), *tensors)
