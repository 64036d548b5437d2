"""Dense annotations: how relevant each option of one round is."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from extractors.archives import read_json
from extractors.errors import UserError
from extractors.text.rounds import Rounds

log = logging.getLogger(__name__)

Relevances = dict[int, np.ndarray]  # By the round's number in the whole dialog file.
_Values = list[Annotated[float, msgspec.Meta(ge=0, le=1e6)]]


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    round_id: int
    gt_relevance: _Values | None = None  # The val file's spelling.
    relevance: _Values | None = None  # The train file's.


def read_dense(path: Path, dialogs: Rounds) -> Relevances:
    """Those that belong to these dialogs. A round with no relevant option has no best order, and is left out."""
    annotations = read_json(path, list[_Annotation], "a list of objects with image_id, round_id and gt_relevance")
    by_image = defaultdict(list)
    for dialog in range(len(dialogs)):
        by_image[dialogs.image_name(dialog)].append(dialog)
    relevances: Relevances = {}
    for position, annotation in enumerate(annotations, 1):
        if matches := by_image.get(str(annotation.image_id)):
            try:
                number, values = _checked(annotation, matches, dialogs)
                if number in relevances:
                    raise ValueError("that round is annotated twice")
            except ValueError as error:
                place = f"entry {position} (image {annotation.image_id}, round {annotation.round_id})"
                raise UserError(f"{path}, {place}: {error}. Correct the file.") from None
            relevances[number] = values
    usable = {number: values for number, values in relevances.items() if values.any()}
    if not usable or dialogs.task != "answer":
        raise UserError(f"{path} marks no answer of these dialogs as relevant. Give the file that belongs to them.")
    if len(usable) < len(annotations):
        log.info("Using %d of the %d annotations in %s.", len(usable), len(annotations), path)
    return usable


def _checked(annotation: _Annotation, matches: list[int], dialogs: Rounds) -> tuple[int, np.ndarray]:
    values = annotation.relevance if annotation.gt_relevance is None else annotation.gt_relevance
    rounds = dialogs.rounds_of(matches[0])
    if values is None:
        raise ValueError("it has neither gt_relevance nor relevance")
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} dialogs are about that image, and the annotation cannot say which")
    if not 1 <= annotation.round_id <= len(rounds):
        raise ValueError(f"round_id counts from 1, and the dialog has {len(rounds)} rounds")
    number = rounds[annotation.round_id - 1]
    if len(values) != len(dialogs.options_of(number)):
        raise ValueError(
            f"it has {len(values)} relevances, and the round has {len(dialogs.options_of(number))} options"
        )
    return number, np.array(values, np.float32)
