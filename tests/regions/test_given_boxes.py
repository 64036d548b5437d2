import json

import pytest

from pipeline import FeatureStore, UserError
from tests.fakes import fake_extract
from tests.support import write_picture


def write_boxes(path, boxes_by_name, size=(48, 32), encoding="utf-8"):
    images = [{"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(boxes_by_name)]
    notes = [{"image_id": n, "bbox": box} for n, boxes in enumerate(boxes_by_name.values()) for box in boxes]
    path.write_text(json.dumps({"images": images, "annotations": notes}), encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_box_is_kept_in_order(images, out, tmp_path, encoding):
    many = [[n / 2, 1, 3, 4] for n in range(50)]
    boxes = write_boxes(tmp_path / "boxes.json", {"picture000.jpg": many, "picture001.jpg": []}, encoding=encoding)
    summary, _ = fake_extract(images, out, boxes=boxes)
    store = FeatureStore(out)
    assert store["picture000"].boxes.tolist() == [[n / 2, 1, n / 2 + 3, 5] for n in range(50)]
    assert store["picture001"].num_regions == 0
    assert summary.skipped == {"not_in_boxes": 4}


def test_copies_of_one_picture_keep_their_own_boxes(out, tmp_path):
    for name in ("COCO_val2014_000000000042.jpg", "copy.jpg"):
        write_picture(tmp_path / "images" / name, 0)
    boxes = write_boxes(tmp_path / "boxes.json", {"000000000042.jpg": [[0, 0, 5, 5]], "copy.jpg": [[1, 1, 5, 5]]})
    fake_extract(tmp_path / "images", out, boxes=boxes)
    assert FeatureStore(out)[42].boxes.tolist() == [[0, 0, 5, 5]]
    assert FeatureStore(out)["copy"].boxes.tolist() == [[1, 1, 6, 6]]


def test_boxes_drawn_on_another_size_are_not_used(images, out, tmp_path, caplog):
    boxes = write_boxes(tmp_path / "boxes.json", {"picture000.jpg": [[0, 0, 5, 5]]}, size=(32, 48))
    with pytest.raises(UserError, match="1 size_mismatch"):
        fake_extract(images, out, boxes=boxes)
    assert "try --ignore-orientation" in caplog.text


@pytest.mark.parametrize("box", [[0, 0, -1, 5], [0, 0, 5], ["left", 0, 5, 5]])
def test_a_bad_box_is_named(images, out, tmp_path, box):
    with pytest.raises(UserError, match=r"annotations\[0\].bbox"):
        fake_extract(images, out, boxes=write_boxes(tmp_path / "boxes.json", {"picture000.jpg": [box]}))
    assert not out.exists()
