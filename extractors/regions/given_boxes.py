"""Boxes that the user supplies in a COCO-style file, and matching them to image files."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from extractors.archives import read_json
from extractors.errors import UnusableImage, UserError
from extractors.images.ids import coco_number, normalised

MAX_BOXES_PER_IMAGE = 6000
_Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_Side = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class ImageBoxes(msgspec.Struct, frozen=True, gc=False):
    corners: bytes  # (N, 4) float32: x1, y1, x2, y2.
    size: tuple[int, int] | None  # The width and height that the file gives.

    def array(self) -> np.ndarray:
        return np.frombuffer(self.corners, np.float32).reshape(-1, 4)


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: tuple[_Coordinate, _Coordinate, _Side, _Side]


class _CocoFile(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]


class GivenBoxes:
    def __init__(self, path: Path) -> None:
        self._path = path
        by_name = _read(path)
        self.digest = hashlib.sha256(msgspec.msgpack.encode(by_name, order="sorted")).hexdigest()
        self._candidates: dict[str | int, list[tuple[str, ImageBoxes]]] = defaultdict(list)
        for name, boxes in by_name.items():
            self._candidates[_short_name(name)].append((name, boxes))

    def of(self, location: str) -> ImageBoxes:
        """Matched by file name (by number, for COCO's names), and by folders too where the name repeats."""
        location = normalised(location)
        candidates = self._candidates.get(_short_name(location), [])
        in_folder = [candidate for candidate in candidates if location.endswith(f"/{candidate[0]}")]
        if in_folder:
            return max(in_folder, key=lambda candidate: len(candidate[0]))[1]
        if len(candidates) == 1:
            return candidates[0][1]
        problem = "lists this name in several other folders" if candidates else "does not list this image"
        raise UnusableImage("not_in_boxes", f"{self._path.name} {problem}")

    def require_one_picture_each(self, hashes: dict[str, str]) -> None:
        """Given files' hashes by location, refuses a file_name that fits two different pictures."""
        first_match: dict[int, str] = {}
        for location, sha256 in hashes.items():
            other = first_match.setdefault(id(self.of(location)), location)
            if hashes[other] != sha256:
                raise UserError(
                    f"--boxes: one image of {self._path} fits two different pictures, {other} and {location}. "
                    "Put folders in its file_name values, or name only one of the folders with --images."
                )


def _short_name(path: str) -> str | int:
    number = coco_number(path)
    return path.rpartition("/")[2] if number is None else number


def _read(path: Path) -> dict[str, ImageBoxes]:
    layout = "COCO's `images` with id and file_name, and `annotations` with image_id and bbox (x, y, width, height)"
    content = read_json(path, _CocoFile, layout)
    corners: dict[str, list[tuple[float, ...]]] = {str(image.id): [] for image in content.images}
    for position, annotation in enumerate(content.annotations):
        if str(annotation.image_id) not in corners:
            raise UserError(
                f"--boxes: annotation {position} of {path} is for image {annotation.image_id}, which `images` "
                "does not list. Add the image or remove the annotation."
            )
        x, y, width, height = annotation.bbox
        corners[str(annotation.image_id)].append((x, y, x + width, y + height))
    by_name = {}
    for image in content.images:
        boxes = corners[str(image.id)]
        if len(boxes) > MAX_BOXES_PER_IMAGE:
            raise UserError(f"--boxes: {image.file_name} has {len(boxes)} boxes; give at most {MAX_BOXES_PER_IMAGE}.")
        name = normalised(image.file_name).replace("\\", "/").removeprefix("./").lstrip("/")
        size = (round(image.width), round(image.height)) if image.width and image.height else None
        by_name[name] = ImageBoxes(np.array(boxes, np.float32).tobytes(), size)
    if not len(by_name) == len(corners) == len(content.images):
        raise UserError(f"--boxes: two of the `images` in {path} share an id or a file_name. List each image once.")
    return by_name
