"""Faster R-CNN R101-C4 in its plain eager form: unfolded norms, torchvision's ops, a loop over the classes."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.ops import clip_boxes_to_image, nms, roi_align, roi_pool

MEANS = {"vg": (102.9801, 115.9465, 122.7717), "coco": (103.530, 116.280, 123.675)}


def caffe_choice(boxes, probabilities, count):
    """Indices of the regions that the original rule keeps. `probabilities` leaves out the background."""
    inclusive = boxes + boxes.new_tensor([0, 0, 1, 1])
    confidence = boxes.new_zeros(len(boxes))
    for scores in probabilities.T.contiguous():
        keep = nms(inclusive, scores, 0.3)
        confidence[keep] = torch.maximum(confidence[keep], scores[keep])
    return confidence.argsort(descending=True, stable=True)[:count]


class PlainFasterRCNN:
    def __init__(self, model, state, short_side, long_side, proposals, device="cpu"):
        self.model, self.is_vg, self.device = model, model == "vg", device
        self.state = {key: torch.as_tensor(value).to(device) for key, value in state.items()}
        self.short_side, self.long_side, self.proposals = short_side, long_side, proposals

    def conv_norm(self, name, x, stride=1, dilation=1):
        weight = self.state[f"{name}.weight"]
        x = F.conv2d(x, weight, None, stride, dilation * (weight.shape[-1] // 2), dilation)
        parts = (self.state[f"{name}.norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *parts, eps=1e-5)

    def stage(self, name, blocks, x, stride, dilation=1):
        for index in range(blocks):
            block, step = f"{name}.{index}", stride if index == 0 else 1
            y = self.conv_norm(f"{block}.conv1", x, step).relu_()
            y = self.conv_norm(f"{block}.conv2", y, dilation=dilation).relu_()
            y = self.conv_norm(f"{block}.conv3", y)
            x = y.add_(self.conv_norm(f"{block}.shortcut", x, step) if index == 0 else x).relu_()
        return x

    def layer(self, name):
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]

    def pixels(self, image):
        scale = min(self.short_side / min(image.size), self.long_side / max(image.size))
        width, height = (int(side * scale + 0.5) for side in image.size)
        if not self.is_vg:
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        x = torch.from_numpy(np.array(image)[..., ::-1].copy()).to(self.device).permute(2, 0, 1)[None].float()
        x = F.interpolate(x.contiguous(), (height, width), mode="bilinear", align_corners=False)
        return x - x.new_tensor(MEANS[self.model])[:, None, None]

    def backbone(self, x):
        x = self.conv_norm("backbone.stem.conv1", x, 2).relu_()
        x = F.max_pool2d(x, 3, 2, 0, ceil_mode=True) if self.is_vg else F.max_pool2d(x, 3, 2, 1)
        for name, blocks, stride in (("res2", 3, 1), ("res3", 4, 2), ("res4", 23, 2)):
            x = self.stage(f"backbone.{name}", blocks, x, stride)
        return x

    def propose(self, res4, size):
        rpn = "proposal_generator.rpn_head"
        hidden = F.conv2d(res4, *self.layer(f"{rpn}.conv"), padding=1).relu_()
        logits = F.conv2d(hidden, *self.layer(f"{rpn}.objectness_logits"))[0].permute(1, 2, 0).flatten().float()
        deltas = F.conv2d(hidden, *self.layer(f"{rpn}.anchor_deltas"))[0].permute(1, 2, 0).reshape(-1, 4).float()
        y, x = torch.meshgrid(*(16 * torch.arange(side, device=self.device) for side in res4.shape[2:]), indexing="ij")
        cell_anchors = self.state["proposal_generator.anchor_generator.cell_anchors.0"]
        anchors = (torch.stack([x, y, x, y], dim=-1)[:, :, None] + cell_anchors).reshape(-1, 4)
        sides = anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + sides / 2 + deltas[:, :2] * sides
        sides = sides * deltas[:, 2:].clamp(max=math.log(1000 / 16)).exp()
        best = logits.argsort(descending=True, stable=True)[:6000]
        boxes = clip_boxes_to_image(torch.cat([centres - sides / 2, centres + sides / 2], dim=1)[best], size)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        return boxes[has_area][nms(boxes[has_area], logits[best][has_area], 0.7)[: self.proposals]]

    def res5(self, x):
        return self.stage("roi_heads.res5", 3, x, *((1, 2) if self.is_vg else (2, 1))).mean(dim=(2, 3)).float()

    def describe(self, res4, boxes):
        if self.is_vg:
            return self.res5(roi_pool(res4, [boxes], 14, 1 / 16))
        return self.res5(roi_align(res4, [boxes], 14, 1 / 16, 0, aligned=True))

    @torch.inference_mode()
    def __call__(self, image, count=36, boxes=None):
        x = self.pixels(image)
        to_source = x.new_tensor([image.width / x.shape[3], image.height / x.shape[2]] * 2)
        res4 = self.backbone(x)
        proposals = self.propose(res4, x.shape[2:]) if boxes is None else x.new_tensor(boxes) / to_source
        features = self.describe(res4, proposals)
        probabilities = F.linear(features, *self.layer("roi_heads.box_predictor.cls_score")).float().softmax(dim=1)
        keep = caffe_choice(proposals * to_source, probabilities[:, :-1], count) if boxes is None else slice(None)
        result = {"boxes": (proposals * to_source)[keep], "features": features[keep]}
        result["scores"], result["classes"] = probabilities[keep, :-1].max(dim=1)
        result["grid"] = F.adaptive_avg_pool2d(res4.float(), 8)[0].permute(1, 2, 0)
        if self.is_vg:
            embedded = self.state["roi_heads.box_predictor.cls_embedding.weight"][probabilities.argmax(dim=1)]
            hidden = F.linear(torch.cat([features, embedded], dim=1), *self.layer("roi_heads.box_predictor.fc_attr"))
            logits = F.linear(hidden.relu(), *self.layer("roi_heads.box_predictor.attr_score")).float()
            result["attribute_scores"], result["attributes"] = logits[keep, :-1].softmax(dim=1).max(dim=1)
        return {name: tensor.cpu().numpy() for name, tensor in result.items()}
