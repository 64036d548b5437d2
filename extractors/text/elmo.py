"""ELMo (Peters et al. 2018), always in float32, with every sentence starting from a zero state.

P is the projection's width, C the cell's, W the count of distinct words.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from extractors.devices import full_float32
from extractors.errors import UserError
from extractors.kernels import FrozenLinear
from extractors.text.elmo_files import CharacterOptions, ElmoFiles, LstmOptions, cell_group
from extractors.text.prefixes import PrefixTree, prefix_tree

_START, _END = "<S>", "</S>"
_WRAPPER_CHARACTERS = {_START: [256], _END: [257]}
_WORD_START, _WORD_END, _FILLER = 258, 259, 260
_WORDS_PER_PASS = 256
_NODES_PER_PASS = {"cpu": 384, "cuda": 8192}
# A tree's size, which bounds memory: at the original size a word's gates take 64 kB and a node's cells 32 kB.
_TREE_WORDS, _TREE_SENTENCES = 6000, 8192
_REMEMBERED_WORDS = 200_000


class _CharacterNetwork:
    def __init__(self, options: CharacterOptions, weights: Mapping[str, Tensor]) -> None:
        self.length = options.max_characters_per_token
        self.activation = torch.relu if options.activation == "relu" else torch.tanh
        self.embedding = weights["char_embed"]
        self.filters = [
            (span, FrozenLinear(weights[f"CNN/W_cnn_{n}"].flatten(0, 2).T, weights[f"CNN/b_cnn_{n}"]))
            for n, (span, _) in enumerate(options.filters)
        ]
        self.highways = [
            [
                FrozenLinear(weights[f"CNN_high_{n}/W_{part}"].T, weights[f"CNN_high_{n}/b_{part}"])
                for part in ("carry", "transform")
            ]
            for n in range(options.n_highway)
        ]
        self.projection = FrozenLinear(weights["CNN_proj/W_proj"].T, weights["CNN_proj/b_proj"])

    def __call__(self, words: Sequence[str]) -> Tensor:
        """(W, P)"""
        spellings = [_WRAPPER_CHARACTERS.get(word) or word.encode(errors="ignore")[: self.length - 2] for word in words]
        # Windows of nothing but filler are all alike, so one of them is enough for the maximum.
        length = min(self.length, max(map(len, spellings)) + 2 + max(span for span, _ in self.filters))
        rows = [
            [_WORD_START, *spelling, _WORD_END, *[_FILLER] * (length - len(spelling) - 2)] for spelling in spellings
        ]
        characters = self.embedding[torch.tensor(rows, device=self.embedding.device)]  # (W, length, width)
        maxima = [filters(characters.unfold(1, span, 1).mT.flatten(2)).amax(dim=1) for span, filters in self.filters]
        x = self.activation(torch.cat(maxima, dim=1))
        for carry, transform in self.highways:
            x = x.lerp(transform(x).relu_(), carry(x).sigmoid_())  # Despite its name, "carry" weights the new part.
        return self.projection(x)


class _Cell:
    def __init__(self, options: LstmOptions, weights: Mapping[str, Tensor], group: str) -> None:
        self.options = options
        from_input, from_state = weights[f"{group}/W_0"].chunk(2)
        bias = weights[f"{group}/B"].clone()
        bias.view(4, -1)[2] += 1  # TensorFlow's forget bias, which is not in the file.
        self.from_input = FrozenLinear(from_input.T, bias)
        self.from_state = FrozenLinear(from_state.T)
        self.projection = FrozenLinear(weights[f"{group}/W_P_0"].T)

    def __call__(self, gates: Tensor, memory: Tensor) -> Tensor:
        """(N, 4C) and the parents' (N, C), which becomes the nodes' own -> (N, P)."""
        entry, candidate, forget, output = gates.chunk(4, dim=1)
        memory.mul_(forget.sigmoid_()).addcmul_(entry.sigmoid_(), candidate.tanh_())
        if (clip := self.options.cell_clip) is not None:
            memory.clamp_(-clip, clip)
        state = self.projection(memory.tanh().mul_(output.sigmoid_()))
        return state if (clip := self.options.proj_clip) is None else state.clamp_(-clip, clip)

    def over_tree(self, tree: PrefixTree, inputs: Tensor, *, by_word: bool) -> Tensor:
        """Every node's state, (nodes, P), from inputs that are (W, P) or (nodes, P)."""
        token, parent, branching, parent_rank = (
            torch.from_numpy(array).to(inputs.device)
            for array in (tree.token, tree.parent, tree.branching, tree.parent_rank)
        )
        gates_by_word = self.from_input(inputs) if by_word else inputs
        states = inputs.new_zeros(len(token), self.options.projection_dim)
        # The memories of two levels, in a ring that no two of their nodes share a place in.
        ring = 2 * int(np.diff(tree.level_ends, prepend=0).max())
        memories = inputs.new_empty(ring, self.options.dim)
        memories[0] = 0
        for nodes, parents in tree.steps(_NODES_PER_PASS[inputs.device.type]):
            gates = gates_by_word.index_select(0, token[nodes]) if by_word else self.from_input(inputs[nodes])
            from_parents = self.from_state(states[branching[parents]])  # Once for all of a parent's children.
            has_siblings = len(from_parents) < len(gates)
            gates += from_parents.index_select(0, parent_rank[nodes] - parents.start) if has_siblings else from_parents
            memory = memories.index_select(0, parent[nodes] % ring)
            states[nodes] = self(gates, memory)
            memories.index_copy_(0, torch.arange(nodes.start, nodes.stop, device=inputs.device) % ring, memory)
        return states


