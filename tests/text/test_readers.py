"""Dialog, dense-annotation and GloVe files, as people save them and as they break."""

import gzip
import json
import zipfile

import numpy as np
import pytest

from extractors import archives
from extractors.text.dense import read_dense
from extractors.text.dialogs import read_dialogs
from extractors.text.glove import GloveFile
from extractors.text.tokenized import tokenize_dialogs
from pipeline import UserError
from tests.dialogs import WORDS, dense_of, glove_rows, glove_text, official, own_dialogs, write_json, write_lines


def zipped(path, text):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/data.300d.json", text)
        archive.writestr("__MACOSX/folder/._data.300d.json", "x")
        archive.writestr("README", "x")


SAVERS = {
    "plain": lambda path, text: path.write_text(text),
    "bom and crlf": lambda path, text: path.write_text(text + "\n", "utf-8-sig", newline="\r\n"),
    "no last newline": lambda path, text: path.write_text(text.rstrip()),
    "gzip": lambda path, text: path.write_bytes(gzip.compress(text.encode())),
    "zip": zipped,
}
LAYOUTS = {
    "official": lambda dialogs: json.dumps(official(dialogs)),
    "sorted and indented": lambda dialogs: json.dumps(official(dialogs), sort_keys=True, indent=2),
    "lines": lambda dialogs: "\n".join(map(json.dumps, dialogs)),
    "list": lambda dialogs: json.dumps(dialogs, indent=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saver", SAVERS)
def test_dialogs_read_back(layout, saver, tmp_path):
    dialogs = own_dialogs()
    SAVERS[saver](tmp_path / "dialogs", LAYOUTS[layout](dialogs))
    text = tokenize_dialogs(read_dialogs(tmp_path / "dialogs"))
    for number, dialog in enumerate(dialogs):
        assert text.sentence(text.caption[number]) == dialog["caption"].split()
        for at, each in zip(text.rounds_of(number), dialog["rounds"], strict=True):
            assert text.sentence(text.question[at]) == [*each["question"].split(), "?"]
            assert [" ".join(text.sentence(option)) for option in text.options_of(at)] == each["options"]
            assert each["options"][text.gt_index[at]] == each["answer"] == " ".join(text.sentence(text.answer[at]))
    said = " ".join(d["caption"] + "".join(f" {r['question']} {r['answer']}" for r in d["rounds"]) for d in dialogs)
    assert text.counts[text.word_list().index("cat")] == said.split().count("cat")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": "text"}, "field question: Expected `int`"),
        ({"question": 10**6}, "field question: 1000000 is past"),
        ({"answer": -1}, "field answer: Expected `int` >= 0"),
        ({"answer": None, "gt_index": None}, "field answer: it is missing"),
        ({"gt_index": 99}, "field gt_index: 99 is past"),
        ({"answer": 1, "answer_options": [0, 1], "gt_index": 0}, "field gt_index: option 0 is 0, but the true"),
        ({"answer": 0, "answer_options": [0, 10**6], "gt_index": 0}, "field answer_options: 1000000 is past"),
    ],
)
def test_an_error_names_the_dialog_round_and_field(change, message, tmp_path):
    content = official(own_dialogs())
    content["data"]["dialogs"][2]["dialog"][1] |= change
    with pytest.raises(UserError, match=f"dialog 3.*round 2, {message}"):
        read_dialogs(write_json(tmp_path / "bad.json", content))


def test_errors_in_own_dialogs(tmp_path):
    dialogs = own_dialogs()
    dialogs[1]["rounds"][0]["answer"] = dialogs[1]["rounds"][0]["answer"].upper()
    assert read_dialogs(write_lines(tmp_path / "own.jsonl", dialogs)).gt_index.min() >= 0
    dialogs[1]["rounds"][0]["answer"] = "something else"
    with pytest.raises(UserError, match="line 2, round 1, field options: the answer 'something else'"):
        read_dialogs(write_lines(tmp_path / "own.jsonl", dialogs))


@pytest.mark.parametrize(
    "content", [b"", b"[" * 10**5, b"\x1f\x8b\x08", b"PK\x03\x04", json.dumps(official(own_dialogs())).encode("utf-16")]
)
def test_unreadable_files(content, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(UserError, match="Cannot"):
        read_dialogs(tmp_path / "bad")


def test_the_size_limit_applies_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_DATA_BYTES", 10**5)
    SAVERS["gzip"](tmp_path / "big.gz", " " * 10**6)
    with pytest.raises(UserError, match="holds more than"):
        read_dialogs(tmp_path / "big.gz")


@pytest.mark.parametrize("key", ["gt_relevance", "relevance"])
def test_dense_annotations(key, tmp_path):
    dialogs = read_dialogs(write_lines(tmp_path / "own.jsonl", own_dialogs()))
    dense = dense_of(own_dialogs(), key)
    relevances = read_dense(write_json(tmp_path / "dense.json", dense), dialogs)
    assert list(relevances) == (dialogs.round_start[:-1] + 1).tolist() and relevances[1][-1] == 1
    dense[0]["round_id"] = 0
    with pytest.raises(UserError, match="round_id counts from 1"):
        read_dense(write_json(tmp_path / "dense.json", dense), dialogs)


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("start", ["", "11 5\n", "cat 2 1 1 1 1 1\n. . . 1 1 1 1 1\n\u2028 1 1 1 1 1\n"])
def test_glove_rows(saver, start, tmp_path):
    SAVERS[saver](tmp_path / "glove", start + glove_text().replace("\n", " \n", 3) + "cat 9 9 9 9 9\n")
    rows, found = GloveFile(tmp_path / "glove").read([*WORDS, "."])
    assert found.tolist() == [False, *[True] * 11, False]
    np.testing.assert_array_equal(rows[1:-1], np.float32(list(glove_rows().values())))
    np.testing.assert_array_equal(rows[0], GloveFile(tmp_path / "glove").read(["other", "is"])[0][1])
    assert rows[0].any() and (rows[0] != rows[-1]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (glove_text() + "cut 1 2", "line 12: it has 2 numbers, not 5"),
        (glove_text() + "is 1 2 nan 4 5", "line 12: it holds something other"),
        ("<html> not found </html>", "not a GloVe file"),
        ("", "not a GloVe file"),
    ],
)
def test_bad_glove(text, message, tmp_path):
    (tmp_path / "glove").write_text(text)
    with pytest.raises(UserError, match=message):
        GloveFile(tmp_path / "glove").read(WORDS)
