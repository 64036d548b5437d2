"""Reading relationship annotations: Visual Genome's, GQA's scene graphs, and VRD's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from extractors.archives import JSON_ERRORS, read_data, read_json
from extractors.errors import UserError
from extractors.text.tokens import normalised_text

MAX_OBJECTS = 1000
_Pixels = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_Index = Annotated[int, msgspec.Meta(ge=0)]
_Thing = tuple[str, float, float, float, float]  # A label, and x1, y1, x2, y2.


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    name: str  # The file's.
    boxes: np.ndarray  # (N, 4) float32: x1, y1, x2, y2.
    labels: list[str]  # (N,)
    pairs: np.ndarray  # (R, 2): subject and object.
    predicates: list[str]  # (R,)
    size: tuple[int, int] | None = None  # Width and height, where the format has them.


class _Sized(msgspec.Struct, gc=False):
    x: _Pixels
    y: _Pixels
    w: _Pixels
    h: _Pixels
    name: str = ""
    names: tuple[str, ...] = ()

    def thing(self) -> _Thing:
        return self.name or next(iter(self.names), ""), self.x, self.y, self.x + self.w, self.y + self.h


class _GenomeRelation(msgspec.Struct, gc=False):
    predicate: str
    subject: _Sized
    object: _Sized


class _GenomeImage(msgspec.Struct, gc=False):
    relationships: list[_GenomeRelation]
    image_id: int | None = None
    id: int | None = None


class _GqaRelation(msgspec.Struct, gc=False):
    name: str
    object: str


class _GqaObject(_Sized, gc=False):
    relations: tuple[_GqaRelation, ...] = ()


class _GqaImage(msgspec.Struct, gc=False):
    width: int
    height: int
    objects: dict[str, _GqaObject]


class _VrdEnd(msgspec.Struct, gc=False):
    category: _Index
    bbox: tuple[_Pixels, _Pixels, _Pixels, _Pixels]  # ymin, ymax, xmin, xmax, both ends included.


class _VrdRelation(msgspec.Struct, gc=False):
    predicate: _Index
    subject: _VrdEnd
    object: _VrdEnd


def read_annotations(path: Path) -> list[AnnotatedImage]:
    """The images that have a relationship between two boxes with area. The layout tells the formats apart."""
    place = ""
    try:
        records = msgspec.json.decode(
            read_data(path, preferring="train"), type=list[msgspec.Raw] | dict[str, msgspec.Raw]
        )
        names = None
        images = []
        for key, raw in enumerate(records) if isinstance(records, list) else records.items():
            place = f", entry {key!r}"
            if isinstance(key, int):
                images.append(_genome_image(msgspec.json.decode(raw, type=_GenomeImage)))
                continue
            record = msgspec.json.decode(raw, type=_GqaImage | list[_VrdRelation])
            if isinstance(record, _GqaImage):
                images.append(_image(f"{key}.jpg", _gqa_triples(record), (record.width, record.height)))
            else:
                names = names or [_vrd_names(path, kind) for kind in ("objects", "predicates")]
                images.append(_image(key, _vrd_triples(record, *names)))
    except (*JSON_ERRORS, ValueError) as error:
        raise UserError(
            f"Cannot read {path}{place}: {error}.\nIt must be UTF-8 JSON: Visual Genome's relationships, GQA's scene "
            "graphs, or VRD's annotations."
        ) from None
    usable = [image for image in images if image.predicates]
    if not usable:
        raise UserError(f"{path} has no relationship between two boxes with area. Check the file.")
    if len({image.name for image in usable}) < len(usable):
        raise UserError(f"{path} lists an image twice. Join that image's relationships into one entry.")
    return usable


def _genome_image(record: _GenomeImage) -> AnnotatedImage:
    if (number := record.id if record.image_id is None else record.image_id) is None:
        raise ValueError("it has no image_id")
    return _image(f"{number}.jpg", ((r.subject.thing(), r.predicate, r.object.thing()) for r in record.relationships))


def _gqa_triples(record: _GqaImage) -> Iterator[tuple[_Thing, str, _Thing]]:
    for subject in record.objects.values():
        for relation in subject.relations:
            if relation.object not in record.objects:
                raise ValueError(f"a relation names object {relation.object}, which the image does not have")
            yield subject.thing(), relation.name, record.objects[relation.object].thing()


def _vrd_triples(
    relations: list[_VrdRelation], objects: list[str], predicates: list[str]
) -> Iterator[tuple[_Thing, str, _Thing]]:
    def thing(end: _VrdEnd) -> _Thing:
        top, bottom, left, right = end.bbox
        return objects[end.category], left, top, right + 1, bottom + 1

    try:
        yield from ((thing(r.subject), predicates[r.predicate], thing(r.object)) for r in relations)
    except IndexError:
        raise ValueError("a category or predicate is past the end of objects.json or predicates.json") from None


def _vrd_names(path: Path, kind: str) -> list[str]:
    names = path.with_name(f"{kind}.json")
    if not names.exists():
        raise UserError(f"{path} is in VRD's layout, which numbers its labels. Put {names.name} beside it.")
    return read_json(names, list[str], "a list of names")


def _image(
    name: str, triples: Iterable[tuple[_Thing, str, _Thing]], size: tuple[int, int] | None = None
) -> AnnotatedImage:
    """Ends with the same label and box are one object, and a repeated triple counts once."""
    things: dict[_Thing, int] = {}
    relations: dict[tuple[int, int, str], None] = {}
    for first, predicate, second in triples:
        ends = [(normalised_text(end[0]), *end[1:]) for end in (first, second)]
        predicate = normalised_text(predicate)
        if predicate and ends[0] != ends[1] and all(x2 > x1 and y2 > y1 for _, x1, y1, x2, y2 in ends):
            subject, other = (things.setdefault(end, len(things)) for end in ends)
            relations[subject, other, predicate] = None
    if len(things) > MAX_OBJECTS:
        raise ValueError(f"it has {len(things)} objects, and the limit is {MAX_OBJECTS}")
    return AnnotatedImage(
        name,
        np.array([thing[1:] for thing in things], np.float32).reshape(-1, 4),
        [thing[0] for thing in things],
        np.array([relation[:2] for relation in relations], np.int64).reshape(-1, 2),
        [relation[2] for relation in relations],
        size,
    )


def as_coco_boxes(images: Iterable[AnnotatedImage]) -> bytes:
    """The file that `--boxes` takes."""
    entries, annotations = [], []
    for number, image in enumerate(images):
        width, height = image.size or (None, None)
        entries.append({"id": number, "file_name": image.name, "width": width, "height": height})
        boxes = image.boxes.tolist()
        annotations += [{"image_id": number, "bbox": (x1, y1, x2 - x1, y2 - y1)} for x1, y1, x2, y2 in boxes]
    return msgspec.json.encode({"images": entries, "annotations": annotations})
