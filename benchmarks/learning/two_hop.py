"""A generated task with perfect edges: 16 named things in 8 colours, and "what colour is the thing next to X"."""

import tempfile
from pathlib import Path

import numpy as np

import pipeline
from benchmarks.learning.common import SEEDS, accuracy_by_kind, print_spreads, side_by_side
from extractors.exchange.importing import import_features
from extractors.exchange.rows import ForeignRow
from extractors.exchange.visdial import write_visdial
from tests.dialogs import write_lines

THINGS, TRAIN, TEST = 16, 4000, 300
COLOURS = ["red", "blue", "green", "black", "white", "pink", "grey", "brown"]
RECIPE = {"width": 64, "word_width": 32, "dropout": 0, "epochs": 3, "warmup_epochs": 0.5, "learning_rate": 2e-3}


def write_task(folder):
    random = np.random.default_rng(0)
    rows, dialogs = {"true": [], "shuffled": []}, []
    for number in range(TRAIN + TEST):
        names, colours, ring = random.permutation(THINGS), random.integers(8, size=THINGS), random.permutation(THINGS)
        neighbour = np.empty(THINGS, int)
        neighbour[ring] = np.roll(ring, 1)
        features = np.c_[np.eye(THINGS)[names], np.eye(8)[colours]].astype(np.float32)
        for kind, linked in (("true", neighbour), ("shuffled", random.permutation(neighbour))):
            is_next = np.eye(THINGS, dtype=np.float32)[linked]
            rows[kind].append(
                ForeignRow(str(number), (0, 0), {"features": features}, np.stack([is_next, 1 - is_next], 2))
            )
        rounds = []
        for thing, hops in zip(random.permutation(THINGS)[:6], random.permutation([1, 1, 2, 2, 2, 2]), strict=True):
            question = f"what colour is {'the thing next to ' * (hops - 1)}{chr(ord('a') + names[thing])}x"
            answer = COLOURS[colours[neighbour[thing] if hops == 2 else thing]]
            rounds.append(
                {"question": question, "answer": answer, "options": COLOURS, "kind": ["one hop", "two hops"][hops - 1]}
            )
        dialogs.append({"image": str(number), "rounds": rounds})
    write_lines(folder / "train.jsonl", dialogs[:TRAIN])
    write_lines(folder / "test.jsonl", dialogs[TRAIN:])
    for kind, its_rows in rows.items():
        write_visdial(folder / f"{kind}.h5", its_rows, len(its_rows), THINGS, "")
        import_features(folder / f"{kind}.h5", "toy", folder / kind, "float16", {})
        pipeline.extract(out=folder / kind, dialogs=folder / "train.jsonl", glove="none", elmo="none")


def train_and_test(folder, preset, edges, seed):
    inputs = {
        "train": folder / "train.jsonl",
        "features": folder / edges,
        "relations": None if preset == "vta" else "toy",
    }
    run = pipeline.train(**inputs, **RECIPE, preset=preset, seed=seed, out=folder / f"{preset}-{edges}-{seed}").out
    return preset + ", shuffled edges" * (edges != "true"), accuracy_by_kind(run, folder / "test.jsonl")


def main():
    models = [("vta", "true"), ("kbgn", "true"), ("kbgn-plus", "true"), ("kbgn-plus", "shuffled")]
    with tempfile.TemporaryDirectory() as folder:
        write_task(Path(folder))
        print_spreads(
            side_by_side(train_and_test, [(Path(folder), *model, seed) for model in models for seed in SEEDS])
        )


if __name__ == "__main__":
    main()
