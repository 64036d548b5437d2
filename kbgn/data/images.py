"""Matching dialogs to the images of a store."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extractors.errors import UserError
from extractors.relations.stored import StoredEdges
from extractors.store.reader import FeatureStore
from extractors.text.rounds import Rounds

log = logging.getLogger(__name__)

_NAMES_TO_LIST = 20


@dataclass(frozen=True)
class DialogImages:
    store: FeatureStore
    positions: np.ndarray  # (dialogs,): -1 where the store lacks the image.
    edges: StoredEdges | None = None


def locate_images(store: FeatureStore, dialogs: Rounds, wanted: np.ndarray, file: Path, *, drop: bool) -> np.ndarray:
    """Each dialog's position in the store. Any of `wanted` that is missing is an error, unless it may be dropped."""
    positions = np.full(len(dialogs), -1)
    for dialog in wanted.tolist():
        found = store.find(dialogs.image_name(dialog), numbered=bool(dialogs.numbered[dialog]))
        positions[dialog] = -1 if found is None else found
    missing = wanted[positions[wanted] < 0]
    if not len(missing):
        return positions
    names = ", ".join(map(dialogs.image_name, missing[:_NAMES_TO_LIST]))
    names += f" and {len(missing) - _NAMES_TO_LIST} more" if len(missing) > _NAMES_TO_LIST else ""
    problem = f"{len(missing)} of the {len(wanted)} dialogs in {file} have no image in {store.path}: {names}."
    if drop and len(missing) < len(wanted):
        log.warning("%s They are left out.", problem)
        return positions
    advice = "Name their folder with --images, or leave those dialogs out with --drop-missing."
    if dialogs.numbered[missing].any():
        advice += " VisDial's ids match only file names that end in 12 digits."
    raise UserError(f"{problem}\n{advice} The store's skipped.jsonl lists any files that could not be read.")
