"""Telling pictures from other files, and which of them can be decoded."""

import posixpath
from functools import cache

from PIL import Image

from extractors.errors import UnusableImage

# Pillow knows many more, some of which start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF", "BMP", "JPEG2000", "PPM", "QOI", "PSD")
_SUFFIXES = "jpg jpeg jpe jfif jif mpo png apng webp gif tif tiff avif bmp dib jp2 j2k jpx ppm pgm pbm pnm qoi psd"
# Camera raw files open as TIFF, which would give their tiny preview, so these are known by name.
_UNDECODED_SUFFIXES = "arw cr2 cr3 crw dng nef nrw orf pef raf rw2 srw svg svgz eps exr hdr tga ico dcm xcf"
_UNDECODED_SIGNATURES = {b"\xff\x0a": "JPEG XL", b"\0\0\0\x0cJXL ": "JPEG XL"}

UNDECODED_SUFFIXES = frozenset(_UNDECODED_SUFFIXES.split())
IMAGE_SUFFIXES = frozenset(_SUFFIXES.split()) | UNDECODED_SUFFIXES | {"heic", "heif", "hif", "jxl"}
# Files with any other suffix are looked into, since downloads end in "?w=640", ".part" or nothing at all.
OTHER_SUFFIXES = frozenset({"txt", "json", "jsonl", "xml", "csv", "tsv", "md", "h5", "npy", "npz", "mat", "zip"})
SIGNATURE_BYTES = 64


def suffix(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


@cache
def _load_plugins() -> None:
    Image.init()


def identify(start: bytes, name: str) -> str:
    """Pillow's name for the format of the file that starts with these bytes."""
    if not start:
        raise UnusableImage("empty", "the file has no bytes; fetch it again")
    if suffix(name) in UNDECODED_SUFFIXES:
        raise _unsupported(suffix(name).upper())
    if start[4:8] == b"ftyp" and b"avi" not in start:  # AVIF shares HEIC's container, and some of its brands.
        if start[8:11] in (b"hei", b"hev", b"mif", b"msf"):
            raise _unsupported("HEIC")
        raise UnusableImage("not_an_image", "it is a video")
    _load_plugins()
    for name_in_pillow in _FORMATS:
        accepts = Image.OPEN[name_in_pillow][1]
        if accepts and (verdict := accepts(start)):
            if isinstance(verdict, str):  # Pillow knows the format but was built without its decoder.
                raise _unsupported(name_in_pillow)
            return name_in_pillow
    for signature, kind in _UNDECODED_SIGNATURES.items():
        if start.startswith(signature):
            raise _unsupported(kind)
    raise UnusableImage("not_an_image", "its bytes are not a picture's (a saved error page, perhaps); fetch it again")


def _unsupported(kind: str) -> UnusableImage:
    return UnusableImage("unsupported_format", f"{kind} is not read; convert it, for example `magick FILE FILE.jpg`")
