import base64
import csv

import h5py
import numpy as np
import pytest
import torch

import pipeline
from extractors.exchange.exporting import export_features
from extractors.exchange.importing import import_features
from extractors.exchange.rows import ForeignRow
from extractors.exchange.tsv import write_tsv
from extractors.store.skipped import read_skipped
from extractors.store.verify import find_damage
from pipeline import FeatureStore, RegionDataset, StoredEdges, UserError
from tests.dialogs import official, own_dialogs, write_json
from tests.fakes import fake_extract
from tests.support import SMALL, run, sample, write_picture


def imported(file, out, dtype="float32"):
    import_features(file, "theirs", out, dtype, {})
    return FeatureStore(out)


def rows(count=4):
    random = np.random.default_rng(0)
    arrays = (
        {"features": random.random((2 + n, 6), np.float32), "boxes": random.random((2 + n, 4), np.float32)}
        for n in range(count)
    )
    return [ForeignRow(str(number), (640, 480), each) for number, each in enumerate(arrays)]


@pytest.fixture
def tsv(tmp_path):
    write_tsv(tmp_path / "theirs.tsv", rows(), lxmert=False)
    return tmp_path / "theirs.tsv"


@pytest.fixture
def dualvd(tmp_path):
    """As published: float ids, no boxes, and a row of zeros for an image that failed."""
    random = np.random.default_rng(0)
    with h5py.File(tmp_path / "dualvd.h5", "w") as file:
        file["image_id"] = np.arange(7, dtype=np.float32)
        file["features"] = random.random((7, 3, 6), np.float32) * (np.arange(7) < 6)[:, None, None].astype(np.float32)
        file["relations"] = random.random((7, 9, 5), np.float32)
    return tmp_path / "dualvd.h5"


def test_the_real_file_comes_back_byte_for_byte(out, tmp_path):
    real = sample("data/region_features/train2014_obj36.tsv")
    assert (
        "10 images stored"
        in run("import", real, "--name", "bottom-up", "--out", out, "--store-dtype", "float32").stdout
    )
    run("export", out, "--format", "lxmert", "--out", tmp_path / "again.tsv")
    assert sorted((tmp_path / "again.tsv").read_bytes().splitlines(True)) == sorted(real.read_bytes().splitlines(True))
    image = FeatureStore(out)[132417]
    assert (image.boxes[:, 2:].max(axis=0) <= image.image_size).all() and image.attributes.shape == (36,)


@pytest.mark.parametrize("kind", ["bottom-up", "lxmert", "npz", "visdial"])
def test_round_trips(kind, tsv, out, tmp_path):
    run("import", tsv, "--name", "theirs", "--out", out, "--store-dtype", "float32")
    run("export", out, "--format", kind, "--out", tmp_path / "exported")
    again = imported(tmp_path / "exported", tmp_path / "again")
    for row in rows():
        image = again[row.name]
        assert image.image_size == row.size and all(
            (getattr(image, name) == row.arrays[name]).all() for name in row.arrays
        )
    with pytest.raises(UserError, match="already exists"):
        export_features(again, kind, tmp_path / "exported")


def test_the_usual_reader_reads_our_tsv(out, tmp_path):
    fake_extract(write_picture(tmp_path / "coco/COCO_val2014_000000000042.jpg", 0).parent, out)
    export_features(store := FeatureStore(out), "bottom-up", tmp_path / "ours.tsv")
    with (tmp_path / "ours.tsv").open() as file:
        ((*facts, _, features),) = csv.reader(file, delimiter="\t")
    assert facts == ["42", "48", "32", "8"]
    assert (np.frombuffer(base64.b64decode(features), np.float32).reshape(8, -1) == store[42].features).all()


