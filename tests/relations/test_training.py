"""From annotations to an encoder, to stored edges, to KBGN."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import pipeline
from extractors.relations.annotations import read_annotations
from extractors.relations.inputs import region_batch
from extractors.relations.stored import StoredEdges
from extractors.relations.trained import TrainedEncoder
from kbgn.data.relations import LabelSets, examples_of
from kbgn.evaluation import score_options
from kbgn.processes import Processes
from kbgn.runs import Run
from pipeline import FeatureStore, UserError
from tests.dialogs import dialog_data, own_dialogs, write_json, write_lines
from tests.fakes import FakeDetector, fake_extract
from tests.support import FAKE, SMALL, flags, run, sample, weights_of, write_picture

# x, y, width and height in a 48 x 32 picture.
THINGS = {
    "Cat ": (2, 3, 10, 8),
    "mat": (0, 11, 30, 40),
    "empty": (5, 5, 0, 4),
    "outside": (60, 5, 9, 9),
    "sky": (0, 0, 48, 3),
}
TRIPLES = [
    ("Cat ", "ON", "mat"),
    ("Cat ", "on", "mat"),
    ("sky", "above", "mat"),
    ("empty", "on", "mat"),
    ("outside", "on", "mat"),
]


def write_annotations(layout, folder, count=6):
    def sized(name, /, **label):
        return dict(zip("xywh", THINGS[name], strict=True)) | label

    def vrd_end(name):
        x, y, width, height = THINGS[name]
        return {"category": list(THINGS).index(name), "bbox": [y, y + height - 1, x, x + width - 1]}

    if layout == "genome":
        relations = [
            {"subject": sized(s, name=s), "predicate": p, "object": sized(o, names=[o])} for s, p, o in TRIPLES
        ]
        content = [{"image_id": n, "relationships": relations} for n in range(count)] + [
            {"id": 99, "relationships": []}
        ]
    elif layout == "gqa":
        order = ["Cat ", "sky", "empty", "outside", "mat"]
        relations = {name: [{"name": p, "object": o} for s, p, o in TRIPLES if s == name] for name in order}
        objects = {name: sized(name, name=name, relations=relations[name]) for name in order}
        content = {n: {"width": 48, "height": 32, "objects": objects} for n in range(count)}
    else:
        predicates = ["ON", "on", "above"]
        write_json(folder / "objects.json", list(THINGS))
        write_json(folder / "predicates.json", predicates)
        relations = [
            {"subject": vrd_end(s), "predicate": predicates.index(p), "object": vrd_end(o)} for s, p, o in TRIPLES
        ]
        content = {f"{n}.jpg": relations for n in range(count)} | {"99.jpg": []}
    return write_json(folder / "annotations.json", content)


@pytest.fixture
def training(inline, tmp_path):
    for number in range(6):
        write_picture(tmp_path / f"annotated/{number}.jpg", 20 + number)
    sources = {"annotations": write_annotations("genome", tmp_path), "images": tmp_path / "annotated"}
    return inline | sources | {"out": tmp_path / "encoder", "glove": "none", "width": 16, "epochs": 1, "held_out": 0.3}


@pytest.mark.parametrize("layout", ["genome", "gqa", "vrd"])
def test_box_conventions_and_unusable_boxes(layout, training, tmp_path):
    images = read_annotations(write_annotations(layout, tmp_path))
    assert [image.name for image in images] == [f"{n}.jpg" for n in range(6)]
    assert images[0].labels == ["cat", "mat", "sky", "outside"] and images[0].predicates == ["on", "above", "on"]
    assert images[0].boxes[:2].tolist() == [[2, 3, 12, 11], [0, 11, 30, 51]]
    pipeline.train_relations(**training)
    store = FeatureStore(training["out"] / "features")
    np.testing.assert_array_equal(store["0"].boxes, images[0].boxes)
    example = examples_of(images, store, LabelSets.of(images, 9, 9))[0]
    assert example.triples.tolist() == [[0, 1, 1], [2, 1, 2]] and example.free_pairs.sum() == 4


def test_real_annotations():
    images = read_annotations(sample("data/relationships/visual_genome/relationships.json"))
    assert [image.name for image in images] == ["1.jpg", "2.jpg", "3.jpg"]
    assert len(read_annotations(sample("data/relationships/vrd/annotations_test.json"))) > 900


@pytest.mark.parametrize(
    ("content", "message"), [({"a.jpg": 3}, "entry 'a.jpg'"), ([], "no relationship"), ({"a.jpg": []}, "objects.json")]
)
def test_bad_annotations(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_annotations(write_json(tmp_path / "bad.json", content))


def test_the_commands_learn_and_store_edges_and_triples(training, images, out):
    printed = run("train-relations", *flags(**training | {"epochs": 60, "learning_rate": 1e-2}), program=FAKE).stdout
    assert "predicate accuracy 1.0000, recall at 50 1.0000" in printed
    fake_extract(images, out)
    command = "extract", "--out", out, "--relations", training["out"]
    assert "6 to compute" in run(*command, "--dry-run").stdout
    result = run(*command)
    assert "(6 computed now)" in result.stdout and "The edges of 6 pictures need" in result.stderr
    store = FeatureStore(out)
    with h5py.File(next(out.glob("relations/*.h5"))) as file:
        assert file["relations"].shape[1:] == (36, 36, 16) and file["relations"].dtype == np.float16
        image, stored = store[file["image_id"].asstr()[0]], file["relations"][0]
    live = TrainedEncoder.load(training["out"]).encoder(region_batch([image]))[0][0]
    np.testing.assert_allclose(stored[:8, :8], live, rtol=1e-3, atol=1e-4)
    assert not stored[8:].any() and not stored[:, 8:].any()
    triples = StoredEdges(store).triples(0)
    assert len(triples) == 20 and {triple.words[1] for triple in triples} <= {"on", "above"}
    assert all(triple.subject != triple.object for triple in triples)


def test_edges_follow_their_pictures_and_never_rerun_the_detector(training, images, out, inline):
    encoder = pipeline.train_relations(**training).out
    fake_extract(images, out)
    calls = FakeDetector.calls
    assert pipeline.extract(images, out, relations=encoder, shard_size=1, **inline).relations.computed == 6
    assert FakeDetector.calls == calls
    write_picture(images / "picture000.jpg", 77)
    assert pipeline.extract(images, out, relations=encoder, prune=True, **inline).relations.computed == 1
    assert len(list(out.glob("relations/*.h5"))) == 6
    other = pipeline.train_relations(**training | {"out": encoder.with_name("other"), "seed": 1}).out
    with pytest.raises(UserError, match=r"relations: \w+ there"):
        pipeline.extract(out=out, relations=other)
    shutil.rmtree(out / "relations")
    assert pipeline.extract(out=out, relations=other).relations.computed == 6
    with pytest.raises(UserError, match="min_size: 600 there, 300 here"):
        pipeline.extract(images, out.with_name("small"), relations=encoder, min_size=300, **inline)


def test_kbgn_holds_the_encoder_frozen_and_scores_the_same_from_stored_edges(
    training, images, out, inline, tmp_path, caplog
):
    encoder = pipeline.train_relations(**training).out
    pipeline.extract(images, out, relations=encoder, **inline)
    dialogs = write_lines(tmp_path / "dialogs.jsonl", own_dialogs())
    options = SMALL | {"train": dialogs, "features": out, "device": "cpu", "preset": "kbgn-plus", "learning_rate": 0.03}
    caplog.set_level("INFO")
    own = pipeline.train(**options, out=tmp_path / "own").out
    assert "edges stored" not in caplog.text
    frozen = pipeline.train(**options, out=tmp_path / "frozen", relations=encoder).out
    assert "edges stored" in caplog.text
    assert TrainedEncoder.load(frozen).identity == TrainedEncoder.load(encoder).identity
    with pytest.raises(UserError, match=r"relations: .* there"):
        pipeline.train(**options, out=frozen)

    opened = Run.open(frozen)
    live = dialog_data(dialogs, out, opened.vocabulary)
    stored = replace(live, images=replace(live.images, edges=StoredEdges(live.images.store)))
    scores = [score_options(opened.load_model(), data, "disc", Processes())[1] for data in (live, stored)]
    np.testing.assert_allclose(*scores, atol=1e-3)

    again = pipeline.train(**options, out=tmp_path / "again", relations=own).out  # A KBGN run's encoder, run live.
    name = "encoder.relations.output.weight"
    assert torch.equal(weights_of(again)[name], weights_of(own, "best.pt")[name])
    assert (
        json.loads((again / "run.json").read_text())["fingerprint"]["edges"]["relations"]
        == TrainedEncoder.load(own).identity
    )
