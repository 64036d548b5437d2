"""A two-layer LSTM over a tree of prefixes. It equals `nn.LSTM` on each sentence, and shares all that it can.

The first layer's input product is taken once per word, and a state's product once for all of its children.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from extractors.kernels import Dropout, linear, product, summed_outer_product
from kbgn.data.batches import Tree

LAYERS = 2
_sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
_tanh_backward = torch.ops.aten.tanh_backward


class _Recurrence(torch.autograd.Function):
    """One layer. Its gradient is written out, since autograd would keep several more copies of the gates."""

    @staticmethod
    def forward(context: Any, gates: Tensor, weight: Tensor, first_state: Tensor, tree: Tree) -> Tensor:
        """The inputs' share of the gates, (nodes, 4D), which is overwritten -> every node's state, (nodes, D)."""
        states, memories = (gates.new_empty(len(gates), weight.shape[1]) for _ in range(2))
        states[: tree.roots], memories[: tree.roots] = first_state, 0
        for nodes, parents in tree.steps:
            from_parents = product(states.index_select(0, tree.branching[parents]), weight)
            if len(from_parents) < nodes.stop - nodes.start:
                from_parents = from_parents.index_select(0, tree.parent_rank[nodes] - parents.start)
            entry, forget, candidate, output = gates[nodes].add_(from_parents).chunk(4, dim=1)
            memory = torch.mul(memories.index_select(0, tree.parent[nodes]), forget.sigmoid_(), out=memories[nodes])
            memory.addcmul_(entry.sigmoid_(), candidate.tanh_())
            torch.tanh(memory, out=states[nodes]).mul_(output.sigmoid_())
        context.save_for_backward(gates, weight, states, memories)
        context.tree = tree
        return states

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, states, memories = context.saved_tensors  # Each gate is replaced by its gradient.
        tree: Tree = context.tree
        d_states, d_memories = d_states.clone(), torch.zeros_like(memories)
        d_from_parents = gates.new_zeros(len(tree.branching), gates.shape[1])
        for nodes, parents in reversed(tree.steps):
            entry, forget, candidate, output = gates[nodes].chunk(4, dim=1)
            squashed, d_state = memories[nodes].tanh(), d_states[nodes]
            d_memory = _tanh_backward(d_state * output, squashed).add_(d_memories[nodes])
            d_memories.index_add_(0, tree.parent[nodes], d_memory * forget)
            d_entry = d_memory * candidate
            _tanh_backward.grad_input(d_memory * entry, candidate, grad_input=candidate)
            _sigmoid_backward(d_entry, entry, grad_input=entry)
            _sigmoid_backward(d_memory.mul_(memories.index_select(0, tree.parent[nodes])), forget, grad_input=forget)
            _sigmoid_backward(squashed.mul_(d_state), output, grad_input=output)
            d_from_parents.index_add_(0, tree.parent_rank[nodes], gates[nodes])
            d_states.index_add_(0, tree.branching[parents], product(d_from_parents[parents], weight.T))
        gates[: tree.roots] = 0
        d_weight = summed_outer_product(d_from_parents, states.index_select(0, tree.branching))
        return gates, d_weight, d_states[: tree.roots], None


class TreeLSTM(nn.Module):
    def __init__(self, input_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.cells = nn.LSTM(input_width, width, LAYERS, dropout=dropout)
        self.dropout = Dropout(dropout)

    def forward(self, words: Tensor, tree: Tree, first_state: Tensor | None = None) -> Tensor:
        """Vectors for `tree.words`, and every layer's first state, (roots, D) -> the top layer's states, (nodes, D)."""
        x = words
        for layer, (input_weight, state_weight, input_bias, state_bias) in enumerate(self.cells.all_weights):
            x = self.dropout(x) if layer else x
            gates = linear(x, input_weight, input_bias + state_bias)
            gates = gates if layer else gates.index_select(0, tree.token)
            first = gates.new_zeros(tree.roots, self.cells.hidden_size) if first_state is None else first_state
            x = _Recurrence.apply(gates, state_weight.to(gates.dtype), first.to(gates.dtype), tree)
        return x

    def last_states(self, words: Tensor, tree: Tree) -> Tensor:
        """(sentences, D). An empty sentence gives zeros."""
        return self(words, tree).index_select(0, tree.ends)
