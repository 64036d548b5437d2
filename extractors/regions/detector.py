"""A loaded detector: pictures in, regions out, in batches, safe against overflow and running out of memory."""

import os
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from extractors.devices import Hardware, full_float32
from extractors.errors import UnusableImage, UserError
from extractors.images.decode import Picture, decode, picture_from_image
from extractors.prefetch import batches_on_threads
from extractors.regions.faster_rcnn import FasterRCNN
from extractors.regions.files import DetectorFiles
from extractors.regions.network import Network, NetworkInput
from extractors.regions.results import PER_REGION, Labels, Regions
from extractors.regions.settings import DetectorSettings
from extractors.regions.stage import decode_options

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
_GPU_BATCH = 32


class Detector:
    """Call it on a list of image files, Pillow images or (H, W, 3) uint8 RGB arrays, to get one `Regions` each."""

    def __init__(self, settings: DetectorSettings, files: DetectorFiles, hardware: Hardware) -> None:
        self.settings = settings
        self.batch_size = _GPU_BATCH if hardware.device == "cuda" else 1  # One image already fills a CPU.
        self._files = files
        self._device = torch.device(hardware.device)
        self._is_half = hardware.precision == "float16"
        self._lock = threading.Lock()
        self.network = self._load(torch.float16 if self._is_half else torch.float32)
        self.labels = Labels(
            _checked(files.class_names or self.network.class_names(), self.network.class_count, "class"),
            _checked(files.attribute_names, self.network.attribute_count, "attribute"),
        )

    def __call__(self, images: Iterable[ImageLike], boxes: Sequence[np.ndarray] | None = None) -> list[Regions]:
        """`boxes`, if given, holds each image's (N, 4) corners, to describe in place of the detector's own."""
        if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) != 4:
            raise UserError("A detector takes a list of images. For one image, call detector([image])[0].")
        images = list(images)
        if boxes is not None and len(boxes) != len(images):
            raise UserError(f"{len(images)} images were given with {len(boxes)} arrays of boxes. Give one for each.")

        def prepare(position: int) -> NetworkInput:
            return self.prepare(self._picture(images[position]), None if boxes is None else boxes[position])

        results: list[Regions] = []
        for batch in batches_on_threads(prepare, range(len(images)), self.batch_size):
            for result in self.detect(batch):
                if isinstance(result, UnusableImage):
                    raise UnusableImage(result.cause, f"image {len(results)}: {result.detail}")
                results.append(result)
        return results

    def prepare(self, picture: Picture, boxes: np.ndarray | None = None) -> NetworkInput:
        """The CPU's share of the work, which runs on the decoding threads."""
        resized = self.settings.resized(*picture.size)
        image = picture.image
        if self.network.resizes_with_pillow:
            image = image.resize(resized, Image.Resampling.BILINEAR)
        corners = None if boxes is None else _checked_boxes(boxes)
        return NetworkInput(torch.from_numpy(np.array(image)), picture.size, resized, corners)

    def detect(self, batch: Sequence[NetworkInput]) -> list[Regions | UnusableImage]:
        if len(batch) > self.batch_size:
            half = len(batch) // 2
            return self.detect(batch[:half]) + self.detect(batch[half:])
        try:
            arrays = self._run(self.network, batch)
            if self._is_half and not arrays["finite"].all():
                arrays = self._run(self._float32_network, batch)
            return [_regions(arrays, position, image) for position, image in enumerate(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                return [UnusableImage("out_of_memory", "it does not fit in the GPU's free memory, even alone")]
        # Outside the handler, so that the failed batch's tensors are free.
        self.batch_size = min(self.batch_size, (len(batch) + 1) // 2)
        return self.detect(batch)

    def _run(self, network: Network, batch: Sequence[NetworkInput]) -> dict[str, np.ndarray]:
        # Only queueing takes the lock, so another thread can queue its batch while this one waits for its results.
        with self._lock, torch.inference_mode(), full_float32():
            tensors = {name: tensor.to("cpu", non_blocking=True) for name, tensor in network(batch).items()}
            copied = torch.cuda.current_stream().record_event() if self._device.type == "cuda" else None
        if copied:
            copied.synchronize()
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    @cached_property
    def _float32_network(self) -> Network:
        return self._load(torch.float32)

    def _load(self, dtype: torch.dtype) -> Network:
        if self.settings.detector == "detr-r50":
            from extractors.regions.detr import Detr  # transformers takes seconds to import.

            return Detr(self.settings, self._files.weights, self._device, dtype)
        if self.settings.detector == "detectron2":
            from extractors.regions.detectron2_rcnn import Detectron2RCNN

            return Detectron2RCNN(self.settings, self._files, self._device, dtype)
        return FasterRCNN(self.settings, self._files.weights, self._device, dtype)

    def _picture(self, image: ImageLike) -> Picture:
        options = decode_options(self.settings)
        if isinstance(image, str | os.PathLike):
            try:
                return decode(Path(image).read_bytes(), os.fspath(image), options)
            except UnusableImage as error:
                raise UnusableImage(error.cause, f"{image}: {error.detail}") from None
            except OSError as error:
                raise UnusableImage("unreadable", f"{image}: {error.strerror}") from None
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
            image = Image.fromarray(image)
        if not isinstance(image, Image.Image):
            raise UserError("An image must be a path, a Pillow image, or a (height, width, 3) uint8 RGB array.")
        return picture_from_image(image, options)


def _checked(names: list[str], count: int, kind: str) -> list[str]:
    if names and len(names) != count:
        raise UserError(
            f"--{kind}-names has {len(names)} lines, but the detector has {count}. "
            "Give one name per line, with no line for the background."
        )
    return names


def _checked_boxes(boxes: np.ndarray) -> torch.Tensor:
    corners = np.array(boxes, np.float32) if len(boxes) else np.zeros((0, 4), np.float32)
    if corners.shape[1:] != (4,) or not np.isfinite(corners).all() or (corners[:, 2:] < corners[:, :2]).any():
        raise UserError("An image's boxes must be an (N, 4) array of x1, y1, x2, y2 with x1 <= x2 and y1 <= y2.")
    return torch.from_numpy(corners)


def _regions(arrays: dict[str, np.ndarray], position: int, image: NetworkInput) -> Regions | UnusableImage:
    if not arrays["finite"][position]:
        return UnusableImage("non_finite", "the detector gave values that are not finite; check the weights")
    count = arrays["num_regions"][position]
    per_region = {
        name: arrays[name][position, :count].astype(np.int32 if arrays[name].dtype.kind == "i" else np.float32)
        for name in PER_REGION
        if name in arrays
    }
    return Regions(image_size=image.size, grid=arrays["grid"][position].copy(), **per_region)