class Elmo:
    """Call it on lists of tokens, to get all the layers: (sentences, 3, tokens, width) float32, zero padded."""

    def __init__(self, files: ElmoFiles, device: str = "cpu") -> None:
        options = files.read_options()
        weights = {name: torch.from_numpy(array).to(device) for name, array in files.read_weights().items()}
        self.width = 2 * options.lstm.projection_dim
        self.layers = 1 + options.lstm.n_layers
        self._skips = options.lstm.use_skip_connections
        self._characters = _CharacterNetwork(options.char_cnn, weights)
        self._directions = [
            [_Cell(options.lstm, weights, cell_group(direction, layer)) for layer in range(options.lstm.n_layers)]
            for direction in (0, 1)
        ]
        self._word_vectors: dict[str, Tensor] = {}
        self._lock = threading.Lock()

    def __call__(self, token_lists: Sequence[Sequence[str]]) -> np.ndarray:
        if any(isinstance(tokens, str) or not all(isinstance(t, str) for t in tokens) for tokens in token_lists):
            raise UserError('ELMo takes lists of tokens, such as [["is", "it", "sunny", "?"]]. Split each sentence.')
        longest = max(map(len, token_lists), default=0)
        result = np.zeros((len(token_lists), self.layers, longest, self.width), np.float32)
        for number, vectors in self._vectors(token_lists, mixed=False):
            result[number, :, : len(vectors)] = vectors.swapaxes(0, 1)
        return result

    def mixed(self, token_lists: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """The mean of the layers: (tokens, width) for each sentence."""
        by_number = dict(self._vectors(token_lists, mixed=True))
        return [by_number[number][:, 0] for number in range(len(token_lists))]

    def _vectors(self, token_lists: Sequence[Sequence[str]], *, mixed: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Each sentence's number and its (tokens, layers or 1, width) vectors."""
        for numbers, words in _groups(token_lists):
            lengths = np.array([len(token_lists[number]) for number in numbers])
            tokens = np.array([words[token] for number in numbers for token in token_lists[number]], np.int64)
            with self._lock, torch.inference_mode(), full_float32():
                inputs = self._context_free(list(words))
                halves = [self._read(direction, inputs, tokens, lengths, mixed) for direction in (0, 1)]
                vectors = torch.cat(halves, dim=2).cpu().numpy()
            yield from zip(numbers, np.split(vectors, lengths.cumsum()[:-1]), strict=True)

    def _context_free(self, words: list[str]) -> Tensor:
        if len(self._word_vectors) > _REMEMBERED_WORDS:
            self._word_vectors.clear()
        new = sorted((word for word in words if word not in self._word_vectors), key=len)
        for start in range(0, len(new), _WORDS_PER_PASS):
            part = new[start : start + _WORDS_PER_PASS]
            self._word_vectors.update(zip(part, self._characters(part), strict=True))
        return torch.stack([self._word_vectors[word] for word in words])

    def _read(self, direction: int, inputs: Tensor, tokens: np.ndarray, lengths: np.ndarray, mixed: bool) -> Tensor:
        """One direction's half of each token's vectors: (tokens, layers or 1, P)."""
        sentence = np.repeat(np.arange(len(lengths)), lengths)
        place = np.arange(len(tokens)) - (lengths.cumsum() - lengths)[sentence]
        depth = lengths[sentence] - place if direction else 1 + place
        # Words 0 and 1 are the wrappers. Only the one that comes first can affect a real token.
        wrapped = np.full((len(lengths), 1 + lengths.max()), direction)
        wrapped[sentence, depth] = tokens
        tree = prefix_tree(wrapped, lengths + 1)
        first, *others = self._directions[direction]
        layers = [inputs[torch.from_numpy(tree.token).to(inputs.device)], first.over_tree(tree, inputs, by_word=True)]
        for cell in others:
            states = cell.over_tree(tree, layers[-1], by_word=False)
            layers.append(states + layers[-1] if self._skips else states)
        stacked = torch.stack(layers, dim=1)
        nodes = torch.from_numpy(tree.paths[sentence, depth + 1]).to(inputs.device)
        return (stacked.mean(dim=1, keepdim=True) if mixed else stacked)[nodes]


def _groups(token_lists: Sequence[Sequence[str]]) -> Iterator[tuple[list[int], dict[str, int]]]:
    """The numbers of the sentences for one tree, and of their words. Sorting brings shared prefixes together."""
    numbers: list[int] = []
    words = {_START: 0, _END: 1}
    for number in sorted(range(len(token_lists)), key=lambda number: tuple(token_lists[number])):
        if len(numbers) >= _TREE_SENTENCES or len(words) >= _TREE_WORDS:
            yield numbers, words
            numbers, words = [], {_START: 0, _END: 1}
        numbers.append(number)
        for token in token_lists[number]:
            words.setdefault(token, len(words))
    if numbers:
        yield numbers, words
