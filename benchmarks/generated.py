"""Stores of generated features, and the sample dialogs joined into one file."""

import hashlib
import json

import numpy as np

from benchmarks.measure import sample
from extractors.store.hdf5 import texts
from extractors.store.index import REGIONS, new_entries
from extractors.store.ledger import Ledger
from extractors.store.region_shards import image_facts, write_region_shard
from extractors.store.shards import ShardTarget
from extractors.store.writer import writing


def write_store(path, names, row_of, feature_space=None, shard_size=512):
    """A store with no detector behind it. `row_of(number)` gives an image's arrays, and perhaps its `size`."""
    fingerprint = {"feature_space": feature_space or {"detector": "none"}, "selection": {}}
    keys = np.array([hashlib.sha256(name.encode()).digest() for name in names], "S32")
    entries = new_entries(texts(["/generated"] * len(names)), texts(names), sha256=keys, key=keys)
    with writing(path) as store:
        ledger, target = Ledger(store, fingerprint), ShardTarget(path, REGIONS, fingerprint, "cpu", "float32")
        for start in range(0, len(names), shard_size):
            rows = [dict(row_of(number)) for number in range(start, min(len(names), start + shard_size))]
            rows = [image_facts(row.pop("size", (600, 600)), len(row["features"])) | row for row in rows]
            part = slice(start, start + shard_size)
            ledger.add_shard(*write_region_shard(target, entries[part], rows), keys[part])
        ledger.add_entries(entries)
        ledger.commit()
    return path


def coco_names(numbers):
    return [f"train2014/COCO_train2014_{number:012d}.jpg" for number in numbers]


def full_size_row(seed):
    """As the VG detector's."""
    random = np.random.default_rng(seed)
    row = {
        name: random.random(shape, np.float32).astype(np.float16)
        for name, shape in (("features", (36, 2048)), ("grid", (8, 8, 1024)))
    }
    boxes = np.sort(random.uniform(0, 600, (36, 2, 2)), axis=1).reshape(36, 4).astype(np.float32)
    return row | {"boxes": boxes, "classes": np.zeros(36, np.int32), "scores": np.ones(36, np.float32)}


def official_dialogs():
    """The 145 val dialogs that have official options. Their two files share the whole split's string tables."""
    first, second = (
        json.loads(sample(f"visdial/visdial_1.0_val_{part}.json").read_text()) for part in ("97", "first50")
    )
    dialogs = {dialog["image_id"]: dialog for file in (first, second) for dialog in file["data"]["dialogs"]}
    return with_dialogs(first, list(dialogs.values()))


def with_dialogs(content, dialogs):
    return content | {"data": content["data"] | {"dialogs": dialogs}}


def random_dialogs(count, captions, questions, answers):
    """In VisDial's layout, over tables of these sizes, with 30 answers that are options in every round."""
    random = np.random.default_rng(0)
    for number in range(count):
        options = np.c_[np.tile(np.arange(30), (10, 1)), random.integers(30, answers, (10, 70))]
        rounds = zip(
            random.integers(questions, size=10).tolist(), random.permuted(options, axis=1).tolist(), strict=True
        )
        dialog = [{"answer": each[0], "question": q, "answer_options": each, "gt_index": 0} for q, each in rounds]
        yield {"image_id": number, "caption": captions[number % len(captions)], "dialog": dialog}
