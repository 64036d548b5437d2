"""KBGN as printed: Eq. 1-18 with every edge formed, and a packed `nn.LSTM` over every sentence.

It computes with a `KBGN`'s own parameters, so the two can be compared in outputs and in gradients.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence

from extractors.relations.inputs import padded, region_batch
from kbgn.data.vocabulary import END, START
from tests.reference.relations import plain_edges


class Padded(NamedTuple):
    words: torch.Tensor  # (sentences, tokens)
    lengths: list
    vectors: torch.Tensor | None = None


class PlainBatch(NamedTuple):
    rounds: int
    queries: Padded
    history: Padded
    regions: object
    edges: object
    option_places: torch.Tensor  # Of the rounds that have options, among the B T.
    options: Padded | None
    option_valid: torch.Tensor | None
    gt_index: torch.Tensor
    reply_places: torch.Tensor
    replies: Padded


def plain_batch(data, dialogs):
    text = data.text
    numbers = data.vocabulary.numbers(text.word_list())

    def pad(lines, contextual=None):
        lines = [[sentence for sentence in line if sentence >= 0 and text.lengths[sentence]] for line in lines]
        words = [np.array([n for s in line for n in numbers[text.tokens[s, : text.lengths[s]]]], int) for line in lines]
        longest, vectors = max(1, *map(len, words)), None
        if contextual:
            nothing = contextual[text.question[0]][:0]
            vectors = padded([np.concatenate([nothing, *(contextual[s] for s in line)]) for line in lines], longest)
        return Padded(padded(words, longest), [len(line) for line in words], vectors)

    rounds = max(len(text.rounds_of(dialog)) for dialog in dialogs)
    queries, history, places = [], [], {}
    for position, dialog in enumerate(dialogs):
        own = text.rounds_of(dialog)
        for t in range(rounds):
            if t >= len(own):
                queries.append([])
                history.append([])
                continue
            places[own[t]] = position * rounds + t
            queries.append([text.question[own[t]], text.answer[own[t]] if text.task == "question" else -1])
            history.append([text.question[own[t - 1]], text.answer[own[t - 1]]] if t else [text.caption[dialog]])
    targets = text.targets()
    offered = [number for number in places if len(text.options_of(number))]
    answered = [number for number in places if targets[number] >= 0]
    options = valid = regions = edges = None
    if offered:
        table, valid = data.options(np.array(offered))
        options, valid = pad([[sentence] for sentence in table.flatten()]), torch.from_numpy(valid)
    if data.images:
        positions = data.images.positions[dialogs].tolist()
        regions = region_batch([data.images.store.at(position) for position in positions])
        if data.images.edges:
            edges = padded([data.images.edges.edges(p) for p in positions], *[regions.valid.shape[1]] * 2)
    return PlainBatch(
        rounds,
        pad(queries, data.contextual),
        pad(history, data.contextual),
        regions,
        edges,
        torch.tensor([places[number] for number in offered], dtype=torch.long),
        options,
        valid,
        torch.from_numpy(text.gt_index[offered]).long(),
        torch.tensor([places[number] for number in answered], dtype=torch.long),
        pad([[targets[number]] for number in answered]),
    )


def apply(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def softmax(logits, valid):
    return logits.masked_fill(~valid, -torch.inf).softmax(dim=-1)


class PlainKBGN:
    def __init__(self, model):
        self.model = model
        self.seen = {}  # Attention values, by the paper's names.

    def drop(self, x):
        return F.dropout(x, self.model.config.dropout, self.model.training)

    def embed(self, words, vectors=None):
        table = self.model.words
        embedded = table.embedding(words)
        if table.project_elmo is None:
            return embedded
        elmo = table.elmo[words] if vectors is None else vectors.to(embedded.dtype)
        return torch.cat([embedded, apply(table.project_elmo, self.drop(elmo))], dim=-1)

    def read(self, lstm, sentences):
        lengths = torch.tensor(sentences.lengths)
        inputs = self.embed(sentences.words, sentences.vectors)
        packed = pack_padded_sequence(inputs, lengths.clamp(min=1), batch_first=True, enforce_sorted=False)
        return lstm.cells(packed)[1][0][-1] * (lengths > 0).to(inputs.device)[:, None]

    def block(self, block, query, centres, neighbours, valid, edges=None):
        """Eq. 1-4 and 5-8. One row for each round: query (R, D), centres (R, I, D), neighbours (R, J, D)."""
        q, valid = self.drop(query)[:, None, None], valid[:, None]
        c, x = torch.broadcast_tensors(self.drop(centres)[:, :, None], self.drop(neighbours)[:, None])
        if block.edges == "joined":
            edges = apply(block.join, torch.cat([c, x], dim=-1))
        elif block.edges == "table":
            rows, columns = ([min(n, block.table.shape[k] - 1) for n in range(c.shape[1 + k])] for k in (0, 1))
            edges = block.table[rows][:, columns].expand(len(query), -1, -1, -1)
        alpha, relevance = None, 0
        if edges is not None:
            relevance = (apply(block.w1, q) * apply(block.w2, edges)) @ block.w_e
            alpha = softmax(relevance, valid)  # Eq. 1
            x = torch.cat([x, alpha[..., None] * edges], dim=-1)  # Eq. 2
        beta = softmax((q * apply(block.w3, x)) @ block.w_v + block.direct_edges * relevance, valid)  # Eq. 3
        return beta @ neighbours, alpha, beta  # Eq. 4

    def graph(self, graph, query, nodes, valid, edges=None):
        updated = self.block(graph.block, query, nodes, nodes, valid, edges)[0]
        return updated if graph.norm is None else graph.norm(nodes + apply(graph.message, updated))

    def fuse(self, fusion, *parts):
        joined = torch.cat(parts, dim=-1)
        gate = 1 if fusion.gate is None else apply(fusion.gate, joined).sigmoid()  # Eq. 9, 15, 17
        self.seen["gate"] = gate
        return apply(fusion.output, self.drop(gate * joined))  # Eq. 10, 16, 18

    def pool(self, pooling, query, nodes, valid):
        weights = softmax((self.drop(query)[:, None] * apply(pooling.w8, nodes)) @ pooling.w_e, valid)  # Eq. 11, 13
        return (weights[..., None] * nodes).sum(dim=1), weights  # Eq. 12, 14

    def store(self, side, storage, query, nodes, valid, others, others_valid):
        own, self.seen[f"{side} attention"] = self.pool(storage.pool_own, query, nodes, valid)
        if storage.bridge is None:
            return own
        crossed, gamma, delta = self.block(storage.bridge, query, nodes, others, others_valid)
        pooled, mu = self.pool(storage.pool_local, query, self.fuse(storage.local_gate, nodes, crossed), valid)
        self.seen |= {f"{side} gamma": gamma, f"{side} delta": delta, f"{side} attention": mu}
        return self.fuse(storage.global_gate, own, pooled)

    def encode(self, batch):
        """(B T, D)"""
        encoder, rounds = self.model.encoder, batch.rounds

        def each_round(x):
            return x.repeat_interleave(rounds, dim=0)

        query = self.read(encoder.query_lstm, batch.queries)
        history = each_round(self.read(encoder.history_lstm, batch.history).unflatten(0, (-1, rounds)))
        lines = torch.arange(rounds, device=query.device)
        is_past = lines <= lines.repeat(len(query) // rounds)[:, None]
        if graph := encoder.text_graph:
            history = self.graph(graph, query, history, is_past)
        parts, regions, is_region = [query], None, None
        if batch.regions:
            dtype = encoder.project_regions.weight.dtype
            regions = apply(encoder.project_regions, F.normalize(batch.regions.features.to(dtype), dim=-1))
            regions, is_region = each_round(regions), each_round(batch.regions.valid)
            if graph := encoder.vision_graph:
                edges = plain_edges(encoder.relations, batch.regions) if batch.edges is None else batch.edges.to(dtype)
                regions = self.graph(graph, query, regions, is_region, each_round(self.drop(edges)))
            parts.append(self.store("vision", encoder.vision_storage, query, regions, is_region, history, is_past))
        parts.append(self.store("text", encoder.text_storage, query, history, is_past, regions, is_region))
        self.seen["unsquashed"] = self.fuse(encoder.retrieval, *parts)
        return self.seen["unsquashed"].tanh()

    def disc_scores(self, knowledge, batch):
        options = self.read(self.model.disc.lstm, batch.options).unflatten(0, batch.option_valid.shape)
        scores = (options @ knowledge[batch.option_places][..., None])[..., 0]
        return scores.masked_fill(~batch.option_valid, -torch.inf)

    def log_probabilities(self, knowledge, sentences, steps=None):
        """Teacher-forced. `steps` pads every sentence to that length, as earlier code does."""
        decoder, lengths = self.model.gen, torch.tensor(sentences.lengths, device=knowledge.device)[:, None]
        words = F.pad(sentences.words, (0, max(0, (steps or 0) - 1 - sentences.words.shape[1])))
        state = knowledge.expand(2, -1, -1).contiguous()
        states, _ = decoder.lstm.cells(
            self.embed(F.pad(words, (1, 0), value=START).T), (state, torch.zeros_like(state))
        )
        targets = F.pad(words, (0, 1)).scatter(1, lengths, END)
        by_token = (
            apply(decoder.output, self.drop(states)).log_softmax(dim=-1).gather(2, targets.T[..., None])[..., 0].T
        )
        return (by_token * (torch.arange(targets.shape[1], device=lengths.device) <= lengths)).sum(dim=1)

    def gen_scores(self, knowledge, batch, steps=None):
        count, (words, lengths, _) = batch.option_valid.shape[1], batch.options
        rows = [
            self.log_probabilities(
                knowledge[batch.option_places[first : first + 10]].repeat_interleave(count, dim=0),
                Padded(words[first * count : (first + 10) * count], lengths[first * count : (first + 10) * count]),
                steps,
            )
            for first in range(0, len(batch.option_places), 10)
        ]
        return torch.cat(rows).view(-1, count).masked_fill(~batch.option_valid, -torch.inf)

    def loss(self, batch):
        knowledge, loss = self.encode(batch), 0
        if self.model.disc is not None:
            loss = F.cross_entropy(self.disc_scores(knowledge, batch), batch.gt_index, ignore_index=-1)
        if self.model.gen is not None:
            total = self.log_probabilities(knowledge[batch.reply_places], batch.replies).sum()
            total = total - (self.seen["unsquashed"][batch.reply_places].abs() - 2).relu().square().mean(dim=1).sum()
            loss = loss - total / (sum(batch.replies.lengths) + len(batch.replies.lengths))
        return loss
