"""Any detectron2 R-CNN, run by detectron2 itself up to each proposal's feature, and then our choice of regions."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from extractors.devices import upload
from extractors.regions.checkpoint import Checkpoint
from extractors.regions.files import DetectorFiles
from extractors.regions.network import BoxScale, NetworkInput, chosen_regions, given_boxes, pooled_grid
from extractors.regions.settings import DetectorSettings

_GRID_STRIDE = 16  # Of a feature pyramid's levels, the grid takes the one nearest to the C4 models' map.


class Detectron2RCNN:
    attribute_count = 0
    resizes_with_pillow = True

    def __init__(
        self, settings: DetectorSettings, files: DetectorFiles, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.settings, self.device, self.dtype = settings, device, dtype
        self.config = config = CfgNode.load_cfg(files.config)
        config.MODEL.DEVICE, config.MODEL.RPN.POST_NMS_TOPK_TEST = str(device), settings.proposal_count
        self.class_count = config.MODEL.ROI_HEADS.NUM_CLASSES
        self.model = build_model(config).eval()
        # detectron2's own loader unpickles anything, and leaves missing weights random.
        checkpoint = Checkpoint(files.weights, str(settings.detector_config))
        for key, tensor in self.model.state_dict().items():
            if not key.endswith("num_batches_tracked"):
                tensor.copy_(checkpoint.take(key, *tensor.shape))
        for key, tensor in self.model.named_buffers():
            if "cell_anchors" in key and key in checkpoint:  # Older files hold them.
                tensor.copy_(checkpoint.take(key, *tensor.shape))
        checkpoint.require_all_taken()

    def class_names(self) -> list[str]:
        datasets = self.config.DATASETS.TRAIN
        names = list(MetadataCatalog.get(datasets[0]).get("thing_classes", [])) if datasets else []
        return names if len(names) == self.class_count else []

    def __call__(self, batch: Sequence[NetworkInput]) -> dict[str, Tensor]:
        given, scale = given_boxes(batch, self.device), BoxScale(batch, self.device)
        wanted = [None] * len(batch) if given is None else scale.to_resized(given[0])
        proposals, features, probabilities, grids = zip(*map(self._describe, batch, wanted), strict=True)
        if given is None:
            valid = pad_sequence([torch.ones_like(boxes[:, 0], dtype=torch.bool) for boxes in proposals], True)
            given = scale.to_source(pad_sequence(list(proposals), True)), valid
        count = None if batch[0].boxes is not None else self.settings.regions
        padded_features, padded_probabilities = (pad_sequence(list(each), True) for each in (features, probabilities))
        return chosen_regions(*given, padded_features, padded_probabilities, torch.stack(grids), count)[0]

    def _describe(self, image: NetworkInput, boxes: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One image at a time, since padding to a batch's shape would change the results."""
        model, heads, levels = self.model, self.model.roi_heads, self.config.MODEL.ROI_HEADS.IN_FEATURES
        pixels = upload(image.pixels, self.device)
        pixels = (pixels.flip(-1) if self.config.INPUT.FORMAT == "BGR" else pixels).permute(2, 0, 1).float()
        with (
            torch.autocast(self.device.type, torch.float16, enabled=self.dtype == torch.float16),
            warnings.catch_warnings(action="ignore"),
        ):
            images = model.preprocess_image([{"image": pixels}])
            maps = model.backbone(images.tensor)
            if boxes is None:
                boxes = model.proposal_generator(images, maps)[0][0].proposal_boxes.tensor.float()
            inputs = [maps[level] for level in levels], [Boxes(boxes)]
            if self.config.MODEL.ROI_HEADS.NAME == "Res5ROIHeads":
                hidden = heads._shared_roi_transform(*inputs).mean(dim=(2, 3))
            else:
                hidden = _first_stage(heads.box_head)(heads.box_pooler(*inputs))
            logits = _first_stage(heads.box_predictor)(hidden)[0].float()
        uses_sigmoid = self.config.MODEL.ROI_BOX_HEAD.get("USE_SIGMOID_CE", False)
        strides = {level: model.backbone.output_shape()[level].stride for level in levels}
        level = min(levels, key=lambda level: abs(strides[level] - _GRID_STRIDE))
        width, height = (math.ceil(side / strides[level]) for side in image.resized)  # Less a pyramid's padding.
        return (
            boxes,
            hidden.float().mean(dim=(2, 3)) if hidden.dim() == 4 else hidden.float(),
            logits.sigmoid() if uses_sigmoid else logits.softmax(dim=1),
            pooled_grid(maps[level][0, :, :height, :width]),
        )


def _first_stage(module: Any) -> Any:
    """A cascade's later stages describe other boxes than the proposals."""
    return module[0] if isinstance(module, torch.nn.ModuleList) else module
