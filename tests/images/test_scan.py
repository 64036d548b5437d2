import os
import zipfile

import pytest

from extractors.images.ids import image_id
from extractors.images.scan import scan
from extractors.store.skipped import read_skipped
from pipeline import FeatureStore, UserError
from tests.fakes import fake_extract
from tests.support import contents, write_picture


def names(*sources):
    return [file.path for file in scan(sources)]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("val2014/COCO_val2014_000000000042.jpg", "42"),
        ("000000000042.JPG", "42"),
        ("VisualDialog_val2018_000000185565.jpg", "185565"),
        ("0042.jpg", "0042"),
        ("1000268201_693b08cb0e.jpg", "1000268201_693b08cb0e"),
        ("IMG_1714000000000.jpg", "IMG_1714000000000"),
        ("cafe\u0301.v2.png", "café.v2"),
    ],
)
def test_ids(path, expected):
    assert image_id(path) == expected


def test_a_messy_folder(tmp_path):
    for name in ("b/A.JPG", "a.png", ".hidden/c.jpg", "._a.png", "@eaDir/d.jpg", "folder.jpg/e.jpg"):
        write_picture(tmp_path / name, 0)
    (tmp_path / "download?w=640").write_bytes((tmp_path / "a.png").read_bytes())
    (tmp_path / "README").write_text("notes")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert names(tmp_path, tmp_path / "folder.jpg") == ["a.png", "b/A.JPG", "download?w=640", "folder.jpg/e.jpg"]


def test_no_single_file_fails_a_run(images, out):
    os.mkfifo(images / "pipe.jpg")
    (images / "dangling.jpg").symlink_to("gone.jpg")
    write_picture(images / os.fsdecode(b"latin\xe9.jpg"), 10)
    write_picture(images / 'new\nline "quoted".jpg', 11)
    summary, _ = fake_extract(images, out)
    assert (summary.stored, summary.skipped) == (8, {"unreadable": 2})
    assert "latin\\xe9" in FeatureStore(out)
    assert fake_extract(images, out)[1] == 0


def test_a_zip_gives_what_its_folder_does_and_a_damaged_member_is_skipped(images, out, tmp_path):
    archive = tmp_path / "images.zip"
    with zipfile.ZipFile(archive, "w") as file:
        for path in images.iterdir():
            file.write(path, path.name)
        file.writestr("damaged.jpg", b"\xff\xd8\xff as written")
    archive.write_bytes(archive.read_bytes().replace(b"as written", b"as damaged"))
    fake_extract(archive, out)
    fake_extract(images, tmp_path / "from_folder")
    assert contents(out) == contents(tmp_path / "from_folder")
    assert [(skip.path, skip.cause) for skip in read_skipped(out)] == [("damaged.jpg", "unreadable")]
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(UserError, match="not a whole zip"):
        names(archive)


@pytest.mark.parametrize(
    "text",
    [
        "images/picture001.jpg\nimages/picture000.jpg\n",
        "\ufeffimages/picture001.jpg\r\n\r\n# a note\r\n  ./images/picture000.jpg ",
        '"images/picture001.jpg"\nimages/picture000.jpg\nimages/picture001.jpg',
    ],
)
def test_list_files(images, tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert names(tmp_path / "list.txt") == ["images/picture001.jpg", "images/picture000.jpg"]


def test_a_listed_file_that_is_missing_is_skipped(images, out, tmp_path):
    (tmp_path / "list.txt").write_text(f"{images}/picture000.jpg\n{images}/missing.jpg\n")
    assert fake_extract(tmp_path / "list.txt", out)[0].skipped == {"unreadable": 1}


def test_sources_with_nothing_to_read(tmp_path):
    with pytest.raises(UserError, match="found no image files"):
        names(tmp_path)
    with pytest.raises(UserError, match="No such file"):
        names(tmp_path / "missing")
    (tmp_path / "list.txt").write_text("a.jpg\n", "utf-16")
    with pytest.raises(UserError, match="UTF-8 list"):
        names(tmp_path / "list.txt")