def test_dualvds_edges_round_trip_and_train_by_name(dualvd, out, inline, tmp_path):
    store = imported(dualvd, out)
    assert [skip.path for skip in read_skipped(out)] == ["6"] and store[0].boxes is None and not find_damage(out)
    export_features(store, "dualvd", tmp_path / "again.h5")
    with h5py.File(dualvd) as theirs, h5py.File(tmp_path / "again.h5") as ours:
        assert all((theirs[name][:6] == ours[name][()]).all() for name in theirs)
        assert (StoredEdges(store).edges(0)[1, 2] == theirs["relations"][0, 3 * 1 + 2]).all()
    dialogs = write_json(tmp_path / "dialogs.json", official(own_dialogs()))
    for name, relations in (("stored", "theirs"), ("own", None)):
        trained = pipeline.train(train=dialogs, features=out, out=tmp_path / name, relations=relations, **SMALL).out
        assert pipeline.evaluate(trained, dialogs=dialogs)["r10"] == 1
        assert (trained / "relation_encoder.pt").exists() == (relations is None)
    with pytest.raises(UserError, match="no imported edges of that name"):
        pipeline.train(train=dialogs, features=out, out=tmp_path / "bad", relations="others", **SMALL)
    with pytest.raises(UserError, match="trained on imported features"):
        pipeline.chat(trained, "photo.jpg")


@pytest.mark.parametrize("cut", [1, 8, 32, 170])
def test_a_cut_off_row_is_named_and_the_rest_kept(cut, tsv, out):
    whole = tsv.read_bytes()
    tsv.write_bytes(whole.rstrip()[:-cut])
    with pytest.raises(UserError, match="line 4: the row is cut off"):
        imported(tsv, out)
    assert len(FeatureStore(out)) == 3
    tsv.write_bytes(whole)
    assert import_features(tsv, "theirs", out, "float32", {}).new == 1 and len(FeatureStore(out)) == 4


def test_repeated_rows(tsv, out, caplog):
    lines = tsv.read_bytes().splitlines(True)
    tsv.write_bytes(b"".join([*lines, lines[1]]))
    assert len(imported(tsv, out)) == 4 and "line 5 repeats line 2" in caplog.text
    tsv.write_bytes(b"".join([*lines, b"0" + lines[1][1:]]))
    with pytest.raises(UserError, match="line 5: it repeats the id 0 of line 1"):
        imported(tsv, out)


def test_a_tsv_as_people_save_it(tsv, out):
    fields = [line.split(b"\t") for line in tsv.read_bytes().splitlines()]
    lines = [b"\t".join([b'"%b"' % row[0], *row[1:4], *(b"b'%b'" % text for text in row[4:]), b""]) for row in fields]
    tsv.write_bytes(b"\xef\xbb\xbfimage_id\timage_w\n" + b"\n\n".join(lines))
    assert (imported(tsv, out)[3].features == rows()[3].arrays["features"]).all()


def test_refusals(tsv, out, images, tmp_path):
    large = rows()
    large[2].arrays["features"][0, 0] = 1e5
    write_tsv(tsv, large, lxmert=False)
    with pytest.raises(UserError, match="line 3: it has values that are not finite in float16"):
        imported(tsv, out, "float16")
    with pytest.raises(UserError, match="import: theirs there, other here"):
        import_features(tsv, "other", out, "float16", {})
    write_picture(images / "=SUM(1).jpg", 50)
    write_picture(images / "more/picture000.jpg", 51)
    fake_extract(images, tmp_path / "ours")
    for kind, message in (("visdial", "whole numbers"), ("lxmert", "plain text"), ("npz", "both be exported")):
        with pytest.raises(UserError, match=message):
            export_features(FeatureStore(tmp_path / "ours"), kind, tmp_path / "exported")


def test_the_dataset_pads_and_masks(tsv, out):
    imported(tsv, out, "float16")
    (batch,) = torch.utils.data.DataLoader(RegionDataset(out, [2, 0]), batch_size=2, num_workers=1)
    assert batch["image_id"] == ["2", "0"] and batch["mask"].sum(dim=1).tolist() == [4, 2]
    assert batch["features"].dtype == torch.float32 and not batch["features"][~batch["mask"]].any()
    np.testing.assert_allclose(batch["features"][1, :2], rows()[0].arrays["features"], atol=1e-3)
