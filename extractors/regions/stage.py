"""The region stage: a list of image files in, one shard out. Imports no torch until a detector is loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from extractors.devices import Hardware
from extractors.errors import UnusableImage
from extractors.images.decode import DecodeOptions, decode
from extractors.images.files import ImageFile, ImageFiles
from extractors.prefetch import batches_on_threads
from extractors.regions.files import DetectorFiles
from extractors.regions.given_boxes import GivenBoxes, ImageBoxes
from extractors.regions.results import PER_REGION, Regions
from extractors.regions.settings import GRID_SIDE, DetectorSettings, RegionSettings
from extractors.store.manifest import Fingerprint, ShardInfo, Stage
from extractors.store.region_shards import image_facts, write_region_shard
from extractors.store.shards import ShardTarget, file_sha256

if TYPE_CHECKING:
    from extractors.regions.detector import Detector
    from extractors.regions.network import NetworkInput


@dataclass(frozen=True)
class RegionTasks:
    """Some pictures to compute: a file of each, its index entry, and any given boxes."""

    files: ImageFiles
    entries: np.ndarray
    boxes: list[ImageBoxes] | None = None


@dataclass
class RegionReport:
    shard: tuple[str, ShardInfo] | None = None
    keys: np.ndarray = field(default_factory=lambda: np.array([], "S32"))  # Of the shard's rows, in order.
    failures: dict[bytes, UnusableImage] = field(default_factory=dict)  # By key.


@dataclass(frozen=True)
class _Prepared:
    position: int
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
            **({"config": hashlib.sha256(files.config.encode()).hexdigest()} if files.config else {}),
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


def row_bytes(settings: RegionSettings, files: DetectorFiles, regions: np.ndarray) -> np.ndarray:
    """About what each image takes on the disk."""
    values = regions * files.feature_width + GRID_SIDE**2 * files.grid_width
    return values * np.dtype(settings.store_dtype).itemsize + 32 * regions + 1024


def load_worker_detector(settings: DetectorSettings, files: DetectorFiles, hardware: Hardware) -> Detector:
    from extractors.regions.detector import Detector

    Image.MAX_IMAGE_PIXELS = None  # The process is ours, and --max-megapixels takes the place of Pillow's limit.
    return Detector(settings, files, hardware)


def extract_regions(
    settings: RegionSettings,
    target: ShardTarget,
    detector: Detector,
    tasks: RegionTasks,
    advance: Callable[[int], None],
) -> RegionReport:
    """Every task ends up as a row of the new shard or as a failure in the report."""
    report = RegionReport()
    options, keys = decode_options(settings), tasks.entries["key"]

    def prepare(numbered: tuple[int, ImageFile]) -> _Prepared | None:
        try:
            return _prepare(tasks, *numbered, detector, options)
        except UnusableImage as error:
            report.failures[keys[numbered[0]]] = UnusableImage(error.cause, error.detail)  # Without its frames' pixels.
            return None

    stored, rows = [], []
    for batch in batches_on_threads(prepare, enumerate(tasks.files), detector.batch_size):
        ready = [image for image in batch if image]
        results = detector.detect([image.network_input for image in ready]) if ready else []
        for image, result in zip(ready, results, strict=True):
            row = result if isinstance(result, UnusableImage) else _row(image, result, settings.store_dtype)
            if isinstance(row, UnusableImage):
                report.failures[keys[image.position]] = row
            else:
                stored.append(image.position)
                rows.append(row)
        advance(len(batch))
    if rows:
        report.shard = write_region_shard(
            target, tasks.entries[stored], rows, 1 if settings.boxes else settings.regions
        )
        report.keys = keys[stored]
    return report


def _prepare(
    tasks: RegionTasks, position: int, file: ImageFile, detector: Detector, options: DecodeOptions
) -> _Prepared:
    data, boxes = file.read(), tasks.boxes[position] if tasks.boxes else None
    if hashlib.sha256(data).digest() != tasks.entries["sha256"][position : position + 1].tobytes():
        raise UnusableImage("changed", "the file changed during the run; run the same command again")
    picture = decode(data, file.path, options)
    if boxes and boxes.size not in (None, picture.size):
        advice = "try --ignore-orientation" if boxes.size == picture.size[::-1] else "correct the file"
        raise UnusableImage("size_mismatch", f"it is {picture.size}, but --boxes says {boxes.size}; {advice}")
    network_input = detector.prepare(picture, boxes.array() if boxes else None)
    return _Prepared(position, network_input, picture.orientation, picture.truncated)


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
    return row | image_facts(regions.image_size, regions.num_regions, image.orientation, image.truncated)
