import shutil

import pipeline
from extractors.exchange.rows import ForeignRow
from extractors.exchange.tsv import write_tsv
from pipeline.weights_check import check_weights
from tests.support import TINY, run, sample


def test_seeded_weights_fail_the_check(weights, tmp_path):
    real = sample("data/region_features")
    (tmp_path / "train2014_obj36.tsv").write_bytes((real / "train2014_obj36.tsv").read_bytes().splitlines()[0])
    (tmp_path / "images").symlink_to(real / "images")
    result = run("doctor", "--check-weights", "--samples", tmp_path, "--weights", weights("vg"), fails=True)
    assert "ok torch" in result.stdout and "of the published boxes matched" in result.stdout
    assert "do not give the published features" in result.stderr


def test_weights_that_made_the_downloaded_features_pass(weights, images, server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KBGN_MIRROR", server.url)
    options = {"weights": weights("vg"), "device": "cpu", **TINY}
    (found,) = pipeline.load_detector(**options)([shutil.copy(images / "picture000.jpg", server.folder)])
    row = ForeignRow("picture000", found.image_size, {"features": found.features, "boxes": found.boxes})
    write_tsv(server.folder / "train2014_obj36.tsv", [row], lxmert=True)
    result = check_weights(None, **options)
    assert result.passed and result.matched == 1
