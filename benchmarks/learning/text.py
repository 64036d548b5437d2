"""Blind models on real VisDial val text. They are tested on the 145 dialogs that have official options.

They train on the other 1,851, of which the last 150 only pick each run's best epoch.
"""

import gzip
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import pipeline
from benchmarks.generated import official_dialogs, with_dialogs
from benchmarks.learning.common import side_by_side
from benchmarks.measure import print_table, sample
from extractors.images.ids import coco_number
from extractors.text.dialogs import read_dialogs
from extractors.text.tokenized import tokenize_dialogs
from kbgn.metrics import Ranking, metrics_of, ranks_of
from tests.dialogs import write_json, write_lines

RECIPE = {
    "blind": True,
    "width": 128,
    "dropout": 0.4,
    "epochs": 6,
    "warmup_epochs": 0.5,
    "learning_rate": 3e-3,
    "min_count": 3,
}
GENERATIVE_RECIPE = RECIPE | {"dropout": 0.3, "epochs": 10, "learning_rate": 4e-3}
RUNS = [
    ("kbgn", "both", "answer"),
    ("kbgn-plus", "both", "answer"),
    ("kbgn", "disc", "question"),
    ("kbgn", "gen", "answer"),
]


def write_task(folder):
    official, glove = official_dialogs(), sample("glove/glove.6B.300d.subset.txt.gz")
    tested = {dialog["image_id"] for dialog in official["data"]["dialogs"]}
    dialogs = []
    for entry in json.loads(gzip.decompress(sample("visdial/visdial_1.0_val_text_chatir.json.gz").read_bytes())):
        if (number := coco_number(entry["img"])) not in tested:
            caption, *lines = entry["dialog"]
            rounds = [dict(zip(("question", "answer"), line.partition("?")[::2], strict=True)) for line in lines]
            dialogs.append({"image": number, "caption": caption, "rounds": rounds})
    write_lines(folder / "text.jsonl", dialogs)
    test = write_json(folder / "answer-test.json", official)
    for task in ("answer", "question"):
        files = {"out": folder / f"{task}-train.json", "held_out": folder / f"{task}-val.json"}
        pipeline.candidates(dialogs=folder / "text.jsonl", task=task, glove=glove, hold_out=150, **files)
        pipeline.extract(out=folder / "store", dialogs=files["out"], glove=glove, elmo="none")
    pipeline.candidates(
        dialogs=test, pool=files["out"], task="question", glove=glove, out=folder / "question-test.json"
    )
    for half in (0, 1):
        write_json(folder / f"half{half}.json", with_dialogs(official, official["data"]["dialogs"][:97][half::2]))


def frequency_baseline(folder, task):
    train, test = (tokenize_dialogs(read_dialogs(folder / f"{task}-{part}.json")) for part in ("train", "test"))
    uses = Counter(tuple(train.sentence(target)) for target in train.targets() if target >= 0)
    rounds = np.flatnonzero(test.option_counts())
    scores = np.array([[uses[tuple(test.sentence(option))] for option in test.options_of(n)] for n in rounds])
    return metrics_of(Ranking(rounds, ranks_of(scores)), test)


def train_and_test(folder, preset, decoder, task):
    inputs = {"train": folder / f"{task}-train.json", "val": folder / f"{task}-val.json", "features": folder / "store"}
    recipe, out = GENERATIVE_RECIPE if decoder == "gen" else RECIPE, folder / f"{preset}-{decoder}-{task}"
    run = pipeline.train(**inputs, **recipe, preset=preset, decoder=decoder, out=out).out
    return pipeline.evaluate(run, dialogs=folder / f"{task}-test.json")


def dense_tuning(folder, half):
    """NDCG on one half of the 97 annotated dialogs, before and after tuning on the other."""
    dense, start = sample("visdial/visdial_1.0_val_97_dense_annotations.json"), folder / "kbgn-both-answer"
    inputs = {"train": folder / f"half{half}.json", "train_dense": dense, "features": folder / "store"}
    tuned = pipeline.train(**inputs, init=start, out=folder / f"dense{half}").out
    return [
        pipeline.evaluate(run, dialogs=folder / f"half{1 - half}.json", dense=dense)["ndcg"] for run in (start, tuned)
    ]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_task(folder := Path(scratch))
        results = dict(zip(RUNS, side_by_side(train_and_test, [(folder, *run) for run in RUNS]), strict=True))
        results |= {("frequency", "", task): frequency_baseline(folder, task) for task in ("answer", "question")}
        rows = [[*run, *(f"{value:.3f}" for value in metrics.values())] for run, metrics in results.items()]
        print_table(
            ["Model", "Decoder", "Task", "MRR", "R@1", "R@5", "R@10", "Mean rank"], sorted(rows, key=lambda row: row[2])
        )
        for half in (0, 1):
            print("NDCG {:.3f} before dense tuning, and {:.3f} after.".format(*dense_tuning(folder, half)))


if __name__ == "__main__":
    main()
