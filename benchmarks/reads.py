"""Random reads from a store, checksums on, beside the usual reader of one float32 HDF5 file."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch

from benchmarks.generated import coco_names, full_size_row, write_store
from benchmarks.measure import Comparison, print_comparisons, seconds
from pipeline import FeatureStore, RegionDataset

IMAGES, READ = 123_287, 2000


def compare(_device):
    """Both know 123,287 ids. To spare the disk, only every 61st, which are the ones read, has a full-size row."""
    numbers = np.arange(0, IMAGES, IMAGES // READ)[:READ]
    with tempfile.TemporaryDirectory() as folder:
        narrow = {"features": np.zeros((1, 1), np.float16)}
        others = np.setdiff1d(np.arange(IMAGES), numbers)
        names = coco_names([*numbers, *others])
        store = write_store(
            Path(folder, "store"), names, lambda n: full_size_row(n) if n < READ else narrow, shard_size=500
        )
        with h5py.File(usual := Path(folder, "usual.h5"), "w") as file:
            file["image_id"] = np.arange(IMAGES)
            features = file.create_dataset("features", (IMAGES, 36, 2048), np.float32)
            for position, number in enumerate(numbers):
                features[number] = full_size_row(position)["features"]
            ids = file["image_id"][()].tolist()

        def usual_read(number):
            with h5py.File(usual, "r") as file:
                return torch.from_numpy(file["features"][ids.index(number)])

        order = np.random.default_rng(0).permutation(numbers).tolist()
        opened, dataset = FeatureStore(store), RegionDataset(store, order)
        assert torch.equal(dataset[0]["features"], usual_read(order[0]))
        theirs = seconds(lambda: sum(len(usual_read(number)) for number in order), 3) / READ
        readers = {
            "Random read, `FeatureStore[id]`": lambda: sum(opened[number].num_regions for number in order),
            "Random read, `RegionDataset`, float32": lambda: sum(len(dataset[index]) for index in range(READ)),
        }
        for work, read in readers.items():
            yield Comparison(work, "reopen and search", theirs, seconds(read, 3) / READ)


if __name__ == "__main__":
    print_comparisons(compare("cpu"))
