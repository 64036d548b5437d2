"""Streaming a GloVe text file for the few words that are needed."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from xxhash import xxh3_64_intdigest

from extractors.archives import open_data
from extractors.errors import UserError

_STAND_IN_WIDTH = 300
_STAND_IN_SPREAD = 0.4  # About that of the published vectors.
_MAX_LINE_BYTES = 1 << 20
_HEADER = re.compile(rb"\d+ \d+")  # word2vec's and fastText's "count width".


@dataclass(frozen=True)
class GloveFile:
    path: Path
    member: str = "300d"  # Which file to take from a zip of several.

    def read(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """(W, width) float32 rows, and which words were found. The others get rows seeded by their spelling."""
        wanted = {word.encode(): number for number, word in enumerate(words)}
        lines = self._lines()
        first = list(islice(lines, 100))
        # The commonest count, since a word may hold spaces.
        width = Counter(line.count(b" ") for _, line in first).most_common(1)[0][0] if first else 0
        if not width or not all(self._is_numbers(line.rpartition(b" ")[2]) for _, line in first[:1]):
            raise UserError(f"{self.path} is not a GloVe file: UTF-8 lines of a word and numbers, parted by spaces.")
        rows, found = np.zeros((len(words), width), np.float32), np.zeros(len(words), bool)
        for number, line in chain(first, lines):
            spaces = line.count(b" ")
            if spaces < width:
                raise self._bad_line(number, f"it has {spaces} numbers, not {width}")
            word, _, values = line.partition(b" ")
            if spaces == width and word in wanted:  # A word with spaces in it is never one of our tokens.
                if not self._is_numbers(values):
                    raise self._bad_line(number, "it holds something other than finite numbers")
                row = wanted.pop(word)  # Of a word that repeats, the first line counts.
                rows[row], found[row] = np.array(values.split(b" "), np.float32), True
        for word, row in wanted.items():
            rows[row] = _stand_in(word, width)
        return rows, found

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with open_data(self.path, preferring=self.member) as file:
            reader = io.BufferedReader(cast(Any, file), _MAX_LINE_BYTES)  # zipfile's own readline is slow.
            for number, raw in enumerate(iter(lambda: reader.readline(_MAX_LINE_BYTES), b""), 1):
                if len(raw) == _MAX_LINE_BYTES:
                    raise self._bad_line(number, "it is longer than 1 MiB")
                line = (raw.removeprefix(codecs.BOM_UTF8) if number == 1 else raw).rstrip(b" \r\n")
                if line and not (number == 1 and _HEADER.fullmatch(line)):
                    yield number, line

    @staticmethod
    def _is_numbers(values: bytes) -> bool:
        try:
            return bool((np.abs(np.array(values.split(b" "), np.float64)) <= np.finfo(np.float32).max).all())
        except ValueError:
            return False

    def _bad_line(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.path}, line {number}: {problem}. Correct the line, or download the file again.")


def word_vectors(words: Sequence[str], glove: GloveFile | None) -> np.ndarray:
    """With no file, every word gets a stand-in, and so is near only to itself."""
    return glove.read(words)[0] if glove else np.stack([_stand_in(word.encode(), _STAND_IN_WIDTH) for word in words])


def _stand_in(word: bytes, width: int) -> np.ndarray:
    return np.random.default_rng(xxh3_64_intdigest(word)).normal(0, _STAND_IN_SPREAD, width).astype(np.float32)
