"""Contextual ELMo at the original size, on seeded weights, beside allennlp. --parity only compares their vectors."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pipeline
from benchmarks.measure import ROOT, Comparison, count_flops, print_comparisons, run_command, run_function, sample
from extractors.text.tokens import tokenize
from tests.seeded import seeded_elmo

TOLERANCE = 1e-5


def real_sentences(count):
    """Distinct captions, questions and answers, as a dialog file holds them."""
    import gzip

    sentences = {}
    for dialog in json.loads(gzip.decompress(sample("visdial/visdial_1.0_val_text_chatir.json.gz").read_bytes())):
        caption, *rounds = dialog["dialog"]
        texts = [tokenize(caption)]
        for question, _, answer in (line.partition("?") for line in rounds):
            texts += [tokenize(question, question=True), tokenize(answer)]
        sentences |= dict.fromkeys(map(tuple, filter(None, texts)))
    return list(sentences)[:count]


def ours(folder):
    sentences, elmo = json.loads(Path(folder, "sentences.json").read_text()), pipeline.load_elmo(folder, "cpu")
    start = time.perf_counter()
    vectors = elmo(sentences)
    seconds = time.perf_counter() - start
    joined = np.concatenate([rows[:, : len(tokens)] for rows, tokens in zip(vectors, sentences, strict=True)], axis=1)
    return seconds, float(np.abs(joined - np.load(Path(folder, "theirs.npy"))).max())


def flops(folder):
    return count_flops(
        lambda: pipeline.load_elmo(folder, "cpu").mixed(json.loads(Path(folder, "sentences.json").read_text()))
    )


def run_both(folder, sentences, *batch):
    seeded_elmo(Path(folder), original_size=True)
    (listing := Path(folder, "sentences.json")).write_text(json.dumps(sentences))
    peer = ROOT / ".envs/allennlp/bin/python", "-m", "benchmarks.allennlp_elmo"
    theirs, mine = run_command(*peer, folder, listing, Path(folder, "theirs.npy"), *batch), run_function(ours, folder)
    if not mine.result[1] <= TOLERANCE:
        sys.exit(f"Our vectors differ from allennlp's by {mine.result[1]:.1e}, and the limit is {TOLERANCE}.")
    return theirs, mine


def compare(_device):
    sentences = real_sentences(5000)
    with tempfile.TemporaryDirectory() as folder:
        theirs, mine = run_both(folder, sentences)
        times, peaks = (theirs.result["seconds"], mine.result[0]), (theirs.peak_gb, mine.peak_gb)
        peer = f"allennlp, batch {theirs.result['batch']}"
        yield Comparison("Contextual ELMo, 5,000 strings", peer, *times, peaks, run_function(flops, folder).result)
        rate = sum(map(len, sentences)) / times[1]
        yield f"ELMo: {rate:.0f} tokens a second, within {mine.result[1]:.1e} of allennlp."


def parity():
    sentences = [
        ["Is", "it", "caf\u00e9", "\u732b", "?"],
        ["x" * 60],
        ["<S>", "</S>"],
        ["is", "it"],
        ["is", "it", "a"] * 7,
    ]
    with tempfile.TemporaryDirectory() as folder:
        print(f"All three layers are within {run_both(folder, sentences, 2)[1].result[1]:.1e} of allennlp's.")


if __name__ == "__main__":
    parity() if "--parity" in sys.argv else print_comparisons(compare("cpu"))
