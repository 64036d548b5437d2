"""A detectron2 R-CNN's configuration, from a model-zoo name or the user's own YAML file."""

import warnings
from pathlib import Path
from typing import Any

from extractors.errors import UserError

_HEADS = ("Res5ROIHeads", "StandardROIHeads", "CascadeROIHeads")


def read_config(given: str) -> tuple[Any, str | None]:
    """The configuration and, for a zoo name, the address of its weights."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About the packages that detectron2 itself imports.
            from detectron2 import model_zoo
            from detectron2.config import get_cfg
            from detectron2.utils.file_io import PathManager
    except ImportError as error:
        raise UserError(f"Cannot import detectron2 ({error}). environment.yml and the Docker image have it.") from None
    if given.endswith(".py"):
        raise UserError(f"{given} is a program, and loading a model never runs code. Give a YAML configuration.")
    PathManager.set_logging(False)  # Its telemetry does nothing but print a traceback.
    path, address, config = Path(given).expanduser(), None, get_cfg()
    try:
        if not path.is_file():
            name = given.removesuffix(".yaml") + ".yaml"
            path, address = Path(model_zoo.get_config_file(name)), model_zoo.get_checkpoint_url(name)
        config.merge_from_file(str(path), allow_unsafe=False)
    except Exception as error:  # YAML's, yacs's and the zoo's errors share no type.
        raise UserError(
            f"--detector-config: cannot load {given} ({str(error).splitlines()[0]}). Give a YAML file, or a zoo name "
            "such as COCO-Detection/faster_rcnn_R_50_FPN_3x."
        ) from None
    model = config.MODEL
    is_rcnn = model.META_ARCHITECTURE == "GeneralizedRCNN" and model.PROPOSAL_GENERATOR.NAME == "RPN"
    if not (is_rcnn and model.ROI_HEADS.NAME in _HEADS and config.INPUT.FORMAT in ("BGR", "RGB")):
        raise UserError(f"{given} is not an R-CNN with its own proposal network and upright boxes. Choose one that is.")
    return config, address


def widths(config: Any) -> tuple[int, int]:
    """Of a region's feature and of a grid cell, for estimates of disk space."""
    model = config.MODEL
    res5, head = 8 * model.RESNETS.RES2_OUT_CHANNELS, model.ROI_BOX_HEAD
    if model.ROI_HEADS.NAME == "Res5ROIHeads":
        return res5, res5 // 2
    return head.FC_DIM if head.NUM_FC else head.CONV_DIM, model.FPN.OUT_CHANNELS if model.FPN.IN_FEATURES else res5
