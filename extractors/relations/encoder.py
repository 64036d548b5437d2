"""The visual module of Zhang et al. (2019), over one stored row. B images, N regions, P pairs, W the width.

Each linear map of a joined vector is split into its parts, which are applied before the pairs are formed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from extractors.kernels import Linear
from extractors.relations.geometry import GEOMETRY_WIDTH, enclosing_weights, pair_geometry
from extractors.relations.inputs import RegionBatch, RegionShape

LEAK = 0.1


class UnitInputLinear(Linear):
    """For vectors of length 1, which the usual start would shrink to nearly nothing."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.weight, std=0.3)


def unit_length(vectors: Tensor, like: Tensor) -> Tensor:
    return F.normalize(vectors.to(like.dtype), dim=-1)


class RelationEncoder(nn.Module):
    def __init__(self, shape: RegionShape, width: int) -> None:
        super().__init__()
        self.shape, self.width = shape, width
        self.entity = UnitInputLinear(shape.feature_width, width)
        self.subject = UnitInputLinear(shape.feature_width, width)
        self.object = UnitInputLinear(shape.feature_width, width, bias=False)
        self.geometry = Linear(GEOMETRY_WIDTH, width, bias=False) if shape.has_boxes else None
        self.context = UnitInputLinear(shape.grid_width, width, bias=False) if shape.grid_width else None
        self.join_subject = Linear(width, width)
        self.join_hidden = Linear(width, width, bias=False)
        self.join_object = Linear(width, width, bias=False)
        self.output = Linear(width, width)

    def forward(
        self, regions: RegionBatch, pairs: Tensor | None = None, *, detach_entities: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Edges, (B, N, N, W) with the subject first, or (B, P, W) for (B, P, 2) pairs; and entities, (B, N, W)."""

        def at(end: int, by_region: Tensor) -> Tensor:
            """A region's vector wherever it is the subject (0) or the object (1)."""
            if pairs is None:
                return by_region.unsqueeze(2 - end)
            return by_region.gather(1, pairs[..., end, None].expand(-1, -1, by_region.shape[2]))

        features = unit_length(regions.features, self.entity.weight)
        entities = self.entity(features)
        hidden = at(0, self.subject(features)) + at(1, self.object(features))
        if regions.boxes is not None and self.geometry is not None:
            boxes = regions.boxes.to(features.dtype)
            amounts, vectors = (
                pair_geometry(at(0, boxes), at(1, boxes)),
                self.geometry.weight.T.expand(len(boxes), -1, -1),
            )
            if regions.grid is not None and self.context is not None:
                cells = self.context(unit_length(regions.grid, features).flatten(1, 2))  # (B, 64, W)
                amounts = torch.cat([amounts, enclosing_weights(at(0, boxes), at(1, boxes))], dim=-1)
                vectors = torch.cat([vectors.to(cells.dtype), cells], dim=1)
            hidden = hidden.flatten(1, -2).baddbmm(amounts.flatten(1, -2), vectors).view_as(hidden)
        ends = entities.detach() if detach_entities else entities
        joined = self.join_hidden(F.leaky_relu(hidden, LEAK))
        joined = joined.add_(at(0, self.join_subject(ends))).add_(at(1, self.join_object(ends)))
        return self.output(F.leaky_relu_(joined, LEAK)), entities
