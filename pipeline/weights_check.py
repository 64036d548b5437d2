"""The VG detector beside the original Caffe one, on the photos whose features its converter published."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.ops import box_iou

from extractors.addresses import ADDRESSES, caffe_photo
from extractors.downloads import fetch
from extractors.errors import UserError
from extractors.exchange.rows import BadRow
from extractors.exchange.tsv import read_tsv
from extractors.progress import progress_bar
from pipeline.api import load_detector

SAME_BOX_IOU = 0.7
LEAST_MATCHED, LEAST_COSINE = 0.5, 0.85  # Unrelated regions of one photo have a median cosine of 0.23 to 0.44.


@dataclass(frozen=True)
class WeightsCheck:
    photos: int
    matched: float  # The share of the published boxes that we found too.
    cosine: float  # The median, between each published feature and ours for the box that overlaps it most.

    @property
    def passed(self) -> bool:
        return self.matched >= LEAST_MATCHED and self.cosine >= LEAST_COSINE

    def __str__(self) -> str:
        return (
            f"{self.photos} photos: {self.matched:.1%} of the published boxes matched at IoU {SAME_BOX_IOU} (limit "
            f"{LEAST_MATCHED:.0%}); the features' median cosine is {self.cosine:.3f} (limit {LEAST_COSINE})."
        )


def check_weights(samples: Path | None, **options: Any) -> WeightsCheck:
    table_name = ADDRESSES["caffe-features"].name
    advice = f"Put {table_name} and its images/ in a folder, and pass that as --samples."
    table = samples / table_name if samples else fetch("caffe-features", advice=advice)
    try:
        rows = list(read_tsv(table))
    except BadRow as error:
        raise UserError(f"{table}, {error}. Download it again.") from None
    if not rows:
        raise UserError(f"{table} is empty. Download it again.")
    names = [f"{posixpath.basename(row.name)}.jpg" for row in rows]
    photos = [samples / "images" / name if samples else fetch(caffe_photo(name), advice=advice) for name in names]
    detector = load_detector("frcnn-r101-vg", **options)
    overlaps, cosines = [], []
    with progress_bar(len(rows), "photo") as bar:
        for row, photo in zip(rows, photos, strict=True):
            (ours,) = detector([photo])
            overlap, nearest = box_iou(torch.tensor(row.arrays["boxes"]), torch.tensor(ours.boxes)).max(dim=1)
            overlaps += overlap.tolist()
            cosines += torch.cosine_similarity(
                torch.tensor(row.arrays["features"]), torch.tensor(ours.features)[nearest]
            ).tolist()
            bar.update()
    return WeightsCheck(len(rows), float(np.mean(np.array(overlaps) >= SAME_BOX_IOU)), float(np.median(cosines)))
