import os
import pickle
import re

import numpy as np
import pytest
import torch

import pipeline
from extractors.regions.checkpoint import Checkpoint
from pipeline import UserError
from tests.seeded import save_as_published, seeded_arrays
from tests.support import run

KEY = "backbone.res4.22.conv2.weight"


@pytest.fixture(scope="module", params=["vg", "coco"])
def seeded(request):
    return request.param, seeded_arrays(request.param)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: {key: array for key, array in arrays.items() if key != KEY}, f"it has no {KEY}"),
        (lambda arrays: arrays | {KEY: arrays[KEY][:1]}, f"{KEY} has shape (1, 256, 3, 3), not (256, 256, 3, 3)"),
        (lambda arrays: arrays | {KEY: arrays[KEY] * np.nan}, f"{KEY} holds values that are not finite"),
        (lambda arrays: arrays | {"mask_head.weight": arrays[KEY]}, "such as mask_head.weight"),
    ],
)
def test_a_checkpoint_is_read_strictly(seeded, change, message, tmp_path):
    model, arrays = seeded
    path = save_as_published(model, change(arrays), tmp_path / "weights")
    with pytest.raises(UserError, match=re.escape(message)):
        pipeline.load_detector(f"frcnn-r101-{model}", weights=path)
    path.unlink()


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_a_pickle_that_would_run_code_is_refused(save, tmp_path, images, out):
    save({"model": {KEY: MakesFolder(tmp_path / "ran")}}, tmp_path / "weights")
    result = run("extract", "--images", images, "--out", out, "--weights", tmp_path / "weights", fails=True)
    assert "could run code" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_gives_the_same_numbers(protocol, tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    (tmp_path / "weights").write_bytes(pickle.dumps({"model": {"key": array}}, protocol))
    assert Checkpoint(tmp_path / "weights", "any").take("key", 2, 3).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_checkpoint(content, tmp_path):
    (tmp_path / "weights").write_bytes(content)
    with pytest.raises(UserError, match="not a readable checkpoint"):
        pipeline.load_detector(weights=tmp_path / "weights")


def test_the_other_models_checkpoint(weights):
    with pytest.raises(UserError, match="Check that --detector names the model"):
        pipeline.load_detector("frcnn-r101-vg", weights=weights("coco"))
