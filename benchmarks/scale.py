"""The coordinator's cost on very many small files, with a detector that does nothing. Usage: [COUNT ...]"""

import io
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import print_table, run_function
from extractors.regions.results import Labels, Regions
from workflows.extract import store_and_runner
from workflows.regions import RegionJob
from workflows.settings import ExtractSettings

SHARD = 512


class TrivialDetector:
    batch_size = SHARD
    labels = Labels([], [])

    def __init__(self, *_):
        shapes = {"features": (1, 2), "grid": (8, 8, 1), "boxes": (1, 4), "scores": 1, "classes": 1}
        self.regions = Regions(
            image_size=(1, 1), **{name: np.ones(shape, np.float32) for name, shape in shapes.items()}
        )

    def prepare(self, *_):
        return None

    def detect(self, batch):
        return [self.regions] * len(batch)


def extract(folder, dry_run):
    """Also gives this process's CPU seconds from the first task on: the scheduler, the runner and the commits."""
    places = {"images": (Path(folder, "images"),), "out": Path(folder, "store"), "weights": Path(__file__)}
    job = RegionJob(
        ExtractSettings(**places, regions=1, shard_size=SHARD, workers=2, dry_run=dry_run, device="cpu"),
        TrivialDetector,
    )
    job.detector_files = replace(job.detector_files, feature_width=2, grid_width=1)
    started = []
    with store_and_runner(job.settings) as (store, runner):
        run = runner.run
        runner.run = lambda *arguments, **options: started.append(time.process_time()) or run(*arguments, **options)
        computed = job.run(store, runner).computed
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return computed, time.process_time() - started[0] if started else 0, peak


def write_files(folder, count):
    Image.new("L", (1, 1)).save(picture := io.BytesIO(), "PPM")
    for number in range(count):
        if number % 10_000 == 0:
            (part := folder / f"part{number // 10_000:03d}").mkdir(parents=True)
        (part / f"COCO_train2014_{number:012d}.ppm").write_bytes(picture.getvalue() + str(number).encode())


def main():
    rows = []
    for count in map(int, sys.argv[1:] or (130_000, 1_300_000)):
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder, "images"), count)
            plan, first, again = runs = [run_function(extract, folder, dry_run) for dry_run in (True, False, False)]
        assert [run.result[0] for run in runs] == [count, count, 0]
        per_shard = first.result[1] / (count / SHARD)
        times = f"{plan.seconds:.1f} s", f"{again.seconds:.1f} s", f"{max(run.result[2] for run in runs):.2f} GB"
        rows.append([f"{count:,}", *times, f"{1000 * per_shard:.0f} ms", f"{SHARD / per_shard / 200:.0f}"])
    print_table(
        ["Files", "Planning", "Rerun", "Coordinator's peak", "Its CPU per shard", "GPUs fed at 200 images/s"], rows
    )


if __name__ == "__main__":
    main()
