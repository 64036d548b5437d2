import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, features

from extractors.errors import UnusableImage
from extractors.images.decode import DecodeOptions, decode
from tests.seeded import GOLDEN

CLEAN = Image.open(GOLDEN / "photo_astronaut.png").convert("RGB").resize((96, 64))
GREY = CLEAN.convert("L")
AVIF = ["AVIF"] * features.check("avif")  # conda-forge builds Pillow without it.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", *AVIF, "BMP", "JPEG2000", "PPM", "QOI"]


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(data, **options):
    return decode(data, "picture.jpg", DecodeOptions(**options))


def error(picture, expected):
    assert picture.image.mode == "RGB"
    return np.abs(np.asarray(picture.image, float) - np.asarray(expected.convert("RGB"))).mean()


def cause(data, name="picture.jpg", **options):
    with pytest.raises(UnusableImage) as caught:
        decode(data, name, DecodeOptions(**options))
    return caught.value.cause


@pytest.mark.parametrize("kind", FORMATS)
def test_the_bytes_choose_the_decoder(kind):
    assert error(decoded(encoded(CLEAN, kind)), CLEAN) < 8


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "YCbCr"), ("TIFF", "LAB")])
def test_colour_spaces(kind, mode):
    assert error(decoded(encoded(CLEAN.convert(mode), kind, compression="tiff_lzw")), CLEAN) < 8


def test_a_phones_jpeg_with_a_second_picture_inside():
    assert error(decoded(encoded(CLEAN, "MPO", save_all=True, append_images=[ImageOps.invert(CLEAN)])), CLEAN) < 8


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_the_first_frame(kind):
    assert error(decoded(encoded(CLEAN, kind, save_all=True, append_images=[ImageOps.invert(CLEAN)])), CLEAN) < 8


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM", "JPEG2000"])
def test_16_bit_grey(kind):
    assert error(decoded(encoded(Image.fromarray(np.asarray(GREY, np.uint16) * 257), kind)), GREY) == 0


def test_floating_point_grey_is_read_only_where_its_range_is_plain():
    assert error(decoded(encoded(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF")), GREY) == 0
    assert cause(encoded(Image.fromarray(np.asarray(GREY, np.float32) * 9), "TIFF")) == "unsupported_format"


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("L", {"transparency": 0})])
def test_transparency_becomes_white(mode, options):
    assert error(decoded(encoded(Image.new(mode, (8, 8)), "PNG", **options)), Image.new("L", (8, 8), 255)) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", *AVIF])
@pytest.mark.parametrize("tag", range(1, 9))
def test_orientation(kind, tag):
    exif = Image.Exif()
    exif[0x112] = tag
    data = encoded(CLEAN, kind, exif=exif.tobytes())
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(CLEAN, "PNG", exif=exif.tobytes()))))
    picture = decoded(data)
    assert (picture.size, picture.orientation) == (upright.size, tag)
    assert error(picture, upright) < 8
    assert error(decoded(data, ignore_orientation=True), CLEAN) < 8


def test_broken_exif_does_not_lose_the_picture():
    assert error(decoded(encoded(CLEAN, "JPEG", exif=b"Exif\0\0broken")), CLEAN) < 8


def test_a_large_jpeg_is_shrunk_while_decoding_but_keeps_its_size():
    picture = decoded(encoded(CLEAN.resize((1600, 1200)), "JPEG"), shrink_to=300)
    assert (picture.size, picture.image.size) == ((1600, 1200), (400, 300))


def test_unfinished_downloads():
    whole = encoded(CLEAN, "JPEG", quality=95)
    half = len(whole) // 2
    assert cause(whole[:half]) == cause(whole[:half].ljust(len(whole), b"\0")) == "truncated"
    assert cause(whole[:half] + bytes(512) + whole[half + 512 :]) == "corrupt"
    assert error(decoded(whole + bytes(4096)), CLEAN) < 8
    kept = decoded(whole[:half], keep_truncated=True)
    assert kept.truncated and kept.image.crop((0, 0, 96, 8)) == decoded(whole).image.crop((0, 0, 96, 8))


def test_causes():
    assert cause(b"") == "empty"
    assert cause(b"<html>404</html>") == cause(b"\0\0\0\x18ftypmp42" + bytes(20)) == "not_an_image"
    assert cause(b"\0\0\0\x18ftypheic" + bytes(20)) == cause(encoded(CLEAN, "TIFF"), "a.NEF") == "unsupported_format"
    assert cause(encoded(CLEAN, "PNG"), max_megapixels=0.006) == "too_large"


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS), st.integers(0, 400), st.binary(max_size=8), st.floats(0, 1))
@settings(max_examples=300)
def test_damaged_bytes_give_a_picture_or_a_cause(kind, position, noise, kept_share):
    data = encoded(CLEAN.resize((24, 16)), kind)
    data = data[:position] + noise + data[position + len(noise) :]
    try:
        assert decoded(data[: round(len(data) * kept_share)], max_megapixels=1).image.mode == "RGB"
    except UnusableImage as failure:
        assert failure.cause in ("empty", "not_an_image", "truncated", "corrupt", "too_large", "unsupported_format")
