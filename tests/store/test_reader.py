import json
import shutil

import h5py
import numpy as np
import psutil
import pytest

from extractors.store.verify import find_damage
from pipeline import FeatureStore, UserError
from tests.fakes import fake_extract
from tests.support import contents, write_picture


@pytest.fixture
def store(images, out):
    fake_extract(images, out, shard_size=2)
    return FeatureStore(out)


class Features:
    def __init__(self, store):
        self.store = store

    def __len__(self):
        return 60

    def __getitem__(self, index):
        return self.store.at(index % 6).features


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(store, method):
    from torch.utils.data import DataLoader

    expected = [image.features for image in store]  # Read first, so that workers inherit a store in use.
    loader = DataLoader(Features(store), batch_size=6, num_workers=2, multiprocessing_context=method)
    assert [np.array_equal(batch, expected) for batch in loader] == [True] * 10


def test_no_file_stays_open(store):
    before = psutil.Process().num_fds()
    assert len(list(store)) == 6
    assert psutil.Process().num_fds() == before


def test_a_repeated_id_is_an_error_only_when_it_is_looked_up(out, tmp_path):
    for seed, name in enumerate(["monday/IMG_1.jpg", "tuesday/IMG_1.jpg", "COCO_val2014_000000000042.jpg"]):
        write_picture(tmp_path / "images" / name, seed)
    shutil.copy(tmp_path / "images/COCO_val2014_000000000042.jpg", tmp_path / "images/000000000042.jpg")
    fake_extract(tmp_path / "images", out)
    store = FeatureStore(out)
    assert store[42].sha256 == store["42"].sha256 == store[np.int64(42)].sha256
    with pytest.raises(UserError, match=r"(?s)monday/IMG_1.jpg.*tuesday/IMG_1.jpg"):
        store["IMG_1"]
    assert store.by_path("tuesday/IMG_1.jpg").path == "tuesday/IMG_1.jpg"
    with pytest.raises(KeyError, match="has no image '4'"):
        store[4]


def zero_a_row(shard):
    with h5py.File(shard) as file:
        chunk = file["features"].id.get_chunk_info(0)
    with shard.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))  # With its Fletcher-32, which HDF5 then accepts.


@pytest.mark.parametrize(
    "damage",
    [
        zero_a_row,
        lambda shard: shard.unlink(),
        lambda shard: shard.write_bytes(shard.read_bytes()[:-500]),
        lambda shard: shutil.copy(max(shard.parent.iterdir()), shard),
    ],
)
def test_a_damaged_shard_is_named_and_never_read(store, out, damage):
    shard = min(out.glob("regions/*.h5"))
    damage(shard)
    with pytest.raises(UserError, match=shard.name):
        list(store)
    assert [found.path for found in find_damage(out)] == [shard]


def test_no_flipped_byte_changes_what_is_read(store, out):
    expected = contents(out)
    random = np.random.default_rng(0)
    refused = 0
    for path in (out / "index.h5", min(out.glob("regions/*.h5"))):
        whole = path.read_bytes()
        for position in random.integers(len(whole), size=40):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
            try:
                assert contents(out) == expected
            except UserError:
                refused += 1
        path.write_bytes(whole)
    assert refused


def test_a_newer_format_is_refused_by_name(store, images, out):
    (out / "manifest.json").write_text(json.dumps({"format": 2, "stages": "laid out some other way"}))
    for use in (FeatureStore, lambda out: fake_extract(images, out)):
        with pytest.raises(UserError, match="store format 2, and this version reads up to 1"):
            use(out)
