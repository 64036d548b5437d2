"""The words that a run knows."""

from collections.abc import Iterable

import numpy as np

from extractors.errors import UserError
from extractors.text.tokenized import TokenizedDialogs

START, END, UNKNOWN = 0, 1, 2
SPECIAL_WORDS = ("<S>", "</S>", "<UNK>")  # Tokens are lower case, so no text can spell these.


class Vocabulary:
    def __init__(self, words: list[str]) -> None:
        self.words = words
        self._numbers = {word: number for number, word in enumerate(words)}

    @classmethod
    def of(cls, text: TokenizedDialogs, min_count: int) -> "Vocabulary":
        """Commonest first."""
        counted = sorted(zip((-text.counts).tolist(), text.word_list(), strict=True))
        words = [word for count, word in counted if -count >= min_count]
        if len(words) < 2:
            raise UserError(f"Hardly any word is used {min_count} times in the training dialogs. Lower --min-count.")
        return cls([*SPECIAL_WORDS, *words])

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._numbers

    def numbers(self, words: Iterable[str]) -> np.ndarray:
        return np.array([self._numbers.get(word, UNKNOWN) for word in words], np.int64)
