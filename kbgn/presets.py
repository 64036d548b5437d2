"""The paper's ablations, and kbgn-plus, as settings of one model. Imports no torch."""

from dataclasses import dataclass, replace
from typing import Literal

Preset = Literal["kbgn", "kbgn-plus", "vta", "veta", "vete", "vt2v", "tv2t", "v-norel", "v-rrel", "t-norel", "t-rrel"]
# A graph's edges: given with the batch, a map of the joined pair, a learned (i, j) table, or none at all.
Edges = Literal["given", "joined", "table", "unlabelled"]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vision_graph: bool = True
    text_graph: bool = True
    to_text: Edges | None = "joined"  # The V2T bridge, whose centres are the history.
    to_vision: Edges | None = "joined"  # The T2V bridge, whose centres are the regions.
    retrieval_gate: bool = True
    residual: bool = False  # A graph adds to its nodes, in place of replacing them.
    direct_edges: bool = False  # An edge's score in Eq. 1 also counts in Eq. 3.


_KBGN = Architecture()
_TV2T = replace(_KBGN, retrieval_gate=False)
_VT2V = replace(_TV2T, to_vision=None)
_VETE = replace(_VT2V, to_text=None)
_VETA = replace(_VETE, text_graph=False)

PRESETS: dict[Preset, Architecture] = {
    "vta": replace(_VETA, vision_graph=False),
    "veta": _VETA,
    "vete": _VETE,
    "vt2v": _VT2V,
    "tv2t": _TV2T,
    "v-norel": replace(_KBGN, to_vision="unlabelled"),
    "v-rrel": replace(_KBGN, to_vision="table"),
    "t-norel": replace(_KBGN, to_text="unlabelled"),
    "t-rrel": replace(_KBGN, to_text="table"),
    "kbgn": _KBGN,
    "kbgn-plus": replace(_KBGN, residual=True, direct_edges=True),
}
