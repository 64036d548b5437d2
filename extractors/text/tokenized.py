"""A dialog file as tokens: what a text shard holds. S distinct sentences, W distinct words."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from extractors.store.hdf5 import open_file, read_column, texts
from extractors.tables import blocks
from extractors.text.dialogs import Dialogs
from extractors.text.rounds import Rounds
from extractors.text.tokens import MAX_TOKENS, tokenize


@dataclass(frozen=True, kw_only=True, eq=False)
class TokenizedDialogs(Rounds):
    """The rounds' numbers, and `caption`, are sentence numbers."""

    caption: np.ndarray  # (D,)
    tokens: np.ndarray  # (S, 20) word numbers, -1 past the end.
    lengths: np.ndarray  # (S,)
    words: np.ndarray  # (W,) UTF-8 bytes.
    counts: np.ndarray  # (W,): uses in captions, questions and true answers.
    glove: np.ndarray | None = None  # (W, width)
    in_glove: np.ndarray | None = None  # (W,) bool: false where the row is a seeded stand-in.
    elmo: np.ndarray | None = None  # (W, width)

    def word_list(self) -> list[str]:
        return [word.decode() for word in self.words.tolist()]

    def sentence(self, number: int) -> list[str]:
        return [word.decode() for word in self.words[self.tokens[number, : self.lengths[number]]].tolist()]

    def spoken(self) -> np.ndarray:
        """The sentences that the encoder reads, once for each use."""
        return np.concatenate([self.caption, self.question, self.answer[self.answer >= 0]])

    def columns(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)} | {"task": texts([self.task])}
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def read(cls, shard: Path) -> Self:
        with open_file(shard) as file:
            arrays: dict[str, Any] = {name: read_column(file, name) for name in file}
        return cls(**arrays | {"task": arrays["task"][0].decode()})


def tokenize_dialogs(dialogs: Dialogs) -> TokenizedDialogs:
    """Keeps only the strings that are used. `dialogs.options` is renumbered in place, since it can be 500 MB."""
    words: dict[str, int] = {}
    sentences: dict[tuple[int, ...], int] = {}

    def sentence_numbers(table: list[str], uses: list[np.ndarray], *, question: bool = False) -> np.ndarray:
        """For each string of the table; and a last -1, which is what the index -1 then gives."""
        is_used = np.zeros(len(table) + 1, bool)
        for indices in uses:
            for block in blocks(indices):  # numpy makes a 64-bit copy of an index array.
                is_used[block] = True
        numbers = np.full(len(table) + 1, -1, np.int32)
        for index in np.flatnonzero(is_used[:-1]).tolist():
            key = tuple([words.setdefault(word, len(words)) for word in tokenize(table[index], question=question)])
            numbers[index] = sentences.setdefault(key, len(sentences))
        return numbers

    uses = {"question": [dialogs.question], "answer": [dialogs.answer]}
    uses[dialogs.task].append(dialogs.options)
    caption = sentence_numbers(dialogs.captions, [np.arange(len(dialogs))])[:-1]
    numbers = {
        "question": sentence_numbers(dialogs.questions, uses["question"], question=True),
        "answer": sentence_numbers(dialogs.answers, uses["answer"]),
    }
    for block in blocks(dialogs.options):
        block[:] = numbers[dialogs.task].take(block)

    lengths = np.array([len(sentence) for sentence in sentences], np.int32)
    tokens = np.full((len(sentences), MAX_TOKENS), -1, np.int32)
    tokens[np.arange(MAX_TOKENS) < lengths[:, None]] = [word for sentence in sentences for word in sentence]
    shared = {field.name: getattr(dialogs, field.name) for field in fields(Rounds)}
    shared |= {kind: numbers[kind][shared[kind]] for kind in numbers}
    counts = np.zeros(len(words), np.int64)
    result = TokenizedDialogs(
        **shared, caption=caption, tokens=tokens, lengths=lengths, words=texts(list(words)), counts=counts
    )
    uses_of_token = np.repeat(np.bincount(result.spoken(), minlength=len(tokens)), lengths)
    np.add.at(counts, tokens[tokens >= 0], uses_of_token)
    return result
