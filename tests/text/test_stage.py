import gzip
import json
import zipfile

import numpy as np
import pytest

import pipeline
from extractors import addresses
from extractors.store.manifest import read_manifest
from extractors.store.shards import file_sha256
from extractors.store.verify import find_damage
from extractors.text.stored import ContextualVectors, read_text, stages_of
from extractors.text.tokens import normalised_text
from tests.dialogs import glove_text, own_dialogs, write_lines
from tests.support import run, sample
from workflows import text as workflow

OFFICIAL = ["visdial_1.0_val_97.json", "visdial_1.0_val_first50.json", "visdial_1.0_test_first50.json"]


@pytest.fixture
def dialogs(tmp_path):
    return write_lines(tmp_path / "dialogs.jsonl", own_dialogs())


def stored(out, file):
    manifest = read_manifest(out)
    (stage,) = stages_of(manifest, file_sha256(file), {})
    return read_text(out, manifest, stage)


@pytest.mark.parametrize("release", ["6B.300d", "840B.300d", "6B.50d"])
def test_real_dialogs_and_glove(release, out, inline):
    files, glove = (
        [sample(f"data/visdial/{name}") for name in OFFICIAL],
        sample(f"data/glove/glove.{release}.subset.txt.gz"),
    )
    summaries = pipeline.extract(out=out, dialogs=files, glove=glove, elmo="none").text
    assert [summary.dialogs for summary in summaries] == [97, 50, 50] and summaries[2].rounds == 257
    lines = dict(line.split(" ", 1) for line in reversed(gzip.decompress(glove.read_bytes()).decode().split("\n")[:-1]))
    for file in files:
        text, data = stored(out, file), json.loads(file.read_text())["data"]
        rounds = [each for dialog in data["dialogs"] for each in dialog["dialog"]]
        pairs = set(zip(text.caption, (dialog["caption"] for dialog in data["dialogs"]), strict=True))
        for number, each in enumerate(rounds):
            pairs.add((text.question[number], data["questions"][each["question"]] + "?"))
            options = [data["answers"][index] for index in each.get("answer_options", [])]
            pairs |= set(zip(text.options_of(number), options, strict=True))
            assert text.gt_index[number] == each.get("gt_index", -1)
        for number, original in pairs:
            tokens, expected = text.sentence(number), normalised_text(original).replace(" ", "")
            assert "".join(tokens) == expected or (len(tokens) == 20 and expected.startswith("".join(tokens[:19])))
        assert text.in_glove.tolist() == [word in lines for word in text.word_list()]
        rows = np.float32([lines[word].split() for word in text.word_list() if word in lines])
        np.testing.assert_array_equal(text.glove[text.in_glove], rows)


def test_the_command_on_dask(dialogs, elmo_folder, out, tmp_path):
    (tmp_path / "glove.txt").write_text(glove_text())
    command = "extract", "--dialogs", dialogs, "--out", out, "--glove", tmp_path / "glove.txt", "--elmo", elmo_folder
    assert "to compute" in run(*command, "--dry-run").stdout and not out.exists()
    assert "GloVe has 11 of the words" in run(*command, "--elmo-mode", "contextual").stdout
    assert "already stored" in run(*command, "--elmo-mode", "contextual").stdout
    assert "elmo_mode: contextual" in run("inspect", out).stdout and not find_damage(out)
    text, elmo = stored(out, dialogs), pipeline.load_elmo(elmo_folder, "cpu")
    np.testing.assert_allclose(text.elmo, elmo([[word] for word in text.word_list()]).mean(axis=1)[:, 0], atol=1e-5)
    vectors = ContextualVectors(out.glob("text/*/*.h5"), text)
    for sentence in text.spoken():
        np.testing.assert_allclose(vectors[sentence], elmo([text.sentence(sentence)])[0].mean(axis=0), atol=2e-3)


def test_resuming_and_pruning(dialogs, elmo_folder, out, inline, monkeypatch):
    monkeypatch.setattr(workflow, "_SENTENCES_PER_SHARD", 8)
    options = {"out": out, "dialogs": dialogs, "glove": "none", "elmo": elmo_folder, "elmo_mode": "contextual"}
    pipeline.extract(**options)
    before = set(out.glob("text/*/*.h5"))
    lost = max(before, key=lambda path: len(list(path.parent.iterdir())))
    lost.unlink()
    (out / "manifest.json").unlink()
    assert pipeline.extract(**options).text[0].computed
    assert before - set(out.glob("text/*/*.h5")) == {lost} and len(list(out.glob("text/*/*.h5"))) == len(before)

    write_lines(dialogs, own_dialogs(seed=1))
    pipeline.extract(out=out, dialogs=dialogs, glove="none", elmo="none", prune=True)
    (stage,) = read_manifest(out).stages.values()
    assert stage.fingerprint["words"] == {"glove": "none", "elmo": "none", "elmo_mode": "none"}
    assert len(list(out.glob("text/*"))) == 1 and stored(out, dialogs).glove is None


@pytest.fixture
def served(server, elmo_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, file in (
        ("glove-6B", "glove.6B.zip"),
        ("elmo-original", "weights.hdf5"),
        ("elmo-original-options", "options.json"),
    ):
        monkeypatch.setitem(addresses.ADDRESSES, name, addresses.WebFile(f"{server.url}/{file}"))
    return server


def test_vectors_are_downloaded_once(dialogs, elmo_folder, served, tmp_path, inline):
    with pytest.raises(pipeline.UserError, match=r"--glove FILE, or learn .* --glove none"):
        pipeline.extract(out=tmp_path / "a", dialogs=dialogs)
    with zipfile.ZipFile(served.folder / "glove.6B.zip", "w") as archive:
        for width in (50, 300):
            archive.writestr(f"glove.6B.{width}d.txt", glove_text(width))
    with pytest.raises(pipeline.UserError, match=r"--elmo FOLDER, or leave .* --elmo none"):
        pipeline.extract(out=tmp_path / "a", dialogs=dialogs)
    for path in elmo_folder.iterdir():
        (served.folder / path.name).symlink_to(path)
    pipeline.extract(out=tmp_path / "a", dialogs=dialogs)
    served.requests.clear()
    pipeline.extract(out=tmp_path / "b", dialogs=dialogs, glove="glove.6B.50d")
    assert [stored(tmp_path / name, dialogs).glove.shape[1] for name in "ab"] == [300, 50] and not served.requests


def test_a_bad_file_is_refused_before_any_download(served, out, tmp_path):
    (tmp_path / "bad.json").write_text("{}")
    with pytest.raises(pipeline.UserError, match="Cannot read"):
        pipeline.extract(out=out, dialogs=tmp_path / "bad.json")
    assert not served.requests
