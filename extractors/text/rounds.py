"""The shape of a dialog file as flat arrays, whether its text is strings or tokens. D dialogs, R rounds in all."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Task = Literal["answer", "question"]
MAX_ROUNDS = 100
MAX_OPTIONS = 10_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Rounds:
    task: Task  # What a round's options are candidates for: its answer, or the next question.
    image: np.ndarray  # (D,) UTF-8 bytes: an id or a file name.
    numbered: np.ndarray  # (D,) bool: the id is a COCO or VisDial number, which matches only such names.
    round_start: np.ndarray  # (D + 1,): dialog d has rounds round_start[d] to round_start[d + 1].
    question: np.ndarray  # (R,)
    answer: np.ndarray  # (R,): -1 where a last round has none.
    option_start: np.ndarray  # (R + 1,), into `options`.
    options: np.ndarray
    gt_index: np.ndarray  # (R,): the true option's place among its round's, or -1.

    def __len__(self) -> int:
        return len(self.image)

    def image_name(self, dialog: int) -> str:
        return bytes(self.image[dialog]).decode()

    def image_id(self, dialog: int) -> int | str:
        """As VisDial's files write it."""
        return int(self.image[dialog]) if self.numbered[dialog] else self.image_name(dialog)

    def rounds_of(self, dialog: int) -> range:
        return range(self.round_start[dialog], self.round_start[dialog + 1])

    def options_of(self, round_number: int) -> np.ndarray:
        return self.options[self.option_start[round_number] : self.option_start[round_number + 1]]

    def option_counts(self) -> np.ndarray:
        return np.diff(self.option_start)

    def dialog_of(self, round_numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.round_start, round_numbers, side="right") - 1

    def targets(self) -> np.ndarray:
        """(R,): what the model should say in each round, or -1."""
        if self.task == "answer":
            return self.answer
        following = np.roll(self.question, -1)
        following[self.round_start[1:] - 1] = -1
        return following
