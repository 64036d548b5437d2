"""The text stage on a generated file the size of VisDial train, beside `json.load` alone; then its candidates."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.generated import official_dialogs, random_dialogs
from benchmarks.measure import PIPELINE, print_table, run_command, sample, seconds
from extractors.text.tokenized import TokenizedDialogs
from tests.seeded import seeded_elmo


def distinct_strings(real, count, random):
    """Real strings, each with one word swapped for another."""
    words, strings = sorted({word for text in real for word in text.split()}), dict.fromkeys(real)
    while len(strings) < count:
        for text, word, place in random.integers(1 << 30, size=(count, 3)).tolist():
            parts = real[text % len(real)].split() or [""]
            parts[place % len(parts)] = words[word % len(words)]
            strings[" ".join(parts)] = None
    return list(strings)[:count]


def write_large_file(path):
    real, random = official_dialogs()["data"], np.random.default_rng(0)
    tables = {
        kind: distinct_strings(real[kind], n, random) for kind, n in (("questions", 376_082), ("answers", 337_527))
    }
    captions = distinct_strings([dialog["caption"] for dialog in real["dialogs"]], 123_287, random)
    with path.open("w") as file:
        file.write(json.dumps({"version": "1.0", "split": "train", "data": tables | {"dialogs": []}})[:-3])
        for number, dialog in enumerate(random_dialogs(123_287, captions, 376_082, 337_527)):
            file.write(", " * bool(number) + json.dumps(dialog))
        file.write("]}}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        file, store = Path(folder, "train.json"), Path(folder, "store")
        write_large_file(file)
        inputs = "--dialogs", file, "--glove", sample("glove/glove.6B.300d.subset.txt.gz")
        runs = {
            f"json.load of {file.stat().st_size / 1e9:.2f} GB": run_command(
                sys.executable, "-c", "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)", file
            ),
            "pipeline extract, with a tiny ELMo": run_command(
                *PIPELINE, "extract", *inputs, "--out", store, "--elmo", seeded_elmo(Path(folder, "elmo"))
            ),
        }
        opening = seconds(lambda: TokenizedDialogs.read(next(store.glob("text/*/*.h5"))))
        runs["pipeline candidates"] = run_command(
            *PIPELINE, "candidates", *inputs, "--out", Path(folder, "options.json")
        )
    rows = [[work, f"{run.seconds:.1f} s", f"{run.peak_gb:.1f} GB"] for work, run in runs.items()]
    print_table(["Work", "Time", "Peak memory"], [*rows, ["Opening the shard", f"{opening:.2f} s", ""]])


if __name__ == "__main__":
    main()
