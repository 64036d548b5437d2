import json
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from extractors.text import elmo as elmo_module
from extractors.text.sources import ElmoSource
from tests.reference.elmo import plain_elmo
from tests.seeded import seeded_elmo
from tests.support import sample


@pytest.mark.parametrize("tight", [False, True])
def test_allennlps_vectors(tight, tmp_path):
    folder = sample("golden/elmo")
    golden = np.load(folder / "zero_state.npz")
    if tight:
        options = json.loads((folder / "options.json").read_text())
        options["lstm"] |= {name: float(golden[f"tight_{name}"]) for name in ("cell_clip", "proj_clip")}
        (tmp_path / "options.json").write_text(json.dumps(options))
        shutil.copy(folder / "lm_weights.hdf5", tmp_path)
    elmo = pipeline.load_elmo(tmp_path if tight else folder, "cpu")
    sentences = [str(sentence).split(" ") for sentence in golden["sentences"]]
    np.testing.assert_allclose(elmo(sentences), golden["layers_tight_clip" if tight else "layers"], atol=1e-5, rtol=0)
    for mixed, expected in zip([] if tight else elmo.mixed(sentences), golden["mix"], strict=False):
        np.testing.assert_allclose(mixed, expected[: len(mixed)], atol=1e-5, rtol=0)


def test_tensorflows_vectors():
    folder = sample("golden/elmo")
    elmo = pipeline.load_elmo(folder, "cpu")
    for number, sentences in enumerate(json.loads((folder / "sentences.json").read_text())):
        with h5py.File(folder / f"lm_embeddings_{number}.hdf5") as file:
            expected = np.concatenate(file["0"][()], axis=1)
        np.testing.assert_allclose(elmo([sentences[0].split()])[0, 2], expected, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def clipped(tmp_path_factory):
    return seeded_elmo(tmp_path_factory.mktemp("clipped"), cell_clip=0.4, proj_clip=0.2)


@given(st.lists(st.lists(st.sampled_from(["a", "b", "caf\u00e9", "x" * 60]), max_size=5), min_size=1, max_size=9))
@settings(max_examples=20)
def test_any_batch_gives_each_sentence_its_plain_vectors(clipped, sentences):
    with pytest.MonkeyPatch.context() as patch:  # So that a few sentences need several trees and passes.
        patch.setattr(elmo_module, "_TREE_SENTENCES", 6)
        patch.setitem(elmo_module._NODES_PER_PASS, "cpu", 2)
        result = pipeline.load_elmo(clipped, "cpu")(sentences)
    files = ElmoSource.of(str(clipped)).files()
    for vectors, tokens in zip(result, sentences, strict=True):
        np.testing.assert_allclose(vectors[:, : len(tokens)], plain_elmo(files, tokens), atol=1e-5)
        assert not vectors[:, len(tokens) :].any()


def test_bad_input(elmo_folder, tmp_path):
    with pytest.raises(pipeline.UserError, match="lists of tokens"):
        pipeline.load_elmo(elmo_folder)(["is it sunny"])
    with pytest.raises(pipeline.UserError, match="not a folder with one"):
        pipeline.load_elmo(tmp_path)
    with h5py.File(seeded_elmo(tmp_path) / "weights.hdf5", "a") as file:
        del file["CNN_proj/b_proj"]
    with pytest.raises(pipeline.UserError, match="CNN_proj/b_proj is missing"):
        pipeline.load_elmo(tmp_path)
