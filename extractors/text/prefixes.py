"""Sentences as a tree of their distinct prefixes, so that an LSTM reads each shared prefix once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Step(NamedTuple):
    """Nodes that can be computed together."""

    nodes: slice
    parents: slice  # Of the tree's `branching`.


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered by depth and then by parent. The first `roots` are empty prefixes, and hold no token."""

    roots: int
    level_ends: list[int]  # The first is the roots'.
    token: np.ndarray  # (nodes,)
    parent: np.ndarray  # (nodes,)
    branching: np.ndarray  # The nodes that have children, in order.
    parent_rank: np.ndarray  # (nodes,): the parent's position in `branching`.
    paths: np.ndarray  # (S, T + 1): each sentence's node after 0, 1, ... tokens; past its end, its last.

    def steps(self, most_nodes: int = 1 << 30) -> Iterator[Step]:
        for level_start, level_end in pairwise(self.level_ends):
            count = -((level_start - level_end) // most_nodes)
            bounds = [level_start + (level_end - level_start) * part // count for part in range(count + 1)]
            for start, end in pairwise(bounds):
                yield Step(slice(start, end), slice(int(self.parent_rank[start]), int(self.parent_rank[end - 1]) + 1))


def prefix_tree(tokens: np.ndarray, lengths: np.ndarray, root: np.ndarray | None = None, roots: int = 1) -> PrefixTree:
    """tokens (S, T), lengths (S,). Sentences share prefixes only where they share their `root`, (S,)."""
    depth, radix = int(lengths.max(initial=0)), int(tokens.max(initial=0)) + 1
    paths = np.zeros((depth + 1, len(tokens)), np.int64)
    paths[0] = 0 if root is None else root
    keys, level_ends = [np.zeros(roots, np.int64)], [roots]
    for position in range(depth):
        going = np.flatnonzero(lengths > position)
        level, node = np.unique(paths[position, going] * radix + tokens[going, position], return_inverse=True)
        paths[position + 1] = paths[position]
        paths[position + 1, going] = level_ends[-1] + node
        keys.append(level)
        level_ends.append(level_ends[-1] + len(level))
    parent, token = np.divmod(np.concatenate(keys), radix)
    branching, parent_rank = np.unique(parent[roots:], return_inverse=True)
    return PrefixTree(
        roots, level_ends, token, parent, branching, np.r_[np.zeros(roots, np.int64), parent_rank], paths.T
    )
