"""One image's features, as another project's file holds them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Format = Literal["bottom-up", "lxmert", "npz", "visdial", "dualvd"]
# By our name. LXMERT's TSV and the .npz files use theirs.
LABEL_NAMES = {
    "classes": "objects_id",
    "scores": "objects_conf",
    "attributes": "attrs_id",
    "attribute_scores": "attrs_conf",
}


@dataclass(frozen=True)
class ForeignRow:
    name: str  # Its id, as the file spells it.
    size: tuple[int, int]  # Width and height; 0, 0 where the file has none.
    arrays: dict[str, np.ndarray]  # `features`, and any others of `PER_REGION`.
    edges: np.ndarray | None = None  # (N, N, width)
    place: str = ""  # Where in the file, for messages.


class BadRow(Exception):
    def __init__(self, place: str, problem: object) -> None:
        super().__init__(f"{place}: {problem}")
