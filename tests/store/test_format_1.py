"""A store and a run of format 1, kept as they were written. Every later version must read them whole."""

import json
import shutil

import h5py
import numpy as np
import pytest

import pipeline
from extractors.store.verify import find_damage
from pipeline import FeatureStore, StoredEdges
from tests.fakes import fake_extract
from tests.seeded import GOLDEN

KEPT = GOLDEN / "format_1"
EXPECTED = json.loads((KEPT / "expected.json").read_text())


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(KEPT, tmp_path / "kept")


def test_the_store_reads_as_it_was_written(kept):
    store = FeatureStore(kept / "features")
    assert not find_damage(store.path)
    assert {image.image_id: float(image.features.sum(dtype=np.float64)) for image in store} == EXPECTED["feature_sums"]
    assert StoredEdges(store).edges(0).shape == (3, 3, 4)
    assert fake_extract(kept / "images", store.path, regions=3)[1] == 0


def test_h5py_alone_reads_it_as_the_docs_say(kept):
    with h5py.File(kept / "features/index.h5") as index:
        position = index["image_id"].asstr()[:].tolist().index("picture001")
        shard, row = index["shards"].asstr()[index["shard"][position]], index["row"][position]
    with h5py.File(kept / "features" / shard) as file:
        features = file["features"][row, : file["num_regions"][row]]
    assert features.sum(dtype=np.float64) == EXPECTED["feature_sums"]["picture001"]


def test_the_run_scores_as_it_did(kept):
    rounds = pipeline.explain(
        kept / "run", dialogs=kept / "dialogs.jsonl", features=kept / "features", device="cpu"
    ).rounds
    assert [answer.score for each in rounds for answer in each.answers] == pytest.approx(EXPECTED["scores"], abs=1e-5)
    assert (
        pipeline.train(
            train=kept / "dialogs.jsonl", features=kept / "features", out=kept / "run", **EXPECTED["options"]
        ).steps
        == 1
    )
