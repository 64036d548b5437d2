"""The whole `pipeline extract` command beside its peers, on the same photos, seeded weights and default settings."""

import argparse
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from benchmarks.measure import DATA, PIPELINE, print_table, run_command
from pipeline import FeatureStore
from tests.seeded import GOLDEN, seeded_checkpoint

# The commonest sizes of COCO photos.
SIZES = [(640, 480), (640, 427), (640, 480), (480, 640), (640, 426), (427, 640), (500, 375), (640, 428)]


def photos(folder, count, scratch):
    """Photos spread over the folder or, with none, distinct crops of the two test photos at COCO's sizes."""
    if folder:
        paths = sorted(folder.iterdir())
        return paths[:: max(1, len(paths) // count)][:count]
    random = np.random.default_rng(0)
    originals = [Image.open(path).convert("RGB") for path in sorted(GOLDEN.glob("photo_*.png"))]
    paths = [scratch / f"crop{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        original = originals[number % 2]
        left, top, right, bottom = random.uniform(0, 60, 4)
        box = (left, top, original.width - right, original.height - bottom)
        original.resize(SIZES[random.integers(len(SIZES))], box=box).save(path, quality=92)
    return paths


def agreement(store, peer_file):
    """The share of the peer's regions that we chose too, and the lowest cosine between those pairs' features."""
    same, cosines = [], []
    with h5py.File(peer_file) as file:
        for name, theirs in file.items():
            ours = store.by_path(name)
            distance = np.abs(theirs["boxes"][()][:, None] - ours.boxes).max(axis=2)
            matched = distance.min(axis=1) < 1
            first, second = theirs["features"][()][matched], ours.features[distance.argmin(axis=1)[matched]]
            same += matched.tolist()
            cosines += (
                (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
            ).tolist()
    return f"{np.mean(same):.1%}", f"{min(cosines):.6f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--photos", type=Path, default=DATA / "coco/images" if DATA.is_dir() else None)
    parser.add_argument("--detectron2-python", help="without it, the COCO model's peer is its plain form")
    options = parser.parse_args()
    precision = "float32" if options.device == "cpu" else "float16"
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        paths = photos(options.photos if options.device == "cpu" else None, options.count, scratch)
        listing = scratch / "photos.txt"
        listing.write_text("".join(f"{path.resolve()}\n" for path in paths))
        for model in ("coco", "vg"):
            weights = seeded_checkpoint(model, scratch)
            python = options.detectron2_python if model == "coco" else None
            peer = "detectron2" if python else f"plain-{model}"
            baseline = [python or sys.executable, "-m", "benchmarks.region_baselines", peer, weights, listing]
            theirs = run_command(*baseline, scratch / "peer.h5", options.device, precision)
            flags = ["--detector", f"frcnn-r101-{model}", "--weights", weights, "--device", options.device]
            ours = run_command(
                *PIPELINE, "extract", "--images", listing, "--out", scratch / model, "--store-dtype", "float32", *flags
            )
            times = (f"{run.seconds:.1f} s, {run.peak_gb:.1f} GB" for run in (theirs, ours))
            speed = f"{theirs.seconds / ours.seconds:.2f}x", f"{len(paths) / ours.seconds:.2f}"
            rows.append([model, peer, *times, *speed, *agreement(FeatureStore(scratch / model), scratch / "peer.h5")])
    print(f"{len(paths)} photos, {options.device}, {precision}")
    print_table(["Model", "Peer", "Peer's time", "Ours", "Ratio", "Images/s", "Same regions", "Lowest cosine"], rows)


if __name__ == "__main__":
    main()
