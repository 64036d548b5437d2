"""The rule that gives an image its id."""

import posixpath
import re
import unicodedata

_COCO_NUMBER = re.compile(r"(?:^|_)([0-9]{12})$")


def coco_number(path: str) -> int | None:
    """The number of a COCO or VisDial name: 12 digits, alone or after an underscore, end its stem."""
    match = _COCO_NUMBER.search(_stem(path))
    return int(match[1]) if match else None


def image_id(path: str) -> str:
    """The number of a COCO or VisDial name; for any other, the file's stem."""
    number = coco_number(path)
    return normalised(_stem(path)) if number is None else str(number)


def normalised(text: str) -> str:
    """macOS spells accented names with combining marks, and keyboards do not."""
    return unicodedata.normalize("NFC", text)


def _stem(path: str) -> str:
    return posixpath.splitext(path.rpartition("/")[2])[0]
