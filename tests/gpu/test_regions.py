"""The detectors on a GPU. Nothing here downloads anything."""

import numpy as np
import pytest
import torch
from PIL import Image

import pipeline
from extractors.images.decode import Picture
from tests.regions.test_goldens import PHOTOS, SETTINGS, assert_matches_golden
from tests.seeded import GOLDEN
from tests.support import shared_regions

PATHS = [GOLDEN / f"photo_{photo}.png" for photo in PHOTOS]
pytestmark = pytest.mark.parametrize("model", ["vg", "coco"])


def load(model, weights, precision):
    name = f"frcnn-r101-{model}"
    return pipeline.load_detector(name, weights=weights(model), device="cuda", precision=precision, **SETTINGS)


def test_float32_matches_the_goldens_in_any_batch(model, weights):
    for photo, regions in zip(PHOTOS * 3, load(model, weights, "float32")(PATHS * 3), strict=True):
        assert_matches_golden(regions, model, photo)


def test_float16_keeps_the_regions(model, weights):
    same = []
    for half, full in zip(load(model, weights, "float16")(PATHS), load(model, weights, "float32")(PATHS), strict=True):
        matched, cosines = shared_regions(full, half)
        assert min(cosines) >= 0.999
        same += matched
    assert np.mean(same) >= 0.95


def test_a_batch_never_waits_for_the_device(model, weights):
    detector = load(model, weights, "float16")
    images = [Image.open(path).convert("RGB") for path in PATHS]
    batch = [detector.prepare(Picture(image, image.size)) for image in images]
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            result = detector.network(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result["finite"].all()


def test_extraction_on_dask(model, weights, out):
    options = {"detector": f"frcnn-r101-{model}", "weights": weights(model), "store_dtype": "float32"}
    pipeline.extract(PATHS, out, precision="float32", **options, **SETTINGS)
    store = pipeline.FeatureStore(out)
    assert {shard.device for shard in store.manifest.stages["regions"].shards.values()} == {"cuda"}
    for photo in PHOTOS:
        assert_matches_golden(store[f"photo_{photo}"], model, photo)
