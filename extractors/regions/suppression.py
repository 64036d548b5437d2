"""Non-maximum suppression in fixed shapes, so that a GPU never has to report back in the middle of a batch.

B images, N candidates, P proposals, C foreground classes. Ties go to the lower index.
"""

import torch
from torch import Tensor

_PROPOSAL_IOU = 0.7
_CLASS_IOU = 0.3


def _area(boxes: Tensor) -> Tensor:
    return (boxes[2] - boxes[0]) * (boxes[3] - boxes[1])


def _overlap(first: Tensor, second: Tensor, summed_areas: Tensor) -> Tensor:
    """Intersection over union of boxes laid out as (4, ...), which broadcast together."""
    sides = (torch.minimum(first[2:], second[2:]) - torch.maximum(first[:2], second[:2])).clamp_(min=0)
    intersection = sides[0] * sides[1]
    return intersection / (summed_areas - intersection)


def keep_proposals(candidates: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Greedy NMS over (B, N, 4) boxes given best first. Empty boxes are passed over.

    Returns the first `count` survivors, (B, count, 4), and a (B, count) mask that is false where they ran out.
    """
    boxes = candidates.permute(2, 0, 1).contiguous()  # (4, B, N)
    areas = _area(boxes)
    alive = areas > 0
    kept, found = [], []
    for _ in range(count):
        any_alive, first = alive.max(dim=1, keepdim=True)  # max gives the first of equal values.
        box = boxes.gather(2, first.expand(4, -1, -1))  # (4, B, 1)
        alive &= _overlap(box, boxes, areas.gather(1, first) + areas) <= _PROPOSAL_IOU
        kept.append(box)
        found.append(any_alive)
    return torch.cat(kept, dim=2).permute(1, 2, 0), torch.cat(found, dim=1)


def caffe_confidence(boxes: Tensor, probabilities: Tensor, valid: Tensor) -> Tensor:
    """Each proposal's highest probability among the classes in whose NMS it survives; 0 if none, -1 for padding.

    boxes (B, P, 4) in source pixels, probabilities (B, P, C), valid (B, P) -> (B, P).
    """
    images, proposals, classes = probabilities.shape
    corners = boxes.permute(2, 0, 1).clone()  # (4, B, P)
    corners[2:] += 1  # Caffe counts both ends of a side.
    areas = _area(corners)
    beats = _overlap(corners[..., None], corners[:, :, None], areas[..., None] + areas[:, None]) > _CLASS_IOU
    beats &= valid[..., None]
    beats.diagonal(dim1=1, dim2=2).fill_(False)
    # One overlap matrix serves every class. Row 0 is blank: it is what a suppressed proposal suppresses.
    beats = torch.cat([beats.new_zeros(1, proposals), beats.flatten(0, 1)])  # (1 + B P, P)
    first_row = 1 + proposals * torch.arange(images, device=boxes.device)[:, None, None]

    scores = probabilities.transpose(1, 2).contiguous()  # (B, C, P)
    order = scores.argsort(dim=2, descending=True, stable=True)
    suppressed = beats.new_zeros(images * classes, proposals)
    for proposal, row in zip(order.flatten(0, 1).split(1, 1), (order + first_row).flatten(0, 1).unbind(1), strict=True):
        is_suppressed = suppressed.gather(1, proposal)[:, 0]
        suppressed |= beats.index_select(0, row.masked_fill(is_suppressed, 0))
    return scores.masked_fill(suppressed.view_as(scores), 0).amax(dim=1).masked_fill(~valid, -1)
