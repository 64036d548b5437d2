"""bottom-up-attention's six-column TSV and LXMERT's ten-column one. Arrays are base64, little-endian."""

import codecs
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import pybase64

from extractors.archives import open_data
from extractors.disk import atomic_file
from extractors.exchange.rows import BadRow, ForeignRow

_MAX_LINE_BYTES = 256 << 20
_LABEL_TYPES = {"classes": "<i8", "scores": "<f4", "attributes": "<i8", "attribute_scores": "<f4"}


def read_tsv(path: Path) -> Iterator[ForeignRow]:
    with open_data(path, preferring=".tsv") as file:
        reader = io.BufferedReader(cast(Any, file), 1 << 22)
        for number, line in enumerate(iter(lambda: reader.readline(_MAX_LINE_BYTES), b""), 1):
            line = line.removeprefix(codecs.BOM_UTF8)
            if not (line.isspace() or (number == 1 and line.startswith((b"image_id\t", b"img_id\t")))):
                try:
                    yield _parse(line, f"line {number}")
                except ValueError as error:
                    raise BadRow(f"line {number}", f"the row is cut off or damaged ({error})") from None


def _fields(line: bytes) -> list[memoryview]:
    """`bytes.split` would look at each of the features' 400 kB in turn, and copy them."""
    view, start, length = memoryview(line), 0, len(line) - len(line[-8:]) + len(line[-8:].rstrip())
    fields: list[memoryview] = []
    while len(fields) <= 10 and start <= length:
        end = length if (tab := line.find(b"\t", start, length)) < 0 else tab
        fields.append(view[start + 1 : end - 1] if view[start : start + 1] == b'"' else view[start:end])
        start = end + 1
    return fields


def _array(field: memoryview, dtype: str, *shape: int) -> np.ndarray:
    text = field[2:-1] if field[:2] == b"b'" else field  # As Python 3's csv module writes bytes.
    return np.frombuffer(pybase64.b64decode(text, validate=True), dtype).reshape(shape)


def _parse(line: bytes, place: str) -> ForeignRow:
    fields = _fields(line)
    if len(fields) not in (6, 10):
        raise ValueError(f"it has {len(fields)} columns, not bottom-up-attention's 6 or LXMERT's 10")
    name, first, second, *labels, count_field, boxes, features = fields
    count, sides = int(bytes(count_field)), (int(bytes(first)), int(bytes(second)))
    if count < 1:
        raise ValueError(f"it has {count} boxes")
    arrays = {"features": _array(features, "<f4", count, -1), "boxes": _array(boxes, "<f4", count, 4)}
    arrays |= {
        key: _array(field, dtype, count) for (key, dtype), field in zip(_LABEL_TYPES.items(), labels, strict=False)
    }
    return ForeignRow(bytes(name).decode(), sides[::-1] if labels else sides, arrays, place=place)


def write_tsv(path: Path, rows: Iterable[ForeignRow], *, lxmert: bool) -> None:
    """Labels that a detector lacks are written as -1, with a score of 0."""
    with atomic_file(path) as file:
        for row in rows:
            count = len(row.arrays["features"])
            labels = [
                np.asarray(row.arrays.get(name, np.full(count, -1 if dtype == "<i8" else 0)), dtype)
                for name, dtype in (_LABEL_TYPES.items() if lxmert else ())
            ]
            floats = [row.arrays[name].astype("<f4") for name in ("boxes", "features")]
            fields = [row.name, *(row.size[::-1] if lxmert else row.size), *labels, count, *floats]
            encoded = (
                pybase64.b64encode(f.tobytes()) if isinstance(f, np.ndarray) else str(f).encode() for f in fields
            )
            file.write(b"\t".join(encoded) + b"\r\n")  # The originals' line ending.
