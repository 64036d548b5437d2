"""The one routine that turns a file's bytes into an upright 8-bit RGB picture."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from extractors.errors import UnusableImage
from extractors.images.formats import SIGNATURE_BYTES, identify

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSE_ORIENTATION = {6: 8, 8: 6}  # The other turns undo themselves.
_JPEG_END = b"\xff\xd9"
_SUSPECT_ZEROS = bytes(128)


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    ignore_orientation: bool = False
    keep_truncated: bool = False
    max_megapixels: float = 250
    shrink_to: int | None = None  # A JPEG may be decoded at a reduced size whose sides are at least this.


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # Upright RGB. Smaller than `size` if it was shrunk while decoding.
    size: tuple[int, int]  # The upright width and height in the file's own pixels.
    orientation: int = 1  # The EXIF tag, whether or not it was obeyed.
    truncated: bool = False


def decode(data: bytes, name: str, options: DecodeOptions) -> Picture:
    """The first frame of a file. Whatever is wrong with the file, the error is an `UnusableImage`."""
    kind = identify(data[:SIGNATURE_BYTES], name)
    try:
        return _decode(data, kind, options, check_scan=kind == "JPEG")
    except UnusableImage as error:
        if not (options.keep_truncated and kind == "JPEG" and error.cause == "truncated"):
            raise
    # Given an end marker, the decoder fills the rest with grey. Pillow's switch for this is global, not per thread.
    picture = _decode(data.rstrip(b"\0") + _JPEG_END, kind, options, check_scan=False)
    return Picture(picture.image, picture.size, picture.orientation, truncated=True)


def _decode(data: bytes, kind: str, options: DecodeOptions, *, check_scan: bool) -> Picture:
    try:
        file = io.BytesIO(data)
        image = Image.open(file, formats=[kind])
        if image.width * image.height > options.max_megapixels * 1e6:
            raise UnusableImage("too_large", f"{image.width} x {image.height} pixels; raise --max-megapixels")
        if check_scan and data.find(_SUSPECT_ZEROS, file.tell()) >= 0:
            _require_intact_jpeg(data)
        full_size = image.size
        if kind == "JPEG" and options.shrink_to:
            image.draft(None, (options.shrink_to, options.shrink_to))
        return picture_from_image(image, options, full_size if image.size != full_size else None)
    except UnusableImage:
        raise
    except (Image.DecompressionBombError, MemoryError) as error:
        raise UnusableImage("too_large", f"{error or 'out of memory'}; shrink the picture") from error
    except Exception as error:  # Decoders fed with damaged bytes raise nearly every type there is.
        cause = "truncated" if "truncated" in str(error).lower() else "corrupt"
        reason = f"its {kind} header is broken" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UnusableImage(cause, f"{reason}; fetch it again") from error


def _require_intact_jpeg(data: bytes) -> None:
    """Pillow decodes the zeros of an unfinished download as picture. libjpeg's warnings tell them apart."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, "gray", min_factor=8, strict=True)
    except ValueError as error:
        if "Corrupt JPEG" in str(error) or "Premature end" in str(error):
            cause = "corrupt" if data.rstrip(b"\0").endswith(_JPEG_END) else "truncated"
            raise UnusableImage(cause, "part of the file is zeros; fetch it again") from error


def picture_from_image(image: Image.Image, options: DecodeOptions, full_size: tuple[int, int] | None = None) -> Picture:
    is_tiff = image.format == "TIFF"
    if not is_tiff:
        image.load()  # Not inside `_orientation`, which would swallow its errors.
    orientation = _orientation(image)
    image.load()
    turn = 1 if options.ignore_orientation else orientation
    if is_tiff and _orientation(image) == 1:  # Pillow has turned it while loading, and removed the tag.
        turn = _INVERSE_ORIENTATION.get(orientation, orientation) if options.ignore_orientation else 1
    size = full_size or image.size
    upright = _to_rgb(image)
    if turn in _TURNS:
        upright = upright.transpose(_TURNS[turn])
    return Picture(upright, (size[1], size[0]) if turn >= 5 else size, orientation)


def _orientation(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
        return int(tag) if tag is not None and tag in _TURNS else 1
    except Exception:  # Editors leave broken EXIF in good pictures, and viewers show those unturned.
        return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Deep grey pictures, which Pillow's own conversion would clip to white."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    elif image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        white = 1
    else:
        raise UnusableImage("unsupported_format", "its samples have no standard range; save it with 8 or 16 bits")
    grey = np.rint(values.astype(np.float32) * (255 / white)).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
