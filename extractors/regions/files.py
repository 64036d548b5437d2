"""Finding a detector's weights and label names, on disk or by download. Imports no torch."""

import os
from dataclasses import dataclass
from pathlib import Path

from extractors.downloads import ADDRESSES, fetch
from extractors.errors import UserError
from extractors.regions.settings import DetectorSettings
from extractors.settings import flag


@dataclass(frozen=True)
class DetectorFiles:
    weights: Path
    class_names: list[str]  # Empty where the network knows its own, or none could be had offline.
    attribute_names: list[str]


def find_detector_files(settings: DetectorSettings) -> DetectorFiles:
    return DetectorFiles(
        _find_weights(settings),
        _read_names(settings, "class_names", "vg-classes"),
        _read_names(settings, "attribute_names", "vg-attributes"),
    )


def _find_weights(settings: DetectorSettings) -> Path:
    is_detr = settings.detector == "detr-r50"
    if settings.weights is None:
        advice = "Download it another way and pass it as --weights FILE"
        advice += "." if is_detr else ", or choose the smaller detector with --detector detr-r50."
        if is_detr:
            fetch("detr-r50-config", advice=advice)
        return fetch(settings.detector, advice=advice)
    path = settings.weights.absolute()
    if is_detr and path.is_dir():
        path /= "model.safetensors"
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise UserError(
            f"--weights: there is no readable file {path}. Check the path, or leave the flag out to download."
        )
    if is_detr and not (path.name == "model.safetensors" and path.with_name("config.json").is_file()):
        raise UserError(f"--weights for detr-r50 is a folder with model.safetensors and config.json; {path} is not.")
    return path


def _read_names(settings: DetectorSettings, setting: str, download: str) -> list[str]:
    path: Path | None = getattr(settings, setting)
    if path is None and settings.detector == "frcnn-r101-vg":
        if settings.weights is None:
            path = fetch(download, advice=f"Download it another way and pass it as {flag(setting)} FILE.")
        else:
            path = ADDRESSES[download].cached()  # --weights promises to need no network.
    if path is None:
        return []
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{flag(setting)}: cannot read {path} ({error}). Give UTF-8 text, a name per line.") from None
