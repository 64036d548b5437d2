"""Running the command, making small inputs, and finding the sample data."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline import FeatureStore

ROOT = Path(__file__).parent.parent
SAMPLES = Path(os.environ.get("KBGN_SAMPLES", ROOT.parent / "shared"))
REAL = (sys.executable, "-m", "pipeline")
FAKE = (sys.executable, "-m", "tests.fakes")  # The same command, with a detector that needs no torch.
TINY = {"min_size": 96, "max_size": 160, "proposals": 12, "regions": 6}  # A real detector in a fraction of a second.
SMALL = {"width": 8, "word_width": 6, "min_count": 1, "epochs": 2, "batch_size": 4, "glove": "none", "elmo": "none"}


def sample(relative):
    path = SAMPLES / relative
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs {relative} from the sample data; KBGN_SAMPLES names its folder")
    return path


def flags(**options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]


def environment(**extra):
    return os.environ | {"PYTHONPATH": str(ROOT)} | extra


def run(*arguments, program=REAL, fails=False, env=None, **popen):
    """Runs the command, and checks its exit status and that it printed no traceback."""
    command = [str(part) for part in (*program, *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment(**env or {}), **popen)
    assert bool(result.returncode) == fails, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def write_picture(path, seed, size=(48, 32)):
    """Smooth random colours; the seed alone sets the bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(path)
    return path


def write_pictures(folder, count):
    for seed in range(count):
        write_picture(folder / f"picture{seed:03d}.jpg", seed)
    return folder


def contents(store):
    """Everything that a reader gets, in a form that `==` compares."""
    return sorted(
        (image.path, image.sha256, image.image_size, image.features.tobytes(), image.boxes.tobytes())
        for image in FeatureStore(store)
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def weights_of(folder, name="last.pt"):
    import torch

    return torch.load(folder / name)["model"]


def shared_regions(expected, ours):
    """Which of `expected`'s regions `ours` has too (IoU 0.95), and the cosines between those pairs' features."""
    import torch
    from torchvision.ops import box_iou

    overlap, nearest = box_iou(torch.tensor(expected.boxes), torch.tensor(ours.boxes)).max(dim=1)
    cosines = torch.cosine_similarity(
        torch.tensor(expected.features).float(), torch.tensor(ours.features).float()[nearest]
    )
    return (overlap >= 0.95).tolist(), cosines[overlap >= 0.95].tolist()
