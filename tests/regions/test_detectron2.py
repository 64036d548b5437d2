"""--detector detectron2. These run in the environment of environment.yml: `make test-conda`."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

import pipeline
from pipeline import FeatureStore, UserError
from tests.dialogs import own_dialogs, write_lines
from tests.regions.test_goldens import PHOTOS, SETTINGS, assert_matches_golden
from tests.seeded import GOLDEN
from tests.support import SMALL, TINY, flags, run

needs_it = pytest.mark.skipif(not find_spec("detectron2"), reason="needs detectron2; `make test-conda` has it")
C4 = "COCO-Detection/faster_rcnn_R_101_C4_3x"


def seeded_model(name, folder):
    from detectron2 import model_zoo
    from detectron2.modeling import build_model

    config = model_zoo.get_config(f"{name}.yaml")
    config.MODEL.DEVICE = "cpu"
    torch.manual_seed(0)
    state = build_model(config).state_dict()
    for key in state:
        state[key] *= (
            0.02 if key.endswith("stem.conv1.norm.weight") else 0.2 if key.endswith("conv3.norm.weight") else 1
        )
    torch.save({"model": state, "iteration": 1}, folder / "model.pth")
    (folder / "config.yaml").write_text(config.dump())
    return {"detector_config": folder / "config.yaml", "weights": folder / "model.pth"}


@needs_it
def test_r101_c4_agrees_with_our_own(weights, out):
    paths = [GOLDEN / f"photo_{photo}.png" for photo in PHOTOS]
    options = {"weights": weights("coco"), "device": "cpu", **SETTINGS}
    run(
        "extract",
        "--images",
        *paths,
        *flags(out=out, detector="detectron2", detector_config=C4, store_dtype="float32", **options),
    )
    store = FeatureStore(out)
    for photo, ours in zip(PHOTOS, pipeline.load_detector("frcnn-r101-coco", **options)(paths), strict=True):
        assert_matches_golden(theirs := store[f"photo_{photo}"], "coco", photo)
        np.testing.assert_allclose(theirs.features, ours.features, atol=2e-3)
        np.testing.assert_allclose(theirs.grid, ours.grid, atol=2e-3)
    assert store.class_names[0] == "person"


@needs_it
def test_an_fpn_model_goes_through_to_training(images, out, tmp_path):
    detector = seeded_model("COCO-Detection/faster_rcnn_R_50_FPN_1x", tmp_path) | {"detector": "detectron2"} | TINY
    dialogs = write_lines(tmp_path / "dialogs.jsonl", own_dialogs())
    summary = pipeline.train(train=dialogs, images=images, features=out, out=tmp_path / "run", **detector, **SMALL)
    image = FeatureStore(out).at(0)
    assert summary.steps == 4 and image.features.shape == (6, 1024) and image.grid.shape == (8, 8, 256)
    assert pipeline.chat(summary.out, images / "picture000.jpg").ask("is it red")


@needs_it
@pytest.mark.parametrize(
    ("name", "width"), [("COCO-Detection/faster_rcnn_R_50_DC5_1x", 2048), ("Misc/cascade_mask_rcnn_R_50_FPN_1x", 256)]
)
def test_other_kinds_and_given_boxes(name, width, images, tmp_path):
    detector = pipeline.load_detector("detectron2", **seeded_model(name, tmp_path), **TINY)
    (found,) = detector([images / "picture000.jpg"])
    (given,) = detector([images / "picture000.jpg"], [found.boxes[::-1]])
    assert found.grid.shape == (8, 8, width)
    np.testing.assert_allclose(given.features[::-1], found.features, atol=1e-3 * found.features.max())


@needs_it
def test_bad_models(weights, tmp_path):
    (tmp_path / "code.yaml").write_text(f"VERSION: 2\nSEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    cases = {
        tmp_path / "code.yaml": "cannot load",
        "COCO-Detection/retinanet_R_50_FPN_1x": "cannot load|not an R-CNN",
        "COCO-Detection/faster_rcnn_R_50_FPN_1x": "it has no backbone",
    }
    for config, message in cases.items():
        with pytest.raises(UserError, match=message):
            pipeline.load_detector("detectron2", detector_config=config, weights=weights("coco"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(bool(find_spec("detectron2")), reason="needs an environment without detectron2")
def test_its_absence_is_explained():
    with pytest.raises(UserError, match=r"environment\.yml"):
        pipeline.load_detector("detectron2", detector_config=C4)
