"""The whole `pipeline extract` command beside its peers, on the same photos, seeded weights and default settings."""

import os
import sys
import tempfile
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
from PIL import Image

from benchmarks.measure import (
    DATA,
    PIPELINE,
    ROOT,
    Comparison,
    count_flops,
    device_option,
    gpu_busy_samples,
    print_comparisons,
    run_command,
    run_function,
)
from pipeline import FeatureStore, load_detector
from tests.seeded import GOLDEN, seeded_checkpoint
from tests.support import shared_regions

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
            expected = SimpleNamespace(**{key: array[()] for key, array in theirs.items()})
            matched, its_cosines = shared_regions(expected, store.by_path(name))
            same, cosines = same + matched, cosines + its_cosines
    return f"{np.mean(same):.1%}", f"{min(cosines):.6f}"


def flops_per_photo(model, weights, paths, device):
    detector = load_detector(f"frcnn-r101-{model}", weights=weights, device=device)
    return count_flops(lambda: detector(paths)) / len(paths)


def compare(device):
    """On a GPU, the photos are generated, and the COCO model's peer is detectron2 only if it can be imported."""
    is_cpu = device == "cpu"
    precision, has_detectron2 = "float32" if is_cpu else "float16", is_cpu or find_spec("detectron2")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        count = int(os.environ.get("PHOTOS", 10 if is_cpu else 2000))
        paths = photos(DATA / "coco/images" if is_cpu and DATA.is_dir() else None, count, scratch)
        listing = scratch / "photos.txt"
        listing.write_text("".join(f"{path.resolve()}\n" for path in paths))
        for model in ("coco", "vg"):
            weights, store = seeded_checkpoint(model, scratch), scratch / model
            flags = ["--detector", f"frcnn-r101-{model}", "--weights", weights, "--device", device, "--images", listing]
            with nullcontext() if is_cpu else gpu_busy_samples() as busy:
                ours = run_command(*PIPELINE, "extract", "--out", store, *flags, "--workers", 1)
            flops = (
                len(paths)
                * run_function(flops_per_photo, model, weights, paths[:: max(1, count // 3)][:3], device).result
            )
            if not is_cpu:
                yield f"{model}: the GPU was {np.mean(busy):.0%} busy, over {len(busy)} samples."
                exact = scratch / f"{model}-float32"
                run_command(*PIPELINE, "extract", "--out", exact, *flags, "--precision", "float32", "--limit", 200)
                pairs = [shared_regions(image, FeatureStore(store)[image.image_id]) for image in FeatureStore(exact)]
                same, cosines = (np.concatenate(part) for part in zip(*pairs, strict=True))
                yield f"{model} in float16: {same.mean():.1%} of float32's regions, lowest cosine {cosines.min():.5f}."
            peers = ["plain-" + model]
            if model == "coco" and has_detectron2:
                peers = ["detectron2"] if is_cpu else ["detectron2", "detectron2-tuned"]
            for peer in peers:
                python = ROOT / ".envs/detectron2/bin/python" if is_cpu and peer == "detectron2" else sys.executable
                arguments = (
                    peer,
                    weights,
                    listing,
                    scratch / "peer.h5",
                    device,
                    "float32" if peer == "detectron2" else precision,
                )
                theirs = run_command(python, "-m", "benchmarks.region_baselines", *arguments)
                work = f"Regions, frcnn-r101-{model}, {len(paths)} photos"
                yield Comparison(
                    work, peer, theirs.seconds, ours.seconds, (theirs.peak_gb, ours.peak_gb), flops, device
                )
                same, cosine = agreement(FeatureStore(store), scratch / "peer.h5")
                rate = len(paths) / ours.seconds
                yield f"{work}: {rate:.3g} a second; {same} of {peer}'s regions, lowest cosine {cosine}."


if __name__ == "__main__":
    print_comparisons(compare(device_option()))
