"""The functions that Python programs call. Their keywords are the command line's flags, with underscores."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from extractors.devices import choose_hardware
from extractors.regions.files import find_detector_files
from extractors.regions.settings import DetectorSettings
from workflows.settings import ExtractSettings

if TYPE_CHECKING:
    from extractors.regions.detector import Detector
    from workflows.extract import ExtractSummary

PathLike = str | os.PathLike[str]


def extract(images: PathLike | Sequence[PathLike] = (), out: PathLike = "features", **options: Any) -> ExtractSummary:
    """Does what `pipeline extract` does, and returns the counts."""
    from workflows import extract as workflow

    return workflow.extract(ExtractSettings.from_options({"images": images, "out": out, **options}))


def load_detector(name: str = "frcnn-r101-vg", **options: Any) -> Detector:
    """A detector in this process. Call it on a list of images to get each one's regions."""
    settings = DetectorSettings.from_options({"detector": name, **options})
    hardware = choose_hardware(settings.device, settings.precision)
    files = find_detector_files(settings)
    from extractors.regions.detector import Detector

    return Detector(settings, files, hardware)
