import pytest

from tests.dialogs import own_dialogs, write_lines

SMALL = {"width": 8, "word_width": 6, "min_count": 1, "epochs": 2, "batch_size": 4, "glove": "none", "elmo": "none"}


@pytest.fixture
def val(tmp_path):
    return write_lines(tmp_path / "val.jsonl", own_dialogs(5, seed=1))


@pytest.fixture
def options(images, out, inline, tmp_path):
    """For `pipeline.train`, from raw images."""
    train = write_lines(tmp_path / "train.jsonl", own_dialogs(9))
    return SMALL | inline | {"train": train, "images": images, "features": out, "out": tmp_path / "run"}


def weights_of(folder, name="last.pt"):
    import torch

    return torch.load(folder / name)["model"]
