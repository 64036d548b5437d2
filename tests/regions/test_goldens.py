import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import pipeline
from extractors.images.decode import Picture
from tests.seeded import GOLDEN
from tests.support import flags, run

SETTINGS = {"min_size": 320, "max_size": 640, "proposals": 100}
PHOTOS = ("coffee", "astronaut")
pytestmark = pytest.mark.parametrize("model", ["vg", "coco"])


def assert_matches_golden(regions, model, photo):
    golden = np.load(GOLDEN / f"frcnn_{model}.npz")
    assert_allclose(regions.boxes, golden[f"{photo}/boxes"], atol=0.05, rtol=0)
    assert_allclose(regions.features, golden[f"{photo}/features"], atol=5e-3, rtol=0)
    assert_allclose(regions.scores, golden[f"{photo}/scores"], atol=3e-4, rtol=0)
    assert_array_equal(regions.classes, golden[f"{photo}/classes"])
    if model == "vg":
        assert_array_equal(regions.attributes, golden[f"{photo}/attrs"])
        assert_allclose(regions.attribute_scores, golden[f"{photo}/attr_scores"], atol=3e-4, rtol=0)
    else:
        assert regions.attributes is None


@pytest.mark.parametrize("workers", [1, 2])  # One shard on two threads, or two shards on one thread each.
def test_the_command_matches_the_goldens(model, workers, weights, tmp_path, out):
    for photo in PHOTOS:
        shutil.copy(GOLDEN / f"photo_{photo}.png", tmp_path / f"{photo}.png")
    options = flags(detector=f"frcnn-r101-{model}", weights=weights(model), workers=workers, device="cpu", **SETTINGS)
    result = run("extract", "--images", tmp_path, "--out", out, "--store-dtype", "float32", *options)
    assert "2 images found: 2 stored" in result.stdout
    assert "Running on cpu, float32" in result.stderr
    for photo in PHOTOS:
        assert_matches_golden(pipeline.FeatureStore(out)[photo], model, photo)


def test_a_batch_of_mixed_shapes_matches_the_goldens(model, weights):
    detector = pipeline.load_detector(f"frcnn-r101-{model}", weights=weights(model), device="cpu", **SETTINGS)
    detector.batch_size = 3
    photos = (*PHOTOS, PHOTOS[0])
    for photo, regions in zip(photos, detector([GOLDEN / f"photo_{photo}.png" for photo in photos]), strict=True):
        assert_matches_golden(regions, model, photo)


@torch.inference_mode()
def test_resizing_and_the_backbone_match_the_goldens(model, weights):
    golden = np.load(GOLDEN / f"frcnn_{model}.npz")
    options = {"weights": weights(model), "device": "cpu"}
    small = pipeline.load_detector(f"frcnn-r101-{model}", **options, **SETTINGS)
    large = pipeline.load_detector(f"frcnn-r101-{model}", **options, min_size=800, max_size=1333)
    for photo in PHOTOS:
        image = Image.open(GOLDEN / f"photo_{photo}.png").convert("RGB")
        picture = Picture(image, image.size)
        pixels = large.network.network_pixels(large.prepare(picture))[0]
        assert_array_equal(pixels.shape, golden[f"{photo}/input800_shape"])
        assert_allclose(pixels[:, ::37, ::37], golden[f"{photo}/input800_grid"], atol=1e-2, rtol=0)
        res4 = small.network.backbone(small.network.network_pixels(small.prepare(picture)))[0]
        assert_allclose(res4.mean(dim=(1, 2)), golden[f"{photo}/res4_channel_mean"], atol=2e-5, rtol=0)
