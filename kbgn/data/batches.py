"""The model's inputs, and building them from token numbers. All shapes are settled here, on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractors.relations.inputs import Image, RegionBatch, padded, region_batch
from extractors.text.prefixes import PrefixTree, Step, prefix_tree
from extractors.text.rounds import Task
from kbgn.data.vocabulary import END, START


class Sentence(NamedTuple):
    words: np.ndarray  # (tokens,) vocabulary numbers.
    vectors: np.ndarray | None = None  # (tokens, width) contextual ELMo.


class Conversation(NamedTuple):
    caption: Sentence
    questions: Sequence[Sentence]
    answers: Sequence[Sentence]  # One for each question; the last may be empty.
    image: Image | None = None
    edges: np.ndarray | None = None


class Tree(NamedTuple):
    """A `PrefixTree` for the model. Its tokens are positions in `words`."""

    words: Tensor
    contextual: Tensor | None  # One row for each of `words`.
    token: Tensor
    parent: Tensor
    branching: Tensor
    parent_rank: Tensor
    ends: Tensor  # (sentences,): each one's last node.
    roots: int
    steps: list[Step]


class Context(NamedTuple):
    """What the encoder reads. Both trees hold B T sentences; those past a dialog's end are empty."""

    queries: Tree
    history: Tree
    rounds: int  # T
    regions: RegionBatch | None
    edges: Tensor | None  # (B, N, N, width), where they are stored.


class Choices(NamedTuple):
    rounds: Tensor  # (R,), among the B T.
    sentences: Tree
    options: Tensor  # (R, K), among the sentences.
    valid: Tensor  # (R, K) bool
    target: Tensor  # (R, K): each row sums to 1.


class Replies(NamedTuple):
    """Sentences for the generative decoder to score. Their tree has one root for each round."""

    tree: Tree
    rounds: Tensor  # Those that have a reply.
    node: Tensor  # (predictions,): the prefix that has been read,
    target: Tensor  # and the word that follows it. Each distinct prediction is here once.
    steps: Tensor  # (replies, tokens + 1): each reply's predictions, counted from 1, and 0 past its end.


class TrainingBatch(NamedTuple):
    context: Context
    choices: Choices | None
    replies: Replies | None
    round_count: int  # What each loss is a mean over, in the whole step's batch across all processes.
    token_count: int


def sentence_tree(tokens: np.ndarray, lengths: np.ndarray) -> Tree:
    """(sentences, tokens) vocabulary numbers, and their lengths."""
    return _for_model(prefix_tree(tokens, lengths))


def _for_model(tree: PrefixTree, words: np.ndarray | None = None, vectors: np.ndarray | None = None) -> Tree:
    """If the tree's tokens are positions in a text, `words` and `vectors` say what stands there."""
    used, token = np.unique(tree.token, return_inverse=True)
    indices = (token, tree.parent, tree.branching, tree.parent_rank, tree.paths[:, -1].copy())
    token_tensor, parent, branching, parent_rank, ends = map(torch.from_numpy, indices)
    return Tree(
        torch.from_numpy(used if words is None else words[used]),
        None if vectors is None else torch.from_numpy(vectors[used]),
        token_tensor,
        parent,
        branching,
        parent_rank,
        ends,
        tree.roots,
        list(tree.steps()),
    )


def _lines_tree(lines: Sequence[Sequence[Sentence]]) -> Tree:
    """Each line is some sentences, read one after the other."""
    lengths = np.array([sum(len(part.words) for part in line) for line in lines])
    words = np.concatenate([[START], *(part.words for line in lines for part in line)])  # 0 stands for the roots.
    positions = np.zeros((len(lines), lengths.max()), np.int64)
    positions[np.arange(lengths.max()) < lengths[:, None]] = np.arange(1, len(words))
    vectors = [part.vectors for line in lines for part in line if part.vectors is not None]
    if not vectors:
        return sentence_tree(words[positions], lengths)
    return _for_model(prefix_tree(positions, lengths), words, np.concatenate([np.zeros_like(vectors[0][:1]), *vectors]))


def context_batch(conversations: Sequence[Conversation], task: Task) -> Context:
    rounds = max(len(conversation.questions) for conversation in conversations)
    queries: list[Sequence[Sentence]] = []
    history: list[Sequence[Sentence]] = []
    for caption, questions, answers, _, _ in conversations:
        exchanges = list(zip(questions, answers, strict=True))
        padding = [()] * (rounds - len(exchanges))
        queries += [*(exchange if task == "question" else exchange[:1] for exchange in exchanges), *padding]
        history += [(caption,), *exchanges[:-1], *padding]
    images = [conversation.image for conversation in conversations if conversation.image is not None]
    edges = [conversation.edges for conversation in conversations if conversation.edges is not None]
    regions = region_batch(images) if images else None
    stored = padded(edges, *[regions.valid.shape[1]] * 2) if regions and edges else None
    return Context(_lines_tree(queries), _lines_tree(history), rounds, regions, stored)


def replies_batch(tokens: np.ndarray, lengths: np.ndarray, round_of: np.ndarray, rounds: int) -> Replies:
    """(replies, tokens) vocabulary numbers, their lengths, and which of the `rounds` each one answers."""
    longest = lengths.max()
    wrapped = np.pad(tokens[:, :longest], ((0, 0), (1, 1)), constant_values=START)
    wrapped[np.arange(len(tokens)), lengths + 1] = END
    tree = prefix_tree(wrapped, lengths + 1, round_of, rounds)
    is_step, radix = np.arange(longest + 1) <= lengths[:, None], wrapped.max() + 1
    predictions, numbers = np.unique(tree.paths[:, 1:][is_step] * radix + wrapped[:, 1:][is_step], return_inverse=True)
    steps = np.zeros(is_step.shape, np.int64)
    steps[is_step] = 1 + numbers
    node, target = map(torch.from_numpy, np.divmod(predictions, radix))
    return Replies(_for_model(tree), torch.from_numpy(np.unique(round_of)), node, target, torch.from_numpy(steps))
