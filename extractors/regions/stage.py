"""The region stage: a list of image files in, one shard out. Imports no torch until a detector is loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from PIL import Image

from extractors.devices import Hardware
from extractors.errors import UnusableImage
from extractors.images.decode import DecodeOptions, decode
from extractors.images.files import ImageFile
from extractors.prefetch import batches_on_threads
from extractors.regions.files import DetectorFiles
from extractors.regions.given_boxes import GivenBoxes, ImageBoxes
from extractors.regions.results import PER_REGION, Regions
from extractors.regions.settings import DETECTORS, FEATURE_WIDTH, GRID_SIDE, DetectorSettings, RegionSettings
from extractors.store.index import Entry, entry_columns
from extractors.store.manifest import Fingerprint, ShardInfo, Stage
from extractors.store.shards import ShardTarget, file_sha256

if TYPE_CHECKING:
    from extractors.regions.detector import Detector
    from extractors.regions.network import NetworkInput


class RegionTask(msgspec.Struct, frozen=True, gc=False):
    """One picture to compute."""

    file: ImageFile
    entry: Entry
    boxes: ImageBoxes | None = None


@dataclass
class RegionReport:
    shard: tuple[str, ShardInfo] | None = None
    keys: list[str] = field(default_factory=list)  # Of the shard's rows, in order.
    failures: dict[str, UnusableImage] = field(default_factory=dict)  # By key.


@dataclass(frozen=True)
class _Prepared:
    task: RegionTask
    network_input: NetworkInput
    orientation: int
    truncated: bool


def decode_options(settings: DetectorSettings) -> DecodeOptions:
    return DecodeOptions(
        ignore_orientation=settings.ignore_orientation,
        keep_truncated=settings.keep_truncated,
        max_megapixels=settings.max_megapixels,
        shrink_to=max(1200, 2 * settings.short_side),  # So pictures of a dataset's usual size are never affected.
    )


def region_fingerprint(settings: RegionSettings, files: DetectorFiles, boxes: GivenBoxes | None) -> Fingerprint:
    return {
        "feature_space": {
            "detector": settings.detector,
            "weights": file_sha256(files.weights),
            "min_size": settings.short_side,
            "max_size": settings.long_side,
            "ignore_orientation": settings.ignore_orientation,
        },
        "selection": {
            "regions": None if boxes else settings.regions,
            "proposals": None if boxes else settings.proposal_count,
            "boxes": boxes.digest if boxes else None,
            "store_dtype": settings.store_dtype,
        },
    }


def region_options(stage: Stage) -> dict[str, Any]:
    """The settings that make more rows like this stage's."""
    made_with = stage.fingerprint.get("feature_space", {}) | stage.fingerprint.get("selection", {})
    kept = ("detector", "min_size", "max_size", "ignore_orientation", "regions", "proposals", "store_dtype")
    options = {name: made_with[name] for name in kept if made_with.get(name) is not None}
    if options.get("detector") == "detr-r50":
        options.pop("proposals", None)
    return options | stage.about.get("files", {})


def row_bytes(settings: RegionSettings, regions: int) -> int:
    """About what one image takes on the disk."""
    values = regions * FEATURE_WIDTH + GRID_SIDE**2 * DETECTORS[settings.detector].grid_width
    return values * np.dtype(settings.store_dtype).itemsize + 32 * regions + 1024


def load_worker_detector(settings: DetectorSettings, files: DetectorFiles, hardware: Hardware) -> Detector:
    from extractors.regions.detector import Detector

    Image.MAX_IMAGE_PIXELS = None  # The process is ours, and --max-megapixels takes the place of Pillow's limit.
    return Detector(settings, files, hardware)


def extract_regions(
    settings: RegionSettings,
    target: ShardTarget,
    detector: Detector,
    tasks: Sequence[RegionTask],
    advance: Callable[[int], None],
) -> RegionReport:
    """Every task ends up as a row of the new shard or as a failure in the report."""
    report = RegionReport()
    options = decode_options(settings)

    def prepare(task: RegionTask) -> _Prepared | None:
        try:
            return _prepare(task, detector, options)
        except UnusableImage as error:
            report.failures[task.entry.key] = UnusableImage(error.cause, error.detail)  # Without its frames' pixels.
            return None

    entries, rows = [], []
    for batch in batches_on_threads(prepare, tasks, detector.batch_size):
        ready = [image for image in batch if image]
        results = detector.detect([image.network_input for image in ready]) if ready else []
        for image, result in zip(ready, results, strict=True):
            row = result if isinstance(result, UnusableImage) else _row(image, result, settings.store_dtype)
            if isinstance(row, UnusableImage):
                report.failures[image.task.entry.key] = row
            else:
                entries.append(image.task.entry)
                rows.append(row)
        advance(len(batch))
    if rows:
        width = max(1, *(len(row["boxes"]) for row in rows)) if settings.boxes else settings.regions
        stacked = {
            name: _stack([row.pop(name) for row in rows], width if name in PER_REGION else None)
            for name in list(rows[0])
        }
        arrays = {name: stacked.pop(name) for name in (*PER_REGION, "grid") if name in stacked}
        report.shard = target.write(len(rows), entry_columns(entries) | stacked, arrays)
        report.keys = [entry.key for entry in entries]
    return report


def _prepare(task: RegionTask, detector: Detector, options: DecodeOptions) -> _Prepared:
    data = task.file.read()
    if hashlib.sha256(data).hexdigest() != task.entry.sha256:
        raise UnusableImage("changed", "the file changed during the run; run the same command again")
    picture = decode(data, task.file.path, options)
    if task.boxes and task.boxes.size not in (None, picture.size):
        advice = "try --ignore-orientation" if task.boxes.size == picture.size[::-1] else "correct the file"
        raise UnusableImage("size_mismatch", f"it is {picture.size}, but --boxes says {task.boxes.size}; {advice}")
    network_input = detector.prepare(picture, task.boxes.array() if task.boxes else None)
    return _Prepared(task, network_input, picture.orientation, picture.truncated)


def as_stored(regions: Regions, store_dtype: str) -> Regions:
    if not all(np.abs(array).max(initial=0) <= np.finfo(store_dtype).max for array in (regions.features, regions.grid)):
        raise UnusableImage("non_finite", f"its features do not fit in {store_dtype}; try --store-dtype float32")
    return replace(regions, features=regions.features.astype(store_dtype), grid=regions.grid.astype(store_dtype))


def _row(image: _Prepared, regions: Regions, store_dtype: str) -> dict[str, np.ndarray] | UnusableImage:
    try:
        regions = as_stored(regions, store_dtype)
    except UnusableImage as error:
        return error
    row = {name: array for name in (*PER_REGION, "grid") if (array := getattr(regions, name)) is not None}
    return row | {
        "image_size": np.array(regions.image_size, np.int32),
        "num_regions": np.array(regions.num_regions, np.int32),
        "orientation": np.array(image.orientation, np.uint8),
        "truncated": np.array(image.truncated),
    }


def _stack(arrays: list[np.ndarray], padded_length: int | None) -> np.ndarray:
    if padded_length is None:
        return np.stack(arrays)
    stacked = np.zeros((len(arrays), padded_length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked
