import gzip
import json
import shutil

import numpy as np
import pytest
import torch

import pipeline
from kbgn.settings import Recipe
from kbgn.training.optimizer import learning_rate
from pipeline import FeatureStore, UserError
from tests.dialogs import dense_of, glove_rows, glove_text, official, own_dialogs, write_json, write_lines
from tests.fakes import fake_extract
from tests.support import sample, weights_of, write_picture


def test_the_papers_schedule():
    rates = [learning_rate(Recipe(), epoch) for epoch in (0, 1, 2, 9, 16)]
    assert rates == pytest.approx([2e-4, 6e-4, 1e-3, 6.7e-4, 3.4e-4])


def test_from_raw_images_to_scores(options, images, val, tmp_path):
    write_picture(images / "unused.jpg", 50)
    dense = write_json(tmp_path / "dense.json", dense_of(own_dialogs(5, seed=1)))
    summary = pipeline.train(**options, val=val, val_dense=dense, decoder="both")
    assert summary.steps == 6 and "unused" not in FeatureStore(options["features"])
    lines = [json.loads(line) for line in (summary.out / "log.jsonl").read_text().splitlines()]
    assert [line["kind"] for line in lines] == ["train", "val"] * 2 and list(summary.out.glob("tensorboard/*"))
    assert summary.metrics["mrr"] == max(line["mrr"] for line in lines[1::2])

    moved = summary.out.rename(tmp_path / "moved")
    shutil.rmtree(options["features"])
    metrics = pipeline.evaluate(moved, images=images, dialogs=val, dense=dense, ranks=tmp_path / "ranks.json")
    assert metrics == summary.metrics == pipeline.score(tmp_path / "ranks.json", val, dense)
    assert pipeline.evaluate(moved, dialogs=val, dense=dense, decoder="gen") != metrics


def test_word_vectors_come_from_the_store_and_stay_with_the_run(options, elmo_folder, val, tmp_path):
    (glove := tmp_path / "glove.txt").write_text(glove_text())
    text = {"out": options["features"], "dialogs": options["train"], "glove": glove, "elmo": elmo_folder}
    pipeline.extract(**text, elmo_mode="contextual")
    automatic = options | {"glove": "auto", "elmo": "auto", "learning_rate": 1e-9}
    summary = pipeline.train(**automatic, val=val)
    vocabulary, weights = json.loads((summary.out / "vocabulary.json").read_text()), weights_of(summary.out)
    np.testing.assert_allclose(
        weights["words.embedding.weight"][vocabulary.index("cat")], glove_rows()["cat"], atol=1e-6
    )
    assert weights["words.elmo"][vocabulary.index("cat")].any()
    pipeline.extract(**text)
    with pytest.raises(UserError, match="several sets of word vectors"):
        pipeline.train(**automatic | {"out": tmp_path / "other"})
    glove.unlink()
    assert (
        pipeline.evaluate(summary.out, dialogs=val, images=options["images"], features=tmp_path / "new")
        == summary.metrics
    )


def test_other_features_are_refused(options, images, val, tmp_path):
    pipeline.train(**options)
    fake_extract(images, tmp_path / "other", min_size=300)
    with pytest.raises(UserError, match="min_size: 600 there, 300 here"):
        pipeline.evaluate(options["out"], dialogs=val, features=tmp_path / "other")
    with pytest.raises(UserError, match="--detector: frcnn-r101-vg there, detr-r50 here"):
        pipeline.train(**options | {"images": (), "detector": "detr-r50", "out": tmp_path / "b"})


@pytest.mark.parametrize("change", [{"preset": "vta"}, {"epochs": 3}, {"seed": 1}, {"min_size": 300}, {"blind": True}])
def test_a_run_is_resumed_only_by_its_own_settings(options, change):
    pipeline.train(**options)
    before = (options["out"] / "last.pt").read_bytes()
    with pytest.raises(UserError, match=f"  {next(iter(change))}: .* there, .* here"):
        pipeline.train(**options | change)
    assert pipeline.train(**options).steps == 6 and (options["out"] / "last.pt").read_bytes() == before


def test_missing_images_are_listed_and_dropping_them_is_opt_in(options, images):
    (images / "picture001.jpg").unlink()
    with pytest.raises(UserError, match=r"2 of the 9 dialogs .*: picture001\.jpg"):
        pipeline.train(**options)
    assert pipeline.train(**options, drop_missing=True).steps == 4


