"""A conversation with a trained run about one image."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractors.archives import read_json
from extractors.devices import full_float32, to_device
from extractors.errors import UserError
from extractors.relations.inputs import Image, padded
from extractors.text.elmo import Elmo
from extractors.text.rounds import MAX_ROUNDS
from extractors.text.tokens import MAX_TOKENS, detokenize, tokenize
from kbgn.data.batches import Conversation, Sentence, context_batch, replies_batch
from kbgn.evaluation import Ranker, encode_sentences
from kbgn.model.kbgn import KBGN
from kbgn.runs import ANSWERS, Run

_MOST_ANSWERS_FOR_GEN = 300  # The generative decoder must read them all again for each question.


class Answer(NamedTuple):
    text: str
    score: float


class Chat:
    """`ask` answers a question and remembers the exchange. Words outside the vocabulary are read as unknown."""

    def __init__(self, run: Run, model: KBGN, image: Image | None, caption: str, elmo: Elmo | None) -> None:
        self.run, self.model, self.image, self._elmo = run, model, image, elmo
        self.history: list[tuple[str, str]] = []
        self._caption = self._sentence(tokenize(caption))
        self._exchanges: list[tuple[Sentence, Sentence]] = []

    def ask(self, question: str, method: str | None = None, *, beams: int = 5) -> str:
        answer = self.answers(question, method, beams=beams)[0].text
        self.tell(question, answer)
        return answer

    def tell(self, question: str, answer: str) -> None:
        """Adds an exchange to the history."""
        self.history.append((question, answer))
        self._exchanges.append((self._sentence(tokenize(question, question=True)), self._sentence(tokenize(answer))))

    @torch.no_grad()
    def answers(self, question: str, method: str | None = None, *, beams: int = 5) -> list[Answer]:
        """The `beams` best, by "generate" or by "rank"ing the training answers. The history stays as it is."""
        method = self._checked_method(method)
        if not 1 <= beams <= 100:
            raise UserError(f"--beams must be between 1 and 100, not {beams}.")
        knowledge, words = self._knowledge(question), self.run.vocabulary.words
        if method == "generate":
            assert self.model.gen is not None
            written = self.model.gen.write(self.model.words, knowledge[0], beams)
            return [Answer(detokenize(words[number] for number in reply), score) for reply, score in written]
        if self.model.disc is None:
            scores = self._scores(knowledge, self._training_answers[:_MOST_ANSWERS_FOR_GEN], "gen")
        else:
            scores = (self._encoded_answers @ knowledge[0]).cpu().numpy()
        best = np.argsort(-scores, kind="stable")[:beams]
        return [Answer(detokenize(self._training_answers[number]), float(scores[number])) for number in best]

    @torch.no_grad()
    def score(self, question: str, options: Sequence[str], decoder: Ranker | None = None) -> np.ndarray:
        """The scores by which `evaluate` would rank these options."""
        if isinstance(options, str) or not options:
            raise UserError("Give the options as a list of one or more strings.")
        return self._scores(self._knowledge(question), [tokenize(text) for text in options], self.run.ranker(decoder))

    def unknown_words(self, text: str) -> list[str]:
        return [word for word in tokenize(text) if word not in self.run.vocabulary]

    def _checked_method(self, method: str | None) -> str:
        method = method or ("rank" if self.model.gen is None else "generate")
        if method not in ("generate", "rank") or (method == "generate" and self.model.gen is None):
            raise UserError(f"{self.run.folder} cannot answer by {method!r}. Use rank, or train with --decoder gen.")
        return method

    @cached_property
    def _training_answers(self) -> list[list[str]]:
        return [text.split() for text in read_json(self.run.folder / ANSWERS, list[str], "the training answers")]

    @cached_property
    def _encoded_answers(self) -> Tensor:
        return encode_sentences(self.model, *self._numbered(self._training_answers))

    def _sentence(self, tokens: list[str]) -> Sentence:
        vectors = self._elmo.mixed([tokens])[0].astype(np.float16) if self._elmo and tokens else None  # As stored.
        return Sentence(self.run.vocabulary.numbers(tokens), vectors)

    def _numbered(self, sentences: list[list[str]]) -> tuple[np.ndarray, np.ndarray]:
        numbers = [self.run.vocabulary.numbers(tokens) for tokens in sentences]
        return padded(numbers, MAX_TOKENS).numpy(), np.array([len(sentence) for sentence in numbers])

    def _knowledge(self, question: str) -> Tensor:
        """(1, D)"""
        asked = self._sentence(tokenize(question, question=True)), self._sentence([])
        questions, answers = zip(*[*self._exchanges, asked][-MAX_ROUNDS:], strict=True)
        context = context_batch([Conversation(self._caption, questions, answers, self.image)], "answer")
        with full_float32():
            return self.model.encode(to_device(context, self.model.device)).knowledge[:, -1]

    def _scores(self, knowledge: Tensor, options: list[list[str]], ranker: Ranker) -> np.ndarray:
        model, (tokens, lengths) = self.model, self._numbered(options)
        with full_float32():
            if ranker == "disc":
                return (encode_sentences(model, tokens, lengths) @ knowledge[0]).cpu().numpy()
            assert model.gen is not None
            replies = to_device(replies_batch(tokens, lengths, np.zeros(len(tokens), int), 1), model.device)
            return model.gen.log_probabilities(model.words, knowledge, replies).cpu().numpy()
