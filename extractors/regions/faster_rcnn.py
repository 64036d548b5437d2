"""Faster R-CNN ResNet-101 C4, as trained on Visual Genome and on COCO. B images, P proposals."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from extractors.devices import upload
from extractors.regions.checkpoint import Checkpoint
from extractors.regions.coco_classes import COCO_CLASSES
from extractors.regions.head import RegionHead
from extractors.regions.network import (
    BoxScale,
    NetworkInput,
    chosen_regions,
    equal_shape_groups,
    given_boxes,
    pooled_grid,
)
from extractors.regions.pooling import AlignPooler, MaxPooler, cell_corners
from extractors.regions.proposals import ProposalNetwork
from extractors.regions.resnet import STRIDE, Backbone, Weights
from extractors.regions.settings import FEATURE_WIDTH, DetectorSettings
from extractors.regions.suppression import keep_proposals

_PREDICTOR = "roi_heads.box_predictor"


@dataclass(frozen=True)
class _Variant:
    from_caffe: bool  # Sets the resize, the stem's pooling, the RoI pooling and res5's stride.
    mean_bgr: tuple[float, float, float]
    anchor_sizes: tuple[int, ...]
    proposal_width: int
    classes: int
    attributes: int


_VARIANTS = {
    "frcnn-r101-vg": _Variant(True, (102.9801, 115.9465, 122.7717), (64, 128, 256, 512), 512, 1600, 400),
    "frcnn-r101-coco": _Variant(False, (103.530, 116.280, 123.675), (32, 64, 128, 256, 512), 1024, 80, 0),
}


class _AttributeHead:
    def __init__(self, weights: Weights, classes: int, attributes: int) -> None:
        embedding = weights.checkpoint.take(f"{_PREDICTOR}.cls_embedding.weight", classes + 1, 256)
        self.embedding = embedding.to(weights.device)
        self.hidden = weights.biased(f"{_PREDICTOR}.fc_attr", 512, FEATURE_WIDTH + 256, dtype=torch.float32)
        self.output = weights.biased(f"{_PREDICTOR}.attr_score", attributes + 1, 512, dtype=torch.float32)

    def __call__(self, features: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """The best attribute's probability and number. The class embedded may be background; "none" never wins."""
        joined = torch.cat([features, self.embedding[probabilities.argmax(dim=-1)]], dim=-1)
        logits = F.linear(F.linear(joined, *self.hidden).relu(), *self.output)
        return logits[..., :-1].softmax(dim=-1).max(dim=-1)


class FasterRCNN:
    def __init__(self, settings: DetectorSettings, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        variant = _VARIANTS[settings.detector]
        self.settings, self.device, self.dtype = settings, device, dtype
        self.class_count, self.attribute_count = variant.classes, variant.attributes
        self.resizes_with_pillow = not variant.from_caffe
        self.mean_bgr = torch.tensor(variant.mean_bgr, device=device)

        weights = Weights(Checkpoint(path, settings.detector), device, dtype)
        self.backbone = Backbone(weights, caffe_pooling=variant.from_caffe)
        self.proposal_network = ProposalNetwork(
            weights,
            width=variant.proposal_width,
            anchor_sizes=variant.anchor_sizes,
            formula_is_safe=not variant.from_caffe,
        )
        self.head = RegionHead(weights, MaxPooler if variant.from_caffe else AlignPooler)
        self.classifier = weights.biased(
            f"{_PREDICTOR}.cls_score", variant.classes + 1, FEATURE_WIDTH, dtype=torch.float32
        )
        self.attribute_head = None
        if variant.attributes:
            self.attribute_head = _AttributeHead(weights, variant.classes, variant.attributes)
        # Checked but not used: the boxes are the proposals.
        weights.biased(f"{_PREDICTOR}.bbox_pred", 4 * variant.classes, FEATURE_WIDTH)
        weights.checkpoint.require_all_taken()

    def class_names(self) -> list[str]:
        return [] if self.attribute_count else list(COCO_CLASSES)

    def __call__(self, batch: Sequence[NetworkInput]) -> dict[str, Tensor]:
        given = given_boxes(batch, self.device)
        maps, candidates, finite = self._backbone_and_candidates(batch, propose=given is None)
        scale = BoxScale(batch, self.device)
        if given is None:
            proposals, valid = keep_proposals(torch.stack(candidates), self.settings.proposal_count)  # (B, P, 4)
            boxes = scale.to_source(proposals)
        else:
            boxes, valid = given
            proposals = scale.to_resized(boxes)

        described = [self._describe(*image) for image in zip(maps, proposals, strict=True)]
        features, probabilities = (torch.stack(part) for part in zip(*described, strict=True))  # (B, P, ...)
        grid = torch.stack([pooled_grid(feature_map) for feature_map in maps])
        count = self.settings.regions if given is None else None
        result, probabilities = chosen_regions(boxes, valid, features, probabilities, grid, count)
        result["finite"] &= torch.stack(finite)
        if self.attribute_head:
            result["attribute_scores"], result["attributes"] = self.attribute_head(result["features"], probabilities)
        return result

    def network_pixels(self, image: NetworkInput) -> Tensor:
        """(1, 3, H, W) channels-last BGR, resized, less the mean."""
        pixels = (upload(image.pixels, self.device).flip(-1) - self.mean_bgr)[None].permute(0, 3, 1, 2)
        if pixels.shape[:1:-1] != image.resized:
            pixels = F.interpolate(pixels, image.resized[::-1], mode="bilinear", align_corners=False)
        return pixels.to(self.dtype)

    def _backbone_and_candidates(
        self, batch: Sequence[NetworkInput], *, propose: bool
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """For each image: its (1024, h, w) map, its candidate boxes, and whether their scores were finite."""
        by_position: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        for group in equal_shape_groups(batch):
            pixels = torch.cat([self.network_pixels(batch[position]) for position in group])
            maps = self.backbone(pixels.contiguous(memory_format=torch.channels_last))
            if propose:
                candidates, finite = self.proposal_network(maps, *batch[group[0]].resized)
            else:
                candidates, finite = maps.new_empty(len(group), 0, 4), maps.new_ones(len(group), dtype=torch.bool)
            by_position.update(zip(group, zip(maps, candidates, finite, strict=True), strict=True))
        all_maps, all_candidates, all_finite = zip(*(by_position[key] for key in sorted(by_position)), strict=True)
        return list(all_maps), list(all_candidates), list(all_finite)

    def _describe(self, feature_map: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """(P, 2048) features and (P, classes + 1) probabilities, background last."""
        spread: Tensor | slice = slice(None)
        if proposals.is_cpu:  # Equal boxes are computed once, which covers padding and keeps exact ties exact.
            if self.head.pooler is MaxPooler:
                proposals = cell_corners(proposals / STRIDE) * STRIDE
            proposals, spread = proposals.unique(dim=0, return_inverse=True)
        features = self.head(feature_map, proposals)
        return features[spread], F.linear(features, *self.classifier).softmax(dim=-1)[spread]
