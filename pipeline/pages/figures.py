"""A stored image ready to draw, and rendering a page from a template."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from extractors.disk import write_atomically
from extractors.images.originals import Originals
from extractors.store.reader import FeatureStore, StoredImage

SIDE = 800
COLOURS = ("#e6194b", "#3cb44b", "#4363d8", "#f58231", "#911eb4", "#008b8b", "#d020c0", "#808000")


@dataclass(frozen=True)
class Region:
    number: int
    box: list[float] | None
    label: str
    score: float | None

    @property
    def colour(self) -> str:
        return COLOURS[self.number % len(COLOURS)]


@dataclass(frozen=True)
class Figure:
    image: StoredImage
    picture: Image.Image | None  # None if its file cannot be found.
    size: tuple[int, int]  # In the boxes' pixels.
    regions: list[Region]

    @classmethod
    def of(cls, store: FeatureStore, position: int, originals: Originals) -> "Figure":
        image = store.at(position)
        picture, size = originals.picture(image) or (None, (640, 480))
        regions = [
            Region(
                number,
                None if image.boxes is None else image.boxes[number].tolist(),
                " ".join(
                    filter(
                        None,
                        (
                            _name(store.attribute_names, image.attributes, number, "attribute"),
                            _name(store.class_names, image.classes, number, "class"),
                        ),
                    )
                ),
                None if image.scores is None else float(image.scores[number]),
            )
            for number in range(image.num_regions)
        ]
        return cls(image, picture, image.image_size if min(image.image_size) else size, regions)

    @property
    def data_url(self) -> str:
        assert self.picture
        buffer = io.BytesIO()
        self.picture.save(buffer, "JPEG", quality=85, comment=b"")
        return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _name(names: list[str], numbers: Any, region: int, kind: str) -> str:
    if numbers is None or numbers[region] < 0:
        return ""
    number = int(numbers[region])
    return names[number].partition(",")[0] if number < len(names) else f"{kind} {number}"  # Commas part synonyms.


def write_page(path: Path, template: str, **values: Any) -> None:
    """Every value is escaped, and the page's policy forbids scripts and the network."""
    loader = jinja2.PackageLoader("pipeline.pages", ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    write_atomically(path, pages.get_template(template).render(values).encode(errors="replace"))
