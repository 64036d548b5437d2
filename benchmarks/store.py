"""Everything around the models: opening a large store, decoding and writing, and memory as a store grows."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np

from benchmarks.generated import coco_names, full_size_row, write_store
from benchmarks.measure import PIPELINE, print_table, run_command, sample, seconds
from extractors.regions.results import Labels, Regions
from pipeline import FeatureStore
from tests.dialogs import write_lines
from workflows.extract import run_regions
from workflows.regions import RegionJob
from workflows.settings import ExtractSettings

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


def extract_with_no_model(source):
    from benchmarks.store import NoModel  # By a name that workers can import.

    with tempfile.TemporaryDirectory() as out:
        settings = ExtractSettings(
            images=(source,), out=Path(out), weights=Path(__file__), shard_size=512, device="cpu"
        )
        run_regions(RegionJob(settings, NoModel))


def training_peak(scratch, images):
    """Of one epoch over a store of full-size rows, with a dialog for each image."""
    row = full_size_row(0)
    store = write_store(scratch / f"store{images}", coco_names(range(images)), lambda _: row)
    rounds = [{"question": "is it", "answer": "yes", "options": ["no", "yes"]}]
    dialogs = write_lines(scratch / "dialogs.jsonl", [{"image": n, "rounds": rounds} for n in range(images)])
    flags = "--glove", "none", "--elmo", "none", "--width", 8, "--preset", "vta", "--epochs", 1, "--device", "cpu"
    return run_command(
        *PIPELINE, "train", "--features", store, "--train", dialogs, *flags, "--out", scratch / f"run{images}"
    ).own_peak_gb


def main():
    with tempfile.TemporaryDirectory() as scratch:
        store, folder, archive = (Path(scratch) / name for name in ("store", "photos", "photos.zip"))
        shapes = {"features": (36, 2), "grid": (8, 8, 1), "boxes": (36, 4), "scores": 36, "classes": 36}
        row = {name: np.ones(shape, np.float16) for name, shape in shapes.items()}
        write_store(store, coco_names(range(130_000)), lambda _: row)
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
        peaks = [training_peak(Path(scratch), images) for images in (1000, 10_000)]
    rows = [
        ["Open a 130,000-row store and read one image", f"{opening:.2f} s"],
        [f"Hash, decode and write {count} COCO photos from a folder", f"{count / plain:.0f} photos/s"],
        ["The same from a deflated zip", f"{count / zipped:.0f} photos/s, {zipped / plain:.2f}x the time"],
        ["Training's peak memory over stores of 0.28 and 2.8 GB", "{:.2f} and {:.2f} GB".format(*peaks)],
    ]
    print_table(["Work", "Result"], rows)


if __name__ == "__main__":
    main()
