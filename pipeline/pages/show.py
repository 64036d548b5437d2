"""Pictures of a store's images, with their regions."""

import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from extractors.disk import write_atomically
from extractors.errors import UserError
from extractors.images.originals import Originals
from extractors.relations.stored import StoredEdges
from extractors.store.reader import FeatureStore
from extractors.store.skipped import read_skipped
from pipeline.pages.figures import SIDE, Figure, write_page

log = logging.getLogger(__name__)

MAX_IMAGES = 1000
_SKIPS_TO_LIST = 500


def show(
    store: FeatureStore, out: Path, *, ids: Sequence[str], count: int, seed: int, regions: int, images: Sequence[Path]
) -> None:
    """A page if `out` ends in .html, and otherwise a folder of PNGs."""
    if not 1 <= (len(ids) or count) <= MAX_IMAGES or regions < 0 or seed < 0:
        raise UserError(f"Show between 1 and {MAX_IMAGES} images, with no negative --regions or --seed.")
    positions = [store.position(name) if (found := store.find(name)) is None else found for name in ids]
    positions = positions or sorted(np.random.default_rng(seed).permutation(len(store))[:count].tolist())
    originals = Originals(store, images, SIDE)
    figures = [Figure.of(store, position, originals) for position in positions]
    if missing := sum(figure.picture is None for figure in figures):
        log.warning(
            "%d pictures were not found, so only their boxes are drawn. Name their folder with --images.", missing
        )
    if out.suffix.lower() not in (".html", ".htm"):
        for position, figure in zip(positions, figures, strict=True):
            write_atomically(
                out / f"{position}-{re.sub(r'[^A-Za-z0-9_.-]', '_', figure.image.image_id)[:100]}.png",
                _png(figure, regions),
            )
        return
    edges, skips = StoredEdges(store), read_skipped(store.path)
    items = [(figure, edges.triples(position)) for position, figure in zip(positions, figures, strict=True)]
    write_page(
        out, "show.html", store=store, items=items, drawn=regions, skips=skips[:_SKIPS_TO_LIST], skipped=len(skips)
    )


def _png(figure: Figure, count: int) -> bytes:
    width, height = figure.size
    blank_size = [max(1, round(side * SIDE / max(width, height))) for side in (width, height)]
    picture = figure.picture.copy() if figure.picture else Image.new("RGB", (blank_size[0], blank_size[1]), "#ddd")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    scale = np.tile([picture.width / width, picture.height / height], 2)
    for region in reversed(figure.regions[:count]):
        if region.box:
            corners = np.sort((scale * region.box).reshape(2, 2), axis=0).flatten().tolist()
            text, corner = f"{region.number} {region.label}", (corners[0] + 2, corners[1] + 1)
            draw.rectangle(corners, outline=region.colour, width=2)
            draw.rectangle(draw.textbbox(corner, text, font), fill=region.colour)
            draw.text(corner, text, "white", font)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
