"""The relationship encoder one pair at a time, as Zhang et al. state it, with a `RelationEncoder`'s parameters."""

import torch
import torch.nn.functional as F

from extractors.relations.geometry import enclosing_weights, pair_geometry


def plain_edges(encoder, regions):
    """(B, N, N, W)"""
    dtype = encoder.entity.weight.dtype
    features = F.normalize(regions.features.to(dtype), dim=-1)
    subject, other = torch.broadcast_tensors(features[:, :, None], features[:, None])
    inputs, layers = [subject, other], [encoder.subject, encoder.object]
    if encoder.geometry is not None:
        boxes = regions.boxes.to(dtype)[:, :, None], regions.boxes.to(dtype)[:, None]
        inputs.append(pair_geometry(*boxes))
        layers.append(encoder.geometry)
    if encoder.context is not None:
        cells = F.normalize(regions.grid.to(dtype), dim=-1).flatten(1, 2)
        inputs.append(torch.einsum("bijg,bgc->bijc", enclosing_weights(*boxes), cells))
        layers.append(encoder.context)
    hidden = F.leaky_relu(_joined(layers, inputs), 0.1)
    ends = [F.linear(end, encoder.entity.weight, encoder.entity.bias) for end in (subject, other)]
    joined = _joined([encoder.join_subject, encoder.join_hidden, encoder.join_object], [ends[0], hidden, ends[1]])
    return F.linear(F.leaky_relu(joined, 0.1), encoder.output.weight, encoder.output.bias)


def _joined(layers, inputs):
    """One linear map of the joined inputs."""
    return F.linear(torch.cat(inputs, dim=-1), torch.cat([layer.weight for layer in layers], dim=1), layers[0].bias)
