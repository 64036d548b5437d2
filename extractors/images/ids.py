"""The rules that give an image its id, and that say which image a dialog means."""

import posixpath
import re
import unicodedata

IMPORTED = "import:"  # Starts the location of an image whose features were imported.
_COCO_NUMBER = re.compile(r"(?:^|_)([0-9]{12})$")


def coco_number(path: str) -> int | None:
    """The number of a COCO or VisDial name: 12 digits, alone or after an underscore, end its stem."""
    match = _COCO_NUMBER.search(_stem(path))
    return int(match[1]) if match else None


def image_id(path: str) -> str:
    """The number of a COCO or VisDial name; for any other, the file's stem."""
    number = coco_number(path)
    return normalised(_stem(path)) if number is None else str(number)


def possible_ids(name: str) -> set[str]:
    """The ids that an image could have, for a dialog to mean it by this id or file name."""
    return {normalised(name), image_id(name)}


def is_meant(location: str, name: str, *, numbered: bool) -> bool:
    """For an image that has one of the name's possible ids. Visual Genome's 42.jpg is not COCO's image 42."""
    has_number = coco_number(location) is not None
    if location.startswith(IMPORTED) or (numbered and has_number):
        return True
    name = normalised(name).replace("\\", "/").removeprefix("./")
    is_same_number = has_number and coco_number(name) is not None
    is_same_path = normalised(location).endswith("/" + name.lstrip("/"))
    return not numbered and (name == image_id(location) or is_same_number or is_same_path)


def normalised(text: str) -> str:
    """macOS spells accented names with combining marks, and keyboards do not."""
    return unicodedata.normalize("NFC", text)


def _stem(path: str) -> str:
    return posixpath.splitext(path.rpartition("/")[2])[0]
