"""Lists of options, as VisDial and VisDial-Q make them: the true one, then plausible, popular and random ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from extractors.errors import UserError
from extractors.tables import blocks
from extractors.text.tokenized import TokenizedDialogs

_PLAUSIBLE_SHARE, _POPULAR_SHARE = 0.5, 0.3
_COMPONENTS = 50  # Of the word vectors, kept for the search. All 300 would take 7 GB for VisDial train.
_EXACT_SEARCH_BELOW = 20_000
_ROUNDS_PER_BLOCK = 4096


class CandidateMaker:
    """Draws only on `pool`, some rounds of the text. An option is given as a round whose target it is."""

    def __init__(self, text: TokenizedDialogs, vectors: np.ndarray, pool: np.ndarray, count: int, seed: int) -> None:
        self.text, self.count, self.targets = text, count, text.targets()
        self._random = np.random.default_rng(seed)
        self._vectors = _principal_components(vectors)
        pool = self._random.permutation(pool[self.targets[pool] >= 0])
        _, first, uses = np.unique(self.targets[pool], return_index=True, return_counts=True)
        if len(first) < count:
            raise UserError(f"The pool has only {len(first)} distinct {text.task}s. Add dialogs, or lower --options.")
        self._distinct = pool[first]
        self._popular = self._distinct[np.argsort(-uses, kind="stable")[: int(_POPULAR_SHARE * count)]]
        # Rounds with the same query are searched for once, and lie together in `_members`.
        self._members = pool[np.argsort(self._queries(pool), kind="stable")]
        _, self._starts, self._sizes = np.unique(self._queries(self._members), return_index=True, return_counts=True)
        self._index = _search_index(self._descriptors(self._members[self._starts]), seed)

    def options(self, rounds: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """For each of these rounds, which must have targets: its options, shuffled, and the true one's place."""
        _, first, query = np.unique(self._queries(rounds), return_index=True, return_inverse=True)
        wanted = int(_PLAUSIBLE_SHARE * self.count) + int(np.diff(self.text.round_start).max())  # Spare for its own.
        nearest = np.zeros((len(first), wanted), np.int32)
        for part in blocks(np.arange(len(first)), 16 * _ROUNDS_PER_BLOCK):
            nearest[part] = self._index.search(self._descriptors(rounds[first[part]]), wanted)[1]
        for part in blocks(np.arange(len(rounds)), _ROUNDS_PER_BLOCK):
            block = rounds[part]
            # A run of a shuffled list has no repeats, so there are always enough.
            places = self._random.integers(len(self._distinct), size=(len(block), 1)) + np.arange(self.count)
            random = self._random.permutation(self._distinct)[places % len(self._distinct)]
            popular = np.broadcast_to(self._popular, (len(block), len(self._popular)))
            drawn = np.c_[block, self._plausible(block, nearest[query[part]]), popular, random]
            chosen = self._random.permuted(_first_distinct(drawn, self.targets[drawn], self.count), axis=1)
            yield from zip(chosen, (chosen == block[:, None]).argmax(axis=1).tolist(), strict=True)

    def _plausible(self, rounds: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """The pool's nearest rounds, from other dialogs. Where they run out, the round itself fills in."""
        sizes = np.where(nearest >= 0, self._sizes[nearest], 0)
        ends, slots = sizes.cumsum(axis=1), np.arange(nearest.shape[1])
        rank = (ends[:, None] <= slots[:, None]).sum(axis=2).clip(max=len(slots) - 1)  # Whose rounds fill each slot.
        group, start = (np.take_along_axis(array, rank, axis=1) for array in (nearest, ends - sizes))
        turn = self._random.integers(1 << 30, size=(len(rounds), 1))
        found = self._members[self._starts[group] + (turn + slots - start) % self._sizes[group]]
        is_usable = (slots < ends[:, -1:]) & (self.text.dialog_of(found) != self.text.dialog_of(rounds)[:, None])
        is_usable &= is_usable.cumsum(axis=1) <= int(_PLAUSIBLE_SHARE * self.count)
        return np.where(is_usable, found, rounds[:, None])

    def _queries(self, rounds: np.ndarray) -> np.ndarray:
        questions = self.text.question[rounds].astype(np.int64)
        return questions if self.text.task == "answer" else questions << 32 | self.text.answer[rounds]

    def _descriptors(self, rounds: np.ndarray) -> np.ndarray:
        """A question's first three word vectors and the mean of the rest; in VisDial-Q, its answer's mean too."""

        def mean(tokens: np.ndarray) -> np.ndarray:
            return self._vectors[tokens].sum(axis=1) / (tokens >= 0).sum(axis=1, keepdims=True, dtype=np.float32).clip(
                1
            )

        result = np.zeros((len(rounds), 4 + (self.text.task == "question"), self._vectors.shape[1]), np.float32)
        for part in blocks(np.arange(len(rounds)), _ROUNDS_PER_BLOCK):
            questions = self.text.question[rounds[part]]
            tokens = self.text.tokens[questions]
            tokens[np.arange(len(tokens)), self.text.lengths[questions] - 1] = -1  # The "?" says nothing.
            result[part, :3], result[part, 3] = self._vectors[tokens[:, :3]], mean(tokens[:, 3:])
            if self.text.task == "question":
                result[part, 4] = mean(self.text.tokens[self.text.answer[rounds[part]]])
        return result.reshape(len(rounds), -1)


def _principal_components(vectors: np.ndarray) -> np.ndarray:
    """With a last row of zeros, for the padding."""
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, -_COMPONENTS:]
    return np.pad(vectors @ axes, ((0, 1), (0, 0)))


def _search_index(descriptors: np.ndarray, seed: int) -> Any:
    import faiss

    count, width = descriptors.shape
    index: Any = faiss.index_factory(width, "Flat" if count < _EXACT_SEARCH_BELOW else f"IVF{int(2 * count**0.5)},Flat")
    if not index.is_trained:
        index.cp.seed, index.cp.max_points_per_centroid, index.nprobe = seed % 2**31, 64, 4
        index.train(descriptors)
    index.add(descriptors)
    return index


def _first_distinct(items: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """From each row, the first `count` items whose keys differ."""
    order = np.argsort(keys, axis=1, kind="stable")
    is_new = np.zeros(keys.shape, bool)
    np.put_along_axis(is_new, order, np.diff(np.take_along_axis(keys, order, axis=1), prepend=-1) != 0, axis=1)
    return items[is_new & (is_new.cumsum(axis=1) <= count)].reshape(-1, count)
