import numpy as np
import pytest
import torch

from extractors.relations.encoder import RelationEncoder
from extractors.relations.geometry import enclosing_weights, pair_geometry
from extractors.relations.inputs import RegionBatch, RegionShape
from tests.reference.relations import plain_edges


def random_regions(shape, images=2, regions=5):
    torch.manual_seed(0)
    boxes = torch.rand(images, regions, 2, 2).sort(dim=2).values.flatten(2) if shape.has_boxes else None
    grid = torch.rand(images, 8, 8, shape.grid_width) if shape.grid_width else None
    return RegionBatch(torch.rand(images, regions, shape.feature_width), torch.ones(images, regions) > 0, boxes, grid)


@pytest.mark.parametrize("shape", [RegionShape(7, 3, True), RegionShape(7, 0, True), RegionShape(7, 0, False)])
def test_it_equals_the_per_pair_form(shape):
    regions, encoder = random_regions(shape), RelationEncoder(shape, 6).double()
    results = encoder(regions)[0], plain_edges(encoder, regions)
    torch.testing.assert_close(*results, rtol=0, atol=1e-12)
    gradients = [torch.autograd.grad(edges.sin().sum(), encoder.parameters()) for edges in results]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)
    pairs = torch.tensor([[[0, 3], [3, 0]], [[4, 1], [2, 2]]])
    expected = results[0][torch.arange(2)[:, None], pairs[..., 0], pairs[..., 1]]
    torch.testing.assert_close(encoder(regions, pairs)[0], expected)


def test_edges_have_a_direction_and_follow_their_regions():
    shape = RegionShape(7, 3, True)
    regions, encoder, order = random_regions(shape), RelationEncoder(shape, 6), [3, 0, 4, 1, 2]
    edges = encoder(regions)[0]
    assert (edges[:, 0, 1] - edges[:, 1, 0]).abs().max() > 1e-3
    reordered = regions._replace(features=regions.features[:, order], boxes=regions.boxes[:, order])
    torch.testing.assert_close(encoder(reordered)[0], edges[:, order][:, :, order])


def test_the_enclosing_box_is_a_mean_by_area():
    pixels = np.zeros((80, 80))
    pixels[5:50, 12:78] = 1
    weights = enclosing_weights(torch.tensor([12, 20, 30, 50]) / 80, torch.tensor([40, 5, 78, 9]) / 80)
    np.testing.assert_allclose(
        weights, pixels.reshape(8, 10, 8, 10).sum(axis=(1, 3)).flatten() / pixels.sum(), atol=1e-6
    )


@pytest.mark.parametrize("corner", [0.0, 1.0])
def test_boxes_with_no_area(corner):
    box = torch.full((4,), corner)
    assert pair_geometry(box, box).isfinite().all() and enclosing_weights(box, box).sum() == pytest.approx(1)
