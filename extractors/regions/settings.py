"""The region stage's settings, and what each detector's weights expect. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extractors.devices import DEFAULT_DEVICE, Device, Precision
from extractors.errors import UserError
from extractors.settings import Settings

DetectorName = Literal["frcnn-r101-vg", "frcnn-r101-coco", "detr-r50", "detectron2"]


@dataclass(frozen=True)
class DetectorDefaults:
    min_size: int
    max_size: int
    proposals: int
    grid_width: int


DETECTORS: dict[DetectorName, DetectorDefaults] = {
    "frcnn-r101-vg": DetectorDefaults(min_size=600, max_size=1000, proposals=300, grid_width=1024),
    "frcnn-r101-coco": DetectorDefaults(min_size=800, max_size=1333, proposals=1000, grid_width=1024),
    "detr-r50": DetectorDefaults(min_size=800, max_size=1333, proposals=100, grid_width=2048),
    "detectron2": DetectorDefaults(
        min_size=32, max_size=4096, proposals=1000, grid_width=0
    ),  # Until its config is read.
}
FEATURE_WIDTH = 2048
GRID_SIDE = 8
_SMALLEST_SIDE = 16  # One cell of the backbone's map; a sliver of a picture is stretched to it.


@dataclass(frozen=True, kw_only=True)
class DetectorSettings(Settings):
    """
    Parameters
    ----------
    detector
        Faster R-CNN ResNet-101 trained on Visual Genome or on COCO, the smaller DETR, or any R-CNN of detectron2.
    detector_config
        For detectron2: a model-zoo name such as COCO-Detection/faster_rcnn_R_50_FPN_3x, or a YAML file.
    weights
        A local checkpoint to use in place of the download. Needs no network.
    class_names
        A text file with one class name per line, in place of the detector's own list.
    attribute_names
        The same for attributes.
    regions
        Regions to keep per image.
    proposals
        Proposals to choose them from. Default: 300 for VG, 1000 for COCO.
    min_size
        Pixels on the short side after resizing. Default: 600 for VG, otherwise 800.
    max_size
        Most pixels on the long side. Default: 1000 for VG, otherwise 1333.
    ignore_orientation
        Leave pictures as stored, in place of turning them upright by their EXIF tag.
    keep_truncated
        Keep cut-off JPEGs, flagged as truncated, in place of skipping them.
    max_megapixels
        Skip pictures larger than this.
    device
        Where the models run; auto takes the GPUs if there are any.
    precision
        The models' arithmetic; auto is float16 on a GPU and float32 on the CPU.
    """

    detector: DetectorName = "frcnn-r101-vg"
    detector_config: str | None = None
    weights: Path | None = None
    class_names: Path | None = None
    attribute_names: Path | None = None
    regions: int = 36
    proposals: int | None = None
    min_size: int | None = None
    max_size: int | None = None
    ignore_orientation: bool = False
    keep_truncated: bool = False
    max_megapixels: float = 250
    device: Device = DEFAULT_DEVICE
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("regions", 1, 1000)
        self.require_range("proposals", 1, 6000)
        self.require_range("min_size", 32, 4096)
        self.require_range("max_size", 32, 4096)
        self.require_range("max_megapixels", 0.001, 2000)
        if self.short_side > self.long_side:
            raise UserError(f"--min-size {self.short_side} is above --max-size {self.long_side}. Change one of them.")
        if (self.detector == "detectron2") != bool(self.detector_config):
            raise UserError("--detector detectron2 and --detector-config go together. Give both or neither.")
        if self.detector == "detr-r50" and self.proposals is not None:
            raise UserError("detr-r50 always chooses among its 100 queries. Leave out --proposals.")

    @property
    def short_side(self) -> int:
        return self.min_size or DETECTORS[self.detector].min_size

    @property
    def long_side(self) -> int:
        return self.max_size or DETECTORS[self.detector].max_size

    @property
    def proposal_count(self) -> int:
        return self.proposals or DETECTORS[self.detector].proposals

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """The width and height at which the network sees a picture."""
        # In detectron2's order of operations, since a side that lands on a half is rounded by the last bit.
        scale = self.short_side / min(width, height)
        sides = (self.short_side, scale * height) if width <= height else (scale * width, self.short_side)
        shrink = min(1.0, self.long_side / max(sides))
        new_width, new_height = (max(_SMALLEST_SIDE, int(side * shrink + 0.5)) for side in sides)
        return new_width, new_height


@dataclass(frozen=True, kw_only=True)
class RegionSettings(DetectorSettings):
    """
    Parameters
    ----------
    boxes
        A COCO-style JSON file. Features are taken for its boxes, all of them and in its order.
    store_dtype
        The type of the stored features.
    """

    boxes: Path | None = None
    store_dtype: Literal["float16", "float32"] = "float16"
