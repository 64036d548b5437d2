"""Annotated images as batches for pre-training the relationship encoder. B images, N boxes, P pairs."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from extractors.relations.annotations import AnnotatedImage
from extractors.relations.inputs import RegionBatch, padded, region_batch
from extractors.store.reader import FeatureStore

log = logging.getLogger(__name__)

UNKNOWN_RELATION = "unknown"
IGNORED = -1
_MOST_PER_PREDICATE = 16  # In one image. GQA's "to the left of" would otherwise drown the rest.
_MOST_ANNOTATED = 512
_UNKNOWN_PER_ANNOTATED = 3


@dataclass(frozen=True)
class LabelSets:
    objects: list[str]
    predicates: list[str]  # The first is "unknown".

    @classmethod
    def of(cls, images: Sequence[AnnotatedImage], most_objects: int, most_predicates: int) -> "LabelSets":
        def commonest(labels: Iterable[str], count: int) -> list[str]:
            return [label for label, _ in Counter(filter(None, labels)).most_common(count)]

        predicates = (predicate for image in images for predicate in image.predicates if predicate != UNKNOWN_RELATION)
        objects = commonest((label for image in images for label in image.labels), most_objects)
        return cls(objects, [UNKNOWN_RELATION, *commonest(predicates, most_predicates)])


class Example(NamedTuple):
    position: int  # In the store.
    labels: np.ndarray  # (N,), IGNORED for a rare label.
    triples: np.ndarray  # (R, 3): subject, object and predicate, which is IGNORED if it is rare.
    free_pairs: np.ndarray  # (N, N) bool: two boxes inside the picture, with no annotation.


class RelationBatch(NamedTuple):
    regions: RegionBatch
    pairs: Tensor  # (B, P, 2)
    targets: Tensor  # (B, P, 3): the subject's, object's and predicate's labels; IGNORED for padding.
    pair_count: int  # In the whole step's batch, across all processes.


def examples_of(images: Sequence[AnnotatedImage], store: FeatureStore, labels: LabelSets) -> list[Example]:
    """Leaves out relationships that have a box outside the picture, and images whose boxes could mean two things."""
    objects, predicates = ({name: n for n, name in enumerate(names)} for names in (labels.objects, labels.predicates))
    predicates.pop(UNKNOWN_RELATION)
    examples, left_out = [], Counter[str]()
    for image in images:
        if (position := store.find(image.name)) is None:
            left_out["images that are not in the store"] += 1
            continue
        shard, row = store.locate(position)
        if shard.columns["orientation"][row] != 1 and not (image.size or store.feature_space["ignore_orientation"]):
            left_out["images with an EXIF turn, whose boxes may or may not follow it"] += 1
            continue
        corners = image.boxes.clip(0, np.tile(shard.columns["image_size"][row], 2))
        is_inside = (corners[:, 2:] - corners[:, :2]).min(axis=1) > 0
        triples = np.c_[image.pairs, [predicates.get(name, IGNORED) for name in image.predicates]]
        triples = triples[is_inside[image.pairs].all(axis=1)]
        left_out["relationships with a box outside the picture"] += len(image.pairs) - len(triples)
        free_pairs = is_inside[:, None] & is_inside & ~np.eye(len(corners), dtype=bool)
        free_pairs[triples[:, 0], triples[:, 1]] = False
        if (triples[:, 2] != IGNORED).any():
            numbers = np.array([objects.get(name, IGNORED) for name in image.labels])
            examples.append(Example(position, numbers, triples, free_pairs))
    for reason, count in (+left_out).items():
        log.warning("Left out %d %s.", count, reason)
    return examples


class RelationData:
    def __init__(self, store: FeatureStore, examples: list[Example]) -> None:
        self.store, self.examples = store, examples

    def __len__(self) -> int:
        return len(self.examples)

    def regions(self, items: np.ndarray) -> RegionBatch:
        return region_batch([self.store.at(self.examples[item].position) for item in items])

    def batch(self, share: np.ndarray, whole: np.ndarray) -> RelationBatch:
        # Seeded by the whole batch, which differs in each epoch and is the same in each process.
        sampled = {item: self._sample(item, np.random.default_rng([item, *whole])) for item in whole.tolist()}
        mine = [sampled[item] for item in share.tolist()]
        rows = padded([triples + 1 for triples in mine], max(map(len, mine))) - 1  # Padding becomes IGNORED.
        return RelationBatch(
            self.regions(share), rows[..., :2].clamp(min=0), rows[..., 2:], sum(map(len, sampled.values()))
        )

    def _sample(self, item: int, random: np.random.Generator) -> np.ndarray:
        """(P, 5): a pair's boxes, their labels, and its predicate."""
        _, labels, triples, free_pairs = self.examples[item]
        triples = random.permutation(triples[triples[:, 2] != IGNORED])
        triples = triples[triples[:, 2].argsort(kind="stable")]
        place_in_kind = np.arange(len(triples)) - np.searchsorted(triples[:, 2], triples[:, 2])
        annotated = random.permutation(triples[place_in_kind < _MOST_PER_PREDICATE])[:_MOST_ANNOTATED]
        unknown = random.permutation(np.argwhere(free_pairs))[: _UNKNOWN_PER_ANNOTATED * len(annotated)]
        chosen = np.concatenate([annotated, np.pad(unknown, ((0, 0), (0, 1)))])
        return np.c_[chosen[:, :2], labels[chosen[:, :2]], chosen[:, 2]]
