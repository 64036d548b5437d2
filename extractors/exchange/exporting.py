"""Streaming a store out to another project's feature file."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from extractors.disk import require_space
from extractors.errors import UserError
from extractors.exchange.npz import write_npz
from extractors.exchange.rows import ForeignRow, Format
from extractors.exchange.tsv import write_tsv
from extractors.exchange.visdial import write_visdial
from extractors.images.formats import IMAGE_SUFFIXES, suffix
from extractors.progress import progress_bar
from extractors.regions.results import PER_REGION
from extractors.relations.stored import StoredEdges
from extractors.store.reader import FeatureStore

_UNSAFE_IN_TSV = re.compile(r'[\t\r\n]|^"|^[=+@-].*[^\w.-]|^[=@]')  # It would end the field, or start a formula.


def export_features(store: FeatureStore, kind: Format, out: Path, split: str = "") -> int:
    """Returns the count of images. Floats are written as float32, which those projects' readers expect."""
    if out.exists():
        raise UserError(f"{out} already exists. Delete it, or choose another --out.")
    if not len(store):
        raise UserError(f"{store.path} has no image features. Add some with `pipeline extract --images`.")
    if waiting := store.unfinished():
        raise UserError(
            f"{store.path} has {waiting} images still to do. Run its `pipeline extract` command again first."
        )
    names = _names(store, kind)
    first, regions = store.at(0), max(map(store.padded_regions, names.values()))
    if kind in ("bottom-up", "lxmert") and (first.boxes is None or not min(first.image_size)):
        raise UserError(f"{kind} needs boxes and picture sizes, and {store.path} lacks them. Choose npz or visdial.")
    edges = StoredEdges(store) if kind == "dualvd" else None
    if edges and not all(position in edges for position in names.values()):
        raise UserError(
            f"dualvd needs every image's edges. Add them with `pipeline extract --out {store.path} --relations FOLDER`."
        )
    values = sum(map(store.padded_regions, names.values())) * first.features.shape[1]
    values += len(names) * regions**2 * edges.edges(0).shape[2] if edges else 0
    require_space(out, int(4 * values * (4 / 3 if kind in ("bottom-up", "lxmert") else 1)))

    def rows() -> Iterator[ForeignRow]:
        with progress_bar(len(names), "image", delay=2) as bar:
            for name, position in names.items():
                image = store.at(position)
                arrays = {key: array for key in PER_REGION if (array := getattr(image, key)) is not None}
                arrays["features"] = image.features.astype(np.float32)
                yield ForeignRow(
                    name, image.image_size, arrays, edges.edges(position).astype(np.float32) if edges else None
                )
                bar.update()

    if kind == "npz":
        write_npz(out, rows())
    elif kind in ("visdial", "dualvd"):
        write_visdial(out, rows(), len(names), regions, split)
    else:
        write_tsv(out, rows(), lxmert=kind == "lxmert")
    return len(names)


def _names(store: FeatureStore, kind: Format) -> dict[str, int]:
    """Each image's position, by the name that the format's readers look for: the file's stem, or the id."""
    names: dict[str, int] = {}
    for position, image_id in enumerate(store.image_ids):
        file = posixpath.basename(store.location(position))
        stem = posixpath.splitext(file)[0] if suffix(file) in IMAGE_SUFFIXES else file
        name = stem if kind in ("lxmert", "npz") else image_id
        if kind in ("visdial", "dualvd") and not re.fullmatch("0|[1-9][0-9]{0,17}", name):
            raise UserError(f"{kind} needs whole numbers as ids, and {file} has {name!r}. Choose lxmert or npz.")
        if kind in ("bottom-up", "lxmert") and _UNSAFE_IN_TSV.search(name):
            raise UserError(
                f"The id {name!r} would not stay plain text in a TSV file. Rename the image, or choose npz."
            )
        if store.row_key(other := names.setdefault(name, position)) != store.row_key(position):
            raise UserError(
                f"{store.location(other)} and {store.location(position)} would both be exported as {name}. "
                "Rename one, and extract again with --prune."
            )
    return names
