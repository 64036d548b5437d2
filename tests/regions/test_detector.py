import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import pipeline
from extractors.errors import UnusableImage
from extractors.regions.faster_rcnn import FasterRCNN
from extractors.regions.network import NetworkInput
from extractors.regions.settings import DetectorSettings
from pipeline import UserError
from tests.reference.faster_rcnn import PlainFasterRCNN
from tests.seeded import GOLDEN, seeded_arrays
from tests.support import TINY, shared_regions

PHOTO = GOLDEN / "photo_coffee.png"  # 450 x 320


@pytest.fixture(scope="module", params=["vg", "coco"])
def pair(request, weights):
    model = request.param
    plain = PlainFasterRCNN(model, seeded_arrays(model), TINY["min_size"], TINY["max_size"], TINY["proposals"])
    return pipeline.load_detector(f"frcnn-r101-{model}", weights=weights(model), device="cpu", **TINY), plain


@pytest.fixture
def detector(weights):
    return pipeline.load_detector("frcnn-r101-coco", weights=weights("coco"), device="cpu", **TINY)


def assert_same(regions, expected):
    for name, array in expected.items():
        assert_allclose(getattr(regions, name), array, atol=0.05 if name == "boxes" else 5e-3, rtol=0, err_msg=name)


@pytest.mark.parametrize("size", [(450, 320), (61, 47), (211, 777)])  # Shrunk, enlarged, and capped on the long side.
def test_boxes_are_mapped_back_after_a_resize(pair, size):
    detector, plain = pair
    image = Image.open(PHOTO).convert("RGB").resize(size)
    (regions,) = detector([image])
    assert_same(regions, plain(image, TINY["regions"]))
    assert regions.image_size == size
    assert (regions.boxes >= 0).all() and (regions.boxes <= [*size, *size]).all()


def test_given_boxes_keep_their_order_and_their_repeats(pair):
    detector, plain = pair
    boxes = np.array([[200, 100, 440, 310], [0, 0, 450, 320], [5, 9, 30, 40], [200, 100, 440, 310]], np.float32)
    detector.batch_size = 2
    regions, nothing = detector([PHOTO, PHOTO], [boxes, []])
    assert_same(regions, plain(Image.open(PHOTO).convert("RGB"), boxes=boxes))
    assert_array_equal(regions.features[0], regions.features[3])
    assert nothing.features.shape == (0, 2048)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_slivers(pair, size):
    (regions,) = pair[0]([Image.new("RGB", size, "red")])
    assert regions.num_regions and np.isfinite(regions.features).all()


def test_fewer_than_36_proposals_are_padded_with_zeros_not_repeats(weights, out):
    pipeline.extract(PHOTO, out, weights=weights("vg"), min_size=32, max_size=32)
    regions = pipeline.FeatureStore(out)["photo_coffee"]
    count = regions.num_regions
    assert 0 < len(np.unique(regions.boxes, axis=0)) == count < 36
    with h5py.File(next(out.glob("regions/*.h5"))) as shard:
        assert shard["features"].shape == (1, 36, 2048)
        assert shard["num_regions"][0] == count
        assert not shard["features"][0, count:].any() and not shard["boxes"][0, count:].any()


def test_running_out_of_memory_halves_the_batch_and_loses_only_what_fails_alone(detector):
    network = detector.network

    class Cramped:
        resizes_with_pillow = True

        def __call__(self, batch):
            if len(batch) > 2 or any(image.size == (50, 50) for image in batch):
                raise torch.OutOfMemoryError
            return network(batch)

    (expected,) = detector([PHOTO])
    detector.network, detector.batch_size = Cramped(), 8
    for regions in detector([PHOTO] * 5):
        assert_same(regions, {"features": expected.features})
    assert detector.batch_size == 2
    with pytest.raises(UnusableImage, match="out_of_memory: image 1"):
        detector([PHOTO, Image.new("RGB", (50, 50))])


def test_a_half_precision_batch_that_overflows_is_redone_in_float32(detector, weights):
    options = TINY | {"min_size": 32, "max_size": 32}
    half, full = (
        pipeline.load_detector("frcnn-r101-coco", weights=weights("coco"), device="cpu", precision=precision, **options)
        for precision in ("float16", "float32")
    )
    half.network.backbone.stem.bias.fill_(torch.inf)
    assert_array_equal(half([PHOTO])[0].features, full([PHOTO])[0].features)


def test_paths_pillow_images_and_arrays_agree(detector):
    image = Image.open(PHOTO).convert("RGB")
    first, *others = detector([PHOTO, image, np.asarray(image)])
    for other in others:
        assert_array_equal(other.features, first.features)
    with pytest.raises(UserError, match="takes a list"):
        detector(PHOTO)
    with pytest.raises(UserError, match="uint8"):
        detector([np.asarray(image) / 255])


@pytest.mark.parametrize("model", ["vg", "coco"])
def test_half_precision_is_finite_and_close(model, weights):
    options = TINY | {"min_size": 64, "proposals": 4, "weights": weights(model), "device": "cpu"}
    half, full = (
        pipeline.load_detector(f"frcnn-r101-{model}", precision=each, **options) for each in ("float16", "float32")
    )
    (expected,) = full([PHOTO])
    (ours,) = half([PHOTO])
    assert "_float32_network" not in vars(half), "it overflowed"
    same, cosines = shared_regions(expected, ours)
    assert all(same) and min(cosines) >= 0.999


@pytest.mark.parametrize("model", ["vg", "coco"])
def test_a_batch_reads_nothing_back_from_the_device(model, weights):
    """Tensors on the meta device take the GPU's path and have no values, so any read would raise."""
    settings = DetectorSettings(detector=f"frcnn-r101-{model}", **TINY)
    network = FasterRCNN(settings, weights(model), torch.device("meta"), torch.float16)
    batch = [
        NetworkInput(torch.zeros(96, width, 3, dtype=torch.uint8), (width, 96), (width, 96)) for width in (96, 128, 96)
    ]
    result = network(batch)
    assert result["features"].shape == (3, 6, 2048) and all(tensor.is_meta for tensor in result.values())
