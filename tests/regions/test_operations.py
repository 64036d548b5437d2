"""Our suppression, pooling and convolution against torchvision's and torch's."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import nms, roi_align, roi_pool

from extractors.kernels import Dropout
from extractors.regions.network import take_best
from extractors.regions.pooling import AlignPooler, MaxPooler
from extractors.regions.suppression import caffe_confidence, keep_proposals
from extractors.regions.winograd import WinogradConv
from tests.reference.faster_rcnn import caffe_choice

seeds = st.integers(0, 2**31)
sides = st.integers(1, 70)


def random_boxes(count, width, height):
    corners = torch.rand(count, 2, 2) * torch.tensor([width, height])
    return corners.sort(dim=1).values.flatten(1)


def chosen(boxes, probabilities, count):
    confidence = caffe_confidence(boxes[None], probabilities[None], torch.ones(1, len(boxes), dtype=torch.bool))
    return take_best(confidence, count, torch.arange(len(boxes))[None])[0][0].tolist()


@given(seeds, st.integers(1, 200))
@settings(max_examples=25)
def test_proposal_suppression(seed, count):
    torch.manual_seed(seed)
    boxes = random_boxes(count, 50, 50)
    kept, valid = keep_proposals(boxes[None], 60)
    assert torch.equal(kept[valid], boxes[nms(boxes, -torch.arange(float(count)), 0.7)[:60]])


@given(seeds, st.integers(1, 80), st.integers(1, 9))
@settings(max_examples=25)
def test_the_caffe_rule(seed, count, classes):
    torch.manual_seed(seed)
    boxes, probabilities = random_boxes(count, 30, 30), torch.rand(count, classes)
    assert chosen(boxes, probabilities, 36) == caffe_choice(boxes, probabilities, 36).tolist()


def test_exact_ties_go_to_the_lower_index_and_suppressed_proposals_fill_in():
    boxes = torch.tensor([[50.0, 50, 60, 60], [0, 0, 10, 10], [0, 0, 10, 10], [20, 20, 30, 30]])
    assert chosen(boxes, torch.tensor([[0.2], [0.7], [0.7], [0.7]]), 4) == [1, 3, 0, 2]


@given(seeds, sides, sides)
@settings(max_examples=25)
def test_pooling(seed, height, width):
    torch.manual_seed(seed)
    feature_map = torch.rand(height, width, 3)
    boxes = torch.cat([random_boxes(8, width, height), torch.tensor([[0.0, 0, width, height]])])
    maps = feature_map.permute(2, 0, 1)[None]

    pooler = MaxPooler(feature_map, boxes)
    tiles = pooler.bins(pooler.sources, slice(None)).view(-1, 2, 2, 7, 7, 3)
    assert torch.equal(tiles.permute(0, 5, 3, 1, 4, 2).reshape(-1, 3, 14, 14), roi_pool(maps, [boxes], 14))

    pooler = AlignPooler(feature_map, boxes)
    tiles = pooler.bins(pooler.sources, slice(None)).view(-1, 7, 7, 3).permute(0, 3, 1, 2)
    assert_close(tiles, roi_align(maps, [boxes], 14, aligned=True)[..., ::2, ::2], atol=2e-5, rtol=0)


def test_winograd_equals_a_convolution():
    torch.manual_seed(0)
    weight, bias, tiles = torch.randn(32, 16, 3, 3) / 12, torch.randn(32), torch.randn(5, 7, 7, 16)
    expected = F.conv2d(tiles.permute(0, 3, 1, 2), weight, bias, padding=1).relu().permute(0, 2, 3, 1)
    assert_close(WinogradConv(weight, bias)(tiles.view(-1, 16)).view(5, 7, 7, 32), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(50_001, 4))
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
