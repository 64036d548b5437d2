"""Everything around the detector: opening a large store, and decoding and writing with no model."""

import hashlib
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table, sample, seconds
from extractors.devices import Hardware
from extractors.regions.results import Labels, Regions
from extractors.store.index import REGIONS, Entry, entry_columns
from extractors.store.ledger import Ledger
from extractors.store.shards import ShardTarget
from extractors.store.writer import writing
from pipeline import FeatureStore
from workflows.cluster import LocalCluster
from workflows.regions import RegionJob
from workflows.runner import Runner
from workflows.settings import ExtractSettings

CPU = Hardware("cpu", "float32")
COPIES = 8  # Of each sample photo, made distinct by bytes after its end.


class NoModel:
    """Takes each picture's pixels as the VG detector does, and returns rows of that detector's size."""

    batch_size = 32
    labels = Labels([], [])

    def __init__(self, *_):
        random = np.random.default_rng(0)
        floats = {"features": (36, 2048), "grid": (8, 8, 1024), "boxes": (36, 4), "scores": 36, "attribute_scores": 36}
        self.arrays = {name: random.random(shape, np.float32) for name, shape in floats.items()}
        self.arrays |= dict.fromkeys(("classes", "attributes"), np.zeros(36, np.int32))

    def prepare(self, picture, _boxes):
        return np.array(picture.image)

    def detect(self, batch):
        return [Regions(image_size=pixels.shape[1::-1], **self.arrays) for pixels in batch]


def write_store(path, count, features, shard_size=512):
    """A store of `count` COCO-named images whose rows are all `features`."""
    with writing(path) as store:
        ledger = Ledger(store, {})
        for start in range(0, count, shard_size):
            entries = []
            for number in range(start, min(count, start + shard_size)):
                key = hashlib.sha256(str(number).encode()).hexdigest()
                entries.append(Entry("/coco", f"train2014/COCO_train2014_{number:012d}.jpg", key, key, 0, 0, 0))
            rows = len(entries)
            columns = entry_columns(entries) | {
                "image_size": np.full((rows, 2), 600),
                "num_regions": np.full(rows, 36),
                "orientation": np.ones(rows),
                "truncated": np.zeros(rows, bool),
            }
            arrays = {name: np.broadcast_to(array, (rows, *array.shape)) for name, array in features.items()}
            shard = ShardTarget(path, REGIONS, {}, "cpu", "float32").write(rows, columns, arrays)
            ledger.add_shard(*shard, [entry.key for entry in entries])
            ledger.entries |= {entry.location: entry for entry in entries}
        ledger.commit()


def extract_with_no_model(source):
    from benchmarks.store import NoModel  # By a name that workers can import.

    with tempfile.TemporaryDirectory() as out, writing(Path(out)) as store, LocalCluster(CPU) as cluster:
        settings = ExtractSettings(images=(source,), weights=Path(__file__), shard_size=512)
        assert not RegionJob(settings, CPU, NoModel).run(store, Runner(cluster, 60)).skipped


def main():
    with tempfile.TemporaryDirectory() as scratch:
        store, folder, archive = (Path(scratch) / name for name in ("store", "photos", "photos.zip"))
        shapes = {"features": (36, 2), "grid": (8, 8, 1), "boxes": (36, 4), "scores": 36, "classes": 36}
        write_store(store, 130_000, {name: np.ones(shape, np.float16) for name, shape in shapes.items()})
        opening = seconds(lambda: FeatureStore(store)[129_999], 3)

        folder.mkdir()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            for photo in sample("coco/images").iterdir():
                for copy in range(COPIES):
                    path = folder / f"{copy}-{photo.name}"
                    path.write_bytes(photo.read_bytes() + bytes([copy]))
                    file.write(path, path.name)
        count = len(list(folder.iterdir()))
        plain, zipped = (seconds(lambda s=source: extract_with_no_model(s), 2) for source in (folder, archive))
    rows = [
        ["Open a 130,000-row store and read one image", f"{opening:.2f} s"],
        [f"Hash, decode and write {count} COCO photos from a folder", f"{count / plain:.0f} photos/s"],
        ["The same from a deflated zip", f"{count / zipped:.0f} photos/s, {zipped / plain:.2f}x the time"],
    ]
    print_table(["Work", "Result"], rows)


if __name__ == "__main__":
    main()
