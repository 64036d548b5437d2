"""Listing the image files of folders, zips and list files."""

import calendar
import logging
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import IO

import numpy as np

from extractors.errors import UnusableImage, UserError
from extractors.images.files import ImageFile, ImageFiles, join
from extractors.images.formats import IMAGE_SUFFIXES, OTHER_SUFFIXES, SIGNATURE_BYTES, identify, suffix
from extractors.tables import first_of_each

log = logging.getLogger(__name__)

_SIDE_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
_UTF8_NAMES_FLAG = 0x800
_MAX_LIST_BYTES = 1 << 30


def scan(sources: Iterable[Path]) -> ImageFiles:
    """Every image file once, source by source, sorted by path within each."""
    tables = []
    for source in sources:
        tables.append(_scan_source(source).table)
        if not len(tables[-1]):
            raise UserError(f"--images: found no image files in {source}. Check the path.")
    table = np.concatenate(tables)
    del tables  # A million files are 150 MB.
    return ImageFiles(table[first_of_each(table["place"])])


def _scan_source(given: Path) -> ImageFiles:
    source = os.path.realpath(given)
    try:
        if os.path.isdir(source):
            return ImageFiles.of(_scan_folder(source)).by_path()
        if suffix(source) == "zip" or zipfile.is_zipfile(source):
            return ImageFiles.of(_scan_zip(source)).by_path()
        if os.stat(source) and _is_image(given.name, partial(FileIO, source)):
            return ImageFiles.of([_plain_file(os.path.realpath(given.parent), given.name)])
        return ImageFiles.of(_scan_list(given))
    except OSError as error:
        raise UserError(f"--images: cannot read {error.filename or given}: {error.strerror}.") from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SIDE_FOLDERS


def _is_image(name: str, open_file: Callable[[], IO[bytes]]) -> bool:
    kind = suffix(name)
    if kind in IMAGE_SUFFIXES or kind in OTHER_SUFFIXES:
        return kind in IMAGE_SUFFIXES
    try:
        with open_file() as file:
            return bool(identify(file.read(SIGNATURE_BYTES), name))
    except UnusableImage as error:
        return error.cause == "unsupported_format"
    except Exception:  # Nothing says that this unreadable file is a picture.
        return False


def _plain_file(source: str, path: str) -> ImageFile:
    try:
        status = os.stat(join(source, path))
    except OSError:
        return ImageFile(source, path, 0, 0, 0)  # Reading it will fail, and list it with the cause.
    return ImageFile(source, path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _scan_folder(source: str) -> Iterator[ImageFile]:
    zips = []
    visited = set()  # Links are followed, so a folder can be met twice or hold itself.
    folders = [""]
    while folders:
        prefix = folders.pop()
        status = os.stat(join(source, prefix))
        if (status.st_dev, status.st_ino) in visited:
            continue
        visited.add((status.st_dev, status.st_ino))
        subfolders = []
        with os.scandir(join(source, prefix)) as entries:
            for entry in entries:
                if _is_hidden(entry.name):
                    continue
                is_file = entry.is_file(follow_symlinks=False) or os.path.isfile(entry.path)
                if not is_file and os.path.isdir(entry.path):
                    subfolders.append(f"{prefix}{entry.name}/")
                elif suffix(entry.name) in IMAGE_SUFFIXES or (
                    is_file and _is_image(entry.name, partial(FileIO, entry.path))
                ):
                    yield _plain_file(source, prefix + entry.name)
                elif suffix(entry.name) == "zip":
                    zips.append(entry.path)
        folders += sorted(subfolders, reverse=True)
    if zips:
        log.warning(
            "%d zip files such as %s were not opened. To read one, name it with --images.", len(zips), min(zips)
        )


def _scan_zip(source: str) -> Iterable[ImageFile]:
    files = {}  # A name that repeats means its last member, as it does when unzipping.
    try:
        with zipfile.ZipFile(source) as archive:
            for position, member in enumerate(archive.filelist):
                parts = [part for part in _member_name(member).split("/") if part not in ("", ".", "..")]
                if member.is_dir() or not parts or any(map(_is_hidden, parts)):
                    continue
                if _is_image(parts[-1], partial(archive.open, member)):
                    path = "/".join(parts)
                    files[path] = ImageFile(source, path, member.file_size, _mtime(member), member.CRC, position)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise UserError(f"--images: {source} is not a whole zip file ({error}). Download it again.") from None
    return files.values()


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAMES_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without the flag, which zipfile reads as code page 437.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _mtime(member: zipfile.ZipInfo) -> int:
    year, month, *rest = member.date_time
    return calendar.timegm((year, min(max(month, 1), 12), *rest)) * 10**9  # Some tools write a date of all zeros.


def _scan_list(listing: Path) -> list[ImageFile]:
    """A text file of paths. Relative ones start at the list's folder, or at the current one if they are only there."""
    try:
        text = listing.read_text("utf-8-sig") if listing.stat().st_size <= _MAX_LIST_BYTES else "\0"
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"--images: {listing} is not a folder, a zip, an image or a UTF-8 list of image paths.")
    paths = [os.path.expanduser(path) for line in text.split("\n") if (path := line.strip().strip('"'))]
    paths = [path for path in paths if not path.startswith("#")]
    base = _list_base(listing, paths)
    files = []
    for path in paths:
        location = os.path.normpath(os.path.join(base, path))
        if os.path.isdir(location):
            files += sorted(_scan_folder(location), key=lambda file: file.path)
            continue
        source = base if location.startswith(join(base, "")) else os.path.dirname(location)
        files.append(_plain_file(source, location.removeprefix(join(source, ""))))
    if files and not any(file.stamp for file in files):
        raise UserError(f"--images: no file that {listing} lists exists, such as {files[0].location}. Check the paths.")
    return files


def _list_base(listing: Path, paths: list[str]) -> str:
    beside, current = os.path.realpath(listing.parent), os.getcwd()
    for path in paths:
        found = [base for base in (beside, current) if os.path.exists(os.path.join(base, path))]
        if len(found) == 1:
            return found[0]
        if found and not os.path.samefile(os.path.join(beside, path), os.path.join(current, path)):
            raise UserError(
                f"--images: {listing} lists {path}, which is one file in {beside} and another in {current}. "
                "List absolute paths, or run from the list's folder."
            )
    return beside
