"""The sample folder of awkward files, against the outcomes that come with it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, features

from extractors.images.decode import DecodeOptions, decode
from extractors.store.skipped import read_skipped
from pipeline import FeatureStore
from tests.support import TINY, flags, run, sample


def expected(outcome):
    files = json.loads(sample("awkward/expected.json").read_text("utf-8"))["files"]
    if not features.check("avif"):
        files["modern.avif"] |= {"expect": "skip", "cause": files["modern.avif"]["without_decoder"]}
    return {path: facts for path, facts in files.items() if facts["expect"] == outcome}


def test_pixels():
    for path, facts in expected("ok").items():
        picture = decode(sample(f"awkward/images/{path}").read_bytes(), path, DecodeOptions(shrink_to=1200))
        clean = Image.open(sample(f"awkward/clean/{facts['matches']}")).convert("RGB")
        error = np.abs(np.asarray(picture.image.resize(clean.size), float) - np.asarray(clean)).mean()
        assert error <= facts["tolerance"], path


@pytest.mark.parametrize("zipped", [False, True])
def test_outcomes(zipped, weights, tmp_path, out):
    source = sample("awkward/images")
    if zipped:
        source = shutil.make_archive(tmp_path / "awkward", "zip", source)
    result = run("extract", "--images", source, "--out", out, *flags(weights=weights("vg"), **TINY))
    sizes = {path: (facts["width"], facts["height"]) for path, facts in expected("ok").items()}
    assert {image.path: image.image_size for image in FeatureStore(out)} == sizes
    causes = {path: facts["cause"] for path, facts in expected("skip").items()}
    assert {skip.path: skip.cause for skip in read_skipped(out)} == causes
    assert f"40 images found: {len(sizes)} stored" in result.stdout and f"{len(causes)} skipped" in result.stdout
    assert "3 files, such as removed_1.jpg and removed_2.jpg" in result.stderr
