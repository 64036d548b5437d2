"""Template dialogs about real COCO photos, split by image, with detr-r50's features. Usage: [STORE]"""

import json
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import pipeline
from benchmarks.learning.common import SEEDS, accuracy_by_kind, print_spreads, side_by_side
from benchmarks.measure import sample
from tests.dialogs import write_lines

CATEGORIES, COUNTS, SMALLEST_AREA = 20, ["one", "several"], 0.005
RECIPE = {
    "width": 64,
    "word_width": 32,
    "dropout": 0.3,
    "epochs": 8,
    "warmup_epochs": 1,
    "learning_rate": 2e-3,
    "min_count": 1,
}


def read_scenes():
    """By file name and category: (n, 3) centres and areas, as shares of the picture."""
    coco = json.loads(sample("coco/instances.json").read_text())
    images, names = {image["id"]: image for image in coco["images"]}, {c["id"]: c["name"] for c in coco["categories"]}
    scenes = {image["file_name"]: defaultdict(list) for image in images.values()}
    for annotation in coco["annotations"]:
        image = images[annotation["image_id"]]
        x, y, width, height = np.divide(annotation["bbox"], [image["width"], image["height"]] * 2)
        scenes[image["file_name"]][names[annotation["category_id"]]].append(
            (x + width / 2, y + height / 2, width * height)
        )
    return {name: {kind: np.array(things) for kind, things in scene.items()} for name, scene in sorted(scenes.items())}


def facts(scene, categories):
    """Each a kind, a question, its answer and its options. Categories seen only as specks are not asked about."""
    seen = [name for name in categories if name in scene and scene[name][:, 2].max() > SMALLEST_AREA]
    for name in categories:
        if name in seen or name not in scene:
            yield "presence", f"is there a {name}", "yes" if name in seen else "no", ["yes", "no"]
    for name in seen:
        yield "count", f"how many {name} are there", COUNTS[len(scene[name]) > 1], COUNTS
        yield "pronoun", f"is there a {name}|how many of them are there", COUNTS[len(scene[name]) > 1], COUNTS
    large = sorted(
        (name for name in scene if scene[name][:, 2].max() > SMALLEST_AREA), key=lambda n: (n != "person", n)
    )
    for pair in combinations(large, 2):
        for axis, word in enumerate(("left of", "above")):
            for first, second in (pair, pair[::-1]):
                if scene[first][:, axis].mean() + 0.1 < scene[second][:, axis].mean():
                    yield "relation", f"which is {word} the other, the {pair[0]} or the {pair[1]}", first, list(pair)


def make_dialogs(scenes, categories, random):
    """Each question gets each of its two answers equally often, so the text alone says nothing."""
    by_question = defaultdict(lambda: defaultdict(list))
    for image, scene in scenes.items():
        for kind, question, answer, options in facts(scene, categories):
            by_question[kind, question, *options][answer].append(image)
    exchanges = defaultdict(list)
    for (kind, question, *options), by_answer in by_question.items():
        fewest = min(len(by_answer[answer]) for answer in options)
        *lead, asked = question.split("|")
        opening = [{"question": text, "answer": "yes", "kind": "lead"} for text in lead]
        for answer in options:
            for image in random.permutation(by_answer[answer])[:fewest].tolist():
                exchanges[image].append(
                    [*opening, {"question": asked, "answer": answer, "options": options, "kind": kind}]
                )
    dialogs = []
    for image, its_exchanges in sorted(exchanges.items()):
        # A count and its pronoun twin go to different dialogs, or one would give the other away.
        for kinds in (("presence", "count"), ("pronoun", "relation")):
            chosen = [
                its_exchanges[n]
                for n in random.permutation(len(its_exchanges))
                if its_exchanges[n][-1]["kind"] in kinds
            ]
            dialogs += [{"image": image, "rounds": sum(chosen[n : n + 4], [])} for n in range(0, len(chosen), 4)]  # noqa: RUF017
    return dialogs


def mirrored(scenes, folder):
    """Writes each photo's mirror image, in which only the answers to "left of" change."""
    folder.mkdir(exist_ok=True)
    for name in scenes:
        ImageOps.mirror(Image.open(sample(f"coco/images/{name}"))).save(folder / f"mirror-{name}", quality=95)
    return {
        f"mirror-{name}": {kind: things * [-1, 1, 1] + [1, 0, 0] for kind, things in scene.items()}
        for name, scene in scenes.items()
    }


def write_task(folder, store):
    scenes, random = read_scenes(), np.random.default_rng(0)
    counts = Counter(
        name for scene in scenes.values() for name, things in scene.items() if things[:, 2].max() > SMALLEST_AREA
    )
    categories = [name for name, _ in counts.most_common(CATEGORIES)]
    parts = np.split(random.permutation(list(scenes)), [340, 400])
    for part, names in zip(("train", "val", "test"), parts, strict=True):
        some = {name: scenes[name] for name in names.tolist()}
        some |= {} if part == "test" else mirrored(some, folder / "mirrored")
        dialogs = make_dialogs(some, categories, random)
        write_lines(folder / f"{part}.jsonl", dialogs)
        print(
            part, len(names), "images", dict(Counter(r["kind"] for d in dialogs for r in d["rounds"] if "options" in r))
        )
    others = dict(zip(names.tolist(), np.roll(names, 1).tolist(), strict=True))
    write_lines(folder / "shuffled.jsonl", [dialog | {"image": others[dialog["image"]]} for dialog in dialogs])
    photos = sample("coco/images"), folder / "mirrored"
    pipeline.extract(photos, store, detector="detr-r50", dialogs=folder / "train.jsonl", glove="none", elmo="none")


def train_and_test(folder, store, model, seed):
    inputs = {
        "train": folder / "train.jsonl",
        "val": folder / "val.jsonl",
        "features": store,
        "glove": "none",
        "elmo": "none",
    }
    kind = {"blind": True} if model == "blind" else {"preset": model}
    run = pipeline.train(**inputs, **RECIPE, **kind, seed=seed, out=folder / f"{model}-{seed}").out
    tests = {model: "test"} | ({"kbgn, shuffled images": "shuffled"} if model == "kbgn" else {})
    return [(name, accuracy_by_kind(run, folder / f"{file}.jsonl")) for name, file in tests.items()]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_task(folder, store := Path(sys.argv[1]) if sys.argv[1:] else folder / "store")
        jobs = [(folder, store, model, seed) for model in ("kbgn-plus", "kbgn", "vta", "blind") for seed in SEEDS]
        print_spreads([result for results in side_by_side(train_and_test, jobs) for result in results][::-1])


if __name__ == "__main__":
    main()