def test_visdials_ids_match_only_12_digit_names(options, tmp_path):
    options |= {"train": write_json(tmp_path / "v.json", official(own_dialogs(2))), "images": tmp_path / "coco"}
    for number in (0, 1):
        write_picture(tmp_path / f"coco/{number}.jpg", number)
    fake_extract(options["images"], options["features"])
    with pytest.raises(UserError, match="end in 12 digits"):
        pipeline.train(**options)
    for number in (0, 1):
        write_picture(tmp_path / f"coco/train2014/COCO_train2014_{number:012d}.jpg", 10 + number)
    assert pipeline.train(**options).steps == 2


def test_dialogs_with_no_options(options, val, tmp_path):
    for file in (options["train"], val):
        dialogs = [json.loads(line) for line in file.read_text().splitlines()]
        write_lines(file, [d | {"rounds": [r | {"options": None} for r in d["rounds"]]} for d in dialogs])
    with pytest.raises(UserError, match="pipeline candidates"):
        pipeline.train(**options)
    assert list(pipeline.train(**options, decoder="gen", val=val).metrics) == ["loss"]


def test_training_on_the_validation_dialogs_is_refused(options, val):
    write_lines(val, [*own_dialogs(2, seed=1), own_dialogs(9)[4]])
    with pytest.raises(UserError, match="1 training dialogs are also in --val"):
        pipeline.train(**options, val=val)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(options, monkeypatch):
    from kbgn.training import loop

    monkeypatch.setattr(loop, "learning_rate", lambda _, epoch: 1e-3 if epoch < 1.1 else float("inf"))
    with pytest.raises(UserError, match="stopped being finite by step 5"):
        pipeline.train(**options, log_steps=1, checkpoint_seconds=0)
    assert torch.load(options["out"] / "last.pt")["step"] == 4
    assert all(weight.isfinite().all() for weight in weights_of(options["out"]).values())


def test_dense_tuning_teaches_the_annotated_order(options, tmp_path):
    options["train"] = write_lines(tmp_path / "six.jsonl", own_dialogs())
    dense = write_json(tmp_path / "dense.json", dense_of(own_dialogs(), "relevance"))
    first = pipeline.train(**options | {"width": 32}).out
    tuning = {"train": options["train"], "features": options["features"], "init": first, "train_dense": dense}
    with pytest.raises(UserError, match="preset: kbgn there, vta here"):
        pipeline.train(**tuning, out=tmp_path / "tuned", preset="vta")
    tuned = pipeline.train(**tuning, out=tmp_path / "tuned", epochs=40, learning_rate=1e-2, dropout=0).out
    before, after = (pipeline.evaluate(run, dialogs=options["train"], dense=dense)["ndcg"] for run in (first, tuned))
    assert before < 0.7 < 0.9 < after


@pytest.mark.parametrize("content", [b"", "code", "flipped"])
def test_a_bad_checkpoint_is_refused_and_runs_no_code(options, val, content, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = pipeline.train(**options).out / "best.pt"
    data = bytearray(path.read_bytes())
    data[data.index(weights_of(path.parent, path.name)["words.embedding.weight"].numpy().tobytes())] ^= 1
    torch.save({"format": 1, "model": Payload()}, path) if content == "code" else path.write_bytes(content and data)
    with pytest.raises(UserError, match="is damaged"):
        pipeline.evaluate(options["out"], dialogs=val)
    assert not (tmp_path / "ran").exists()


def test_the_test_splits_file_is_like_vd_berts(options, tmp_path):
    test, theirs = (
        sample(f"data/visdial/{n}") for n in ("visdial_1.0_test_first50.json", "evalai_test_ranks_vdbert.json.gz")
    )
    run = pipeline.train(**options, blind=True).out
    assert pipeline.evaluate(run, dialogs=test, ranks=tmp_path / "ranks.json") == {}
    ours = json.loads((tmp_path / "ranks.json").read_text())
    by_image = {entry["image_id"]: entry for entry in json.loads(gzip.decompress(theirs.read_bytes()))}
    assert len(ours) == 50
    for entry in ours:
        expected = by_image[entry["image_id"]]
        assert entry | {"ranks": sorted(entry["ranks"])} == expected | {"ranks": sorted(expected["ranks"])}
