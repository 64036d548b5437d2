"""Finding a detector's weights and label names, on disk or by download. Only detectron2's imports torch."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from extractors.addresses import ADDRESSES, WebFile
from extractors.downloads import cached, fetch
from extractors.errors import UserError
from extractors.regions.detectron2_config import read_config, widths
from extractors.regions.settings import DETECTORS, FEATURE_WIDTH, DetectorSettings
from extractors.settings import flag

AnySettings = TypeVar("AnySettings", bound=DetectorSettings)


@dataclass(frozen=True)
class DetectorFiles:
    weights: Path
    class_names: list[str]  # Empty where the network knows its own, or none could be had offline.
    attribute_names: list[str]
    feature_width: int
    grid_width: int
    given: dict[str, str]  # The settings that name local files, in a form that works from any folder.
    config: str = ""  # detectron2's, as YAML.


def find_detector(settings: AnySettings) -> tuple[AnySettings, DetectorFiles]:
    """The files, and the settings with any defaults that those files set."""
    given = {"weights": str(settings.weights.absolute())} if settings.weights else {}
    sizes, config_text, zoo_weights = (FEATURE_WIDTH, DETECTORS[settings.detector].grid_width), "", None
    if name := settings.detector_config:
        config, address = read_config(name)
        if not (address or settings.weights):
            raise UserError(f"Name the weights for {name} with --weights.")
        given["detector_config"] = name if address else str(Path(name).expanduser().absolute())
        sizes, zoo_weights = widths(config), WebFile(address, address.rpartition("_")[2][:6]) if address else None
        config.MODEL.WEIGHTS = config.OUTPUT_DIR = ""  # Paths say nothing about the features.
        config_text = config.dump()
        settings = replace(
            settings,
            min_size=settings.min_size or config.INPUT.MIN_SIZE_TEST,
            max_size=settings.max_size or config.INPUT.MAX_SIZE_TEST,
            proposals=settings.proposals or config.MODEL.RPN.POST_NMS_TOPK_TEST,
        )
    weights = _find_weights(settings, zoo_weights)
    names = (
        _read_names(settings, "class_names", "vg-classes"),
        _read_names(settings, "attribute_names", "vg-attributes"),
    )
    return settings, DetectorFiles(weights, *names, *sizes, given, config_text)


def _find_weights(settings: DetectorSettings, zoo_weights: WebFile | None) -> Path:
    is_detr = settings.detector == "detr-r50"
    if settings.weights is None:
        advice = "Download it another way and pass it as --weights FILE"
        advice += "." if is_detr else ", or choose the smaller detector with --detector detr-r50."
        if is_detr:
            fetch("detr-r50-config", advice=advice)
        return fetch(zoo_weights or settings.detector, advice=advice)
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
            path = cached(ADDRESSES[download])  # --weights promises to need no network.
    return read_names(path, setting) if path else []


def read_names(path: Path, setting: str) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{flag(setting)}: cannot read {path} ({error}). Give UTF-8 text, a name per line.") from None
