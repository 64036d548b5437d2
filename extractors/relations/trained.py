"""A trained relationship encoder, as training leaves it in its folder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from extractors.checkpoints import load_checkpoint, load_weights, save_checkpoint
from extractors.errors import UserError
from extractors.relations.encoder import RelationEncoder
from extractors.relations.inputs import RegionShape
from extractors.store.manifest import require_same_features

ENCODER_FILE = "relation_encoder.pt"


@dataclass(frozen=True)
class LabelSpace:
    """Where the labels lie among the embeddings. Predicate 0 is "unknown"."""

    object_names: list[str]
    predicate_names: list[str]
    objects: Tensor  # (labels, W): each of the length that scales its cosine into a logit.
    predicates: Tensor


def label_logits(embeddings: Tensor, labels: Tensor) -> Tensor:
    return F.normalize(embeddings.float(), dim=-1) @ labels.T


@dataclass(frozen=True)
class TrainedEncoder:
    encoder: RelationEncoder
    feature_space: dict[str, Any]
    labels: LabelSpace | None = None  # One that trained as part of KBGN has none.

    @cached_property
    def identity(self) -> str:
        """Of the weights alone, so it is the same in a run that held them frozen."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.encoder.state_dict().items()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def require_features(self, feature_space: dict[str, Any], shape: RegionShape | None = None) -> None:
        made_for, given = (
            space | (msgspec.structs.asdict(its_shape) if shape and its_shape else {})
            for space, its_shape in ((self.feature_space, self.encoder.shape), (feature_space, shape))
        )
        require_same_features("The --relations encoder", made_for, given)

    def save(self, folder: Path) -> None:
        content = {
            "shape": msgspec.structs.asdict(self.encoder.shape),
            "width": self.encoder.width,
            "weights": self.encoder.state_dict(),
            "feature_space": self.feature_space,
            "labels": vars(self.labels) if self.labels else None,
        }
        save_checkpoint(folder / ENCODER_FILE, content)

    @classmethod
    def load(cls, folder: Path) -> "TrainedEncoder":
        path = folder / ENCODER_FILE
        if not path.is_file():
            raise UserError(
                f"--relations: {folder} has no {ENCODER_FILE}. Give the output of `pipeline train-relations`, or a "
                "KBGN run with a vision graph that has finished an epoch."
            )
        content = load_checkpoint(path)
        with torch.device("meta"):
            encoder = RelationEncoder(RegionShape(**content["shape"]), content["width"])
        load_weights(encoder.to_empty(device="cpu"), content["weights"], path)
        labels = LabelSpace(**content["labels"]) if content["labels"] else None
        return cls(encoder.requires_grad_(False), content["feature_space"], labels)
