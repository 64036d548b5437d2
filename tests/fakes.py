"""A detector that needs no torch, for the tests of everything around the detector.

`python -m tests.fakes` is the `pipeline` command with it in place of the real one.
"""

import os
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from extractors.devices import Hardware
from extractors.regions.results import Labels, Regions
from extractors.store.writer import writing
from workflows.regions import RegionJob
from workflows.settings import ExtractSettings

FATAL_SIZE = (13, 13)  # A picture of this size kills its worker.
WEIGHTS = Path(__file__).parent / "golden/frcnn_vg.manifest.json"  # Any file that stays as it is.


class FakeDetector:
    """Its grid is the picture shrunk to 8 x 8, and its features are that grid's rows."""

    batch_size = 2
    labels = Labels(["left", "right"], [])
    calls = 0

    def __init__(self, settings, *_):
        self.regions = min(settings.regions, 8)

    def prepare(self, picture, boxes=None):
        if picture.size == FATAL_SIZE:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.asarray(picture.image.resize((8, 8), Image.Resampling.BOX), np.float32), picture.size, boxes

    def detect(self, batch):
        FakeDetector.calls += len(batch)
        time.sleep(float(os.environ.get("FAKE_DETECTOR_SECONDS", 0)))
        return [self._regions(*image) for image in batch]

    def _regions(self, grid, size, boxes):
        if boxes is None:
            boxes = np.array([(n, 2 * n, 8 + n, 16) for n in range(self.regions)], np.float32) * [*size, *size] / 16
        numbers = np.arange(len(boxes), dtype=np.int32)
        return Regions(
            image_size=size,
            grid=grid,
            features=grid.reshape(8, -1)[numbers % 8],
            boxes=boxes.astype(np.float32),
            classes=numbers % 2,
            scores=(1 / (1 + numbers)).astype(np.float32),
        )


class InlineRunner:
    """Runs the tasks in this process, and can be interrupted once a task has written its shard."""

    hardware = Hardware("cpu", "float32")

    def __init__(self, interrupt_after=None):
        self.interrupt_after = interrupt_after

    def ask(self, model, question, **_):
        return question(model.load())

    def run(self, model, task, items, *, task_size, unit, pack=list):
        for number, start in enumerate(range(0, len(items), task_size)):
            result = task(model.load(), pack(items[start : start + task_size]), lambda _: None)
            if number == self.interrupt_after:
                raise KeyboardInterrupt
            yield result


def fake_extract(images, out, interrupt_after=None, **options):
    """The region stage in this process. Returns its summary, and how many pictures the detector saw."""
    settings = ExtractSettings.from_options({"images": images, "out": out, "weights": WEIGHTS} | options)
    job = RegionJob(settings, FakeDetector)
    before = FakeDetector.calls
    with writing(Path(out)) as store:
        summary = job.run(store, InlineRunner(interrupt_after))
    return summary, FakeDetector.calls - before


if __name__ == "__main__":
    from pipeline.cli import main
    from tests import fakes
    from workflows import extract

    extract.RegionJob = partial(RegionJob, load_detector=fakes.FakeDetector)
    main()
