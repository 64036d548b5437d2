"""DETR ResNet-50, through transformers: its most confident queries, each with a RoIAlign feature from its ResNet."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers import DetrForObjectDetection
from transformers.utils import logging as transformers_logging

from extractors.devices import upload
from extractors.errors import UserError
from extractors.regions.network import (
    BoxScale,
    NetworkInput,
    equal_shape_groups,
    given_boxes,
    pooled_grid,
    take_best,
)
from extractors.regions.pooling import TILE, align_weights
from extractors.regions.settings import DetectorSettings

_STRIDE = 32


def _load(folder: Path) -> DetrForObjectDetection:
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()  # Its report of unused batch counters would alarm users.
    try:
        model, report = DetrForObjectDetection.from_pretrained(
            folder, local_files_only=True, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # transformers and safetensors have no common error type.
        raise UserError(f"{folder} does not hold a readable detr-r50 ({error}). Download it again.") from error
    if report["missing_keys"]:  # transformers would fill them with random values.
        raise UserError(f"{folder} is not a detr-r50 checkpoint: it has no {min(report['missing_keys'])}.")
    if model.config.dilation:
        raise UserError(f"{folder} holds the dilated (DC5) DETR. Give the weights of facebook/detr-resnet-50.")
    return model


class Detr:
    attribute_count = 0
    resizes_with_pillow = True

    def __init__(self, settings: DetectorSettings, path: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.settings, self.device, self.dtype = settings, device, dtype
        self.model = _load(path.parent).eval().to(device, dtype, memory_format=torch.channels_last)
        for head in (self.model.class_labels_classifier, self.model.bbox_predictor):  # Boxes and scores in float32.
            head.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        self.class_count = self.model.config.num_labels
        self.mean = 255 * torch.tensor([0.485, 0.456, 0.406], device=device)
        self.std = 255 * torch.tensor([0.229, 0.224, 0.225], device=device)

    def class_names(self) -> list[str]:
        return [self.model.config.id2label[index] for index in range(self.class_count)]

    def __call__(self, batch: Sequence[NetworkInput]) -> dict[str, Tensor]:
        by_position: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        for group in equal_shape_groups(batch):
            outputs = self._forward(torch.stack([upload(batch[position].pixels, self.device) for position in group]))
            by_position.update(zip(group, zip(*outputs, strict=True), strict=True))
        maps, logits, corners = zip(*(by_position[key] for key in sorted(by_position)), strict=True)
        scale = BoxScale(batch, self.device)

        probabilities = torch.stack(logits).softmax(dim=-1)  # (B, 100, classes + 1), "no object" last.
        if given := given_boxes(batch, self.device):
            boxes, valid = given  # DETR cannot classify a box that it did not find.
            scores, classes = torch.zeros_like(boxes[..., 0]), torch.full_like(valid, -1, dtype=torch.long)
        else:
            scores, classes = probabilities[..., :-1].max(dim=-1)
            boxes = torch.stack(corners).clamp(0, 1) * scale.source
            scores, classes, boxes = take_best(scores, self.settings.regions, scores, classes, boxes)
            valid = torch.ones_like(scores, dtype=torch.bool)

        cells = scale.to_resized(boxes) / _STRIDE
        features = torch.stack([_mean_roi_align(*image) for image in zip(maps, cells, strict=True)])
        grid = torch.stack([pooled_grid(feature_map) for feature_map in maps])
        finite = (probabilities.sum(dim=(1, 2)) + features.sum(dim=(1, 2)) + grid.sum(dim=(1, 2, 3))).isfinite()
        return {
            "features": features,
            "boxes": boxes,
            "classes": classes,
            "scores": scores,
            "grid": grid,
            "num_regions": valid.sum(dim=1),
            "finite": finite,
        }

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, H, W, 3) uint8 -> the ResNet's last map, the queries' logits, and their corners in 0..1."""
        maps = []
        with self.model.model.backbone.register_forward_hook(lambda _, __, stages: maps.append(stages[-1][0])):
            output = self.model(((pixels - self.mean) / self.std).permute(0, 3, 1, 2).to(self.dtype))
        centres, sides = output.pred_boxes.split(2, dim=-1)
        return maps[0], output.logits, torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)


def _mean_roi_align(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """The mean of each box's 7x7 RoIAlign bins: (C, h, w) and (R, 4) in cells -> (R, C)."""
    _, height, width = feature_map.shape
    down = align_weights(boxes[:, 1], boxes[:, 3], height, TILE).mean(dim=1)  # (R, h)
    across = align_weights(boxes[:, 0], boxes[:, 2], width, TILE).mean(dim=1)  # (R, w)
    return (down[:, :, None] * across[:, None, :]).flatten(1) @ feature_map.flatten(1).T.float()
