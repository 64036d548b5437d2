"""`pipeline import` of a 5 GB TSV, beside the usual csv and base64 loop that writes HDF5."""

import base64
import csv
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks.measure import PIPELINE, Comparison, print_comparisons, run_command, run_function, sample
from extractors.exchange.tsv import read_tsv

ROWS = 12_700


def write_tsv(path, count):
    """The real rows, over and over, each with its own id and picture size."""
    real = [
        [base64.b64encode(row.arrays[name]) for name in ("boxes", "features")]
        for row in read_tsv(sample("region_features/train2014_obj36.tsv"))
    ]
    with path.open("wb") as file:
        for number in range(count):
            file.write(b"%d\t%d\t480\t36\t%b\t%b\r\n" % (number, 640 + number, *real[number % len(real)]))


def usual_loop(path, out):
    csv.field_size_limit(sys.maxsize)
    with open(path) as lines, h5py.File(out, "w") as file:
        datasets = {
            name: file.create_dataset(name, (ROWS, 36, width), "f")
            for name, width in (("boxes", 4), ("features", 2048))
        }
        names = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]
        for number, row in enumerate(csv.DictReader(lines, names, delimiter="\t")):
            for name, dataset in datasets.items():
                dataset[number] = np.frombuffer(base64.b64decode(row[name]), np.float32).reshape(36, -1)


def compare(_device):
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for count in (ROWS // 10, ROWS):
            write_tsv(file := Path(folder, "features.tsv"), count)
            runs.append(run_command(*PIPELINE, "import", file, "--name", "bench", "--out", Path(folder, str(count))))
        theirs, ours = run_function(usual_loop, file, Path(folder, "usual.h5")), runs[1]
        work = f"Importing a {file.stat().st_size / 1e9:.1f} GB TSV"
        yield Comparison(work, "csv and base64 loop", theirs.seconds, ours.seconds, (theirs.peak_gb, ours.peak_gb))
        yield f"Import: {runs[0].peak_gb:.2f} GB for a tenth of the file, and {ours.peak_gb:.2f} GB for all."


if __name__ == "__main__":
    print_comparisons(compare("cpu"))
