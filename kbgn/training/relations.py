"""Pre-training the relationship encoder against label vectors (Zhang et al. 2019, the PyTorch version's losses)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from extractors.devices import to_device
from extractors.kernels import Linear
from extractors.relations.encoder import LEAK, RelationEncoder, UnitInputLinear
from extractors.relations.inputs import RegionShape
from extractors.relations.trained import LabelSpace, TrainedEncoder, label_logits
from extractors.text.glove import GloveFile, word_vectors
from kbgn.data.relations import IGNORED, Example, LabelSets, RelationBatch, RelationData
from kbgn.processes import Processes
from kbgn.training.loop import Lesson

_RECALL_AT = (50, 100)


def label_vectors(labels: Sequence[str], glove: GloveFile | None) -> Tensor:
    """The mean of each label's words' unit vectors: (labels, width)."""
    words = sorted({word for label in labels for word in label.split()})
    by_word = dict(zip(words, F.normalize(torch.from_numpy(word_vectors(words, glove)), dim=1), strict=True))
    return torch.stack([torch.stack([by_word[word] for word in label.split()]).mean(dim=0) for label in labels])


class _SemanticModule(nn.Module):
    vectors: Tensor

    def __init__(self, vectors: Tensor, width: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.register_buffer("vectors", vectors)
        self.layers = nn.Sequential(UnitInputLinear(vectors.shape[1], width), nn.LeakyReLU(LEAK), Linear(width, width))

    def forward(self) -> Tensor:
        """(labels, W), each of length `scale`."""
        return self.scale * F.normalize(self.layers(self.vectors).float(), dim=1)


class RelationModel(nn.Module):
    def __init__(self, shape: RegionShape, width: int, objects: Tensor, predicates: Tensor, scale: float) -> None:
        super().__init__()
        self.encoder = RelationEncoder(shape, width)
        self.objects = _SemanticModule(objects, width, scale)
        self.predicates = _SemanticModule(predicates, width, scale)

    def forward(self, batch: RelationBatch) -> Tensor:
        """The subject's, the object's and the predicate's cross-entropies, added, per pair."""
        edges, entities = self.encoder(batch.regions, batch.pairs, detach_entities=True)
        by_box = label_logits(entities, self.objects()).float().log_softmax(dim=-1)  # (B, N, labels)
        labels = batch.targets[..., :2]
        ends = by_box.flatten(1).gather(1, (batch.pairs * by_box.shape[2] + labels.clamp(min=0)).flatten(1))
        logits, predicates = label_logits(edges, self.predicates()).flatten(0, 1), batch.targets[..., 2].flatten()
        relations = F.cross_entropy(logits.float(), predicates, ignore_index=IGNORED, reduction="sum")
        return (relations - (ends * (labels != IGNORED).flatten(1)).sum()) / batch.pair_count


def relation_metrics(model: RelationModel, data: RelationData, processes: Processes) -> dict[str, float]:
    """With the true boxes given. A relationship whose predicate is too rare to have a label counts as missed."""
    hits = np.zeros(2 + len(_RECALL_AT))
    model.eval()
    with torch.no_grad(), processes.precision():
        predicates = model.predicates()
        for item in processes.share(np.arange(len(data))):
            edges, _ = model.encoder(to_device(data.regions(np.array([item])), processes.device))
            likely, best = label_logits(edges[0], predicates).float().softmax(dim=-1)[..., 1:].max(dim=-1)
            hits += _hits(data.examples[item], likely.cpu().numpy(), 1 + best.cpu().numpy())
    count, *found = np.sum(processes.gather(hits), axis=0)
    names = ["predicate_accuracy", *(f"recall_at_{k}" for k in _RECALL_AT)]
    return {name: float(value / count) for name, value in zip(names, found, strict=True)}


def _hits(example: Example, likely: np.ndarray, best: np.ndarray) -> list[int]:
    """Relationships in all; those whose pair's best predicate is right; and those also among the k likeliest pairs."""
    subject, other, predicate = example.triples.T
    is_pair = example.free_pairs.copy()
    is_pair[subject, other] = True
    ranks = np.where(is_pair, -likely, np.inf).argsort(axis=None, kind="stable").argsort().reshape(likely.shape)
    is_right = best[subject, other] == predicate
    return [len(is_right), is_right.sum(), *((is_right & (ranks[subject, other] < k)).sum() for k in _RECALL_AT)]


def relation_lesson(
    model: RelationModel, labels: LabelSets, train: RelationData, val: RelationData, processes: Processes
) -> Lesson:
    def export(folder: Path) -> None:
        with torch.no_grad():
            space = LabelSpace(labels.objects, labels.predicates, model.objects(), model.predicates())
        TrainedEncoder(model.encoder, train.store.feature_space, space).save(folder)

    return Lesson(model, train, lambda: relation_metrics(model, val, processes) if len(val) else {}, export)
