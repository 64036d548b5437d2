"""The relation stage: rows of region shards in, one shard of edges out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractors.devices import full_float32, to_device
from extractors.errors import UserError
from extractors.relations.inputs import region_batch
from extractors.relations.trained import LabelSpace, TrainedEncoder, label_logits
from extractors.store.hdf5 import texts
from extractors.store.manifest import ShardInfo
from extractors.store.reader import FeatureStore
from extractors.store.shards import ShardTarget

TRIPLES = 20
_PAIRS_PER_PASS = {"cpu": 4 * 36**2, "cuda": 64 * 36**2}


class EdgeWorker(NamedTuple):
    trained: TrainedEncoder
    store: FeatureStore
    device: torch.device


def load_edge_worker(folder: Path, identity: str, store: Path, device: str) -> EdgeWorker:
    trained = TrainedEncoder.load(folder)
    if trained.identity != identity:
        raise UserError(f"The encoder in {folder} changed during this run. Let its training finish, and run again.")
    trained.encoder.to(device)
    return EdgeWorker(trained, FeatureStore(store), torch.device(device))


def extract_relations(
    target: ShardTarget, worker: EdgeWorker, positions: Sequence[int], advance: Callable[[int], None]
) -> list[tuple[str, ShardInfo]]:
    trained, store, device = worker
    images = [store.at(position) for position in positions]
    side = max(store.padded_regions(position) for position in positions)
    rows = {"relations": np.zeros((len(images), side, side, trained.encoder.width), np.float16)}
    if trained.labels:
        rows["triples"] = np.zeros((len(images), TRIPLES, 5), np.int32)
        rows["triple_scores"] = np.zeros((len(images), TRIPLES), np.float32)
    step = max(1, _PAIRS_PER_PASS[device.type] // side**2)
    for start in range(0, len(images), step):
        regions = to_device(region_batch(images[start : start + step]), device)
        with torch.inference_mode(), full_float32():
            edges, entities = trained.encoder(regions)
            is_pair = regions.valid[:, :, None] & regions.valid[:, None]
            results = {"relations": (edges * is_pair[..., None]).half()}
            if not results["relations"].sum(dtype=torch.float32).isfinite():
                raise UserError("The --relations encoder gives values that float16 cannot hold. Train it again.")
            if trained.labels:
                results["triples"], results["triple_scores"] = _best_triples(edges, entities, is_pair, trained.labels)
        for name, tensor in results.items():
            rows[name][start:][tuple(map(slice, tensor.shape))] = tensor.cpu().numpy()
        advance(len(edges))
    columns = {
        "path": texts([image.path for image in images]),
        "image_id": texts([image.image_id for image in images]),
        "key": np.array([store.row_key(position) for position in positions]),
    }
    return [target.write(len(images), columns, rows)]


def _best_triples(edges: Tensor, entities: Tensor, is_pair: Tensor, labels: LabelSpace) -> tuple[Tensor, Tensor]:
    """(B, 20, 5): the two regions, then the subject's, predicate's and object's labels; and (B, 20) scores."""
    count = edges.shape[1]
    sure, name = label_logits(entities, labels.objects.to(edges.device)).softmax(dim=-1).max(dim=-1)  # (B, N)
    likely, predicate = label_logits(edges, labels.predicates.to(edges.device)).softmax(dim=-1)[..., 1:].max(dim=-1)
    scores = likely * sure[:, :, None] * sure[:, None] * is_pair
    scores.diagonal(dim1=1, dim2=2).zero_()
    best, pair = scores.flatten(1).topk(min(TRIPLES, count**2))
    subject, other = pair // count, pair % count
    parts = subject, other, name.gather(1, subject), 1 + predicate.flatten(1).gather(1, pair), name.gather(1, other)
    return torch.stack(parts, dim=-1) * (best > 0)[..., None], best
