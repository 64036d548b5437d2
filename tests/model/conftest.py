import numpy as np
import pytest
import torch

from extractors.relations.inputs import RegionShape
from kbgn.model.config import ModelConfig
from kbgn.model.kbgn import KBGN
from tests.dialogs import dialog_data, own_dialogs, write_json, write_lines
from tests.fakes import fake_extract
from tests.support import write_pictures

ELMO_WIDTH = 6


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Six pictures, with 3 to 8 regions."""
    folder = tmp_path_factory.mktemp("store")
    images = [{"id": n, "file_name": f"picture{n:03d}.jpg"} for n in range(6)]
    boxes = [{"image_id": n, "bbox": [5 * k, n + k, 9 + n, 20 - k]} for n in range(6) for k in range(3 + n)]
    file = write_json(folder / "boxes.json", {"images": images, "annotations": boxes})
    fake_extract(write_pictures(folder / "images", 6), folder / "features", boxes=file)
    return folder / "features"


def contextual_vectors(text):
    """Like ELMo's, each token's depends on the whole of its sentence."""
    seeds = [[0, *" ".join(text.sentence(number)).encode()] for number in range(len(text.lengths))]
    return [
        np.random.default_rng(seed).normal(size=(n, ELMO_WIDTH)) for seed, n in zip(seeds, text.lengths, strict=True)
    ]


@pytest.fixture
def make_data(store, tmp_path):
    def make(dialogs=None, *, blind=False, contextual=False, vocabulary=None):
        file = write_lines(tmp_path / "dialogs.jsonl", dialogs or own_dialogs())
        return dialog_data(file, None if blind else store, vocabulary, contextual_vectors if contextual else None)

    return make


def make_model(data, dtype=torch.float64, spread=0.4, **options):
    """With weights large enough that no attention is close to uniform, unless `spread` is None."""
    torch.manual_seed(0)
    shape = RegionShape.of(data.images.store.at(0)) if data.images else None
    sizes = {"width": 8, "edge_width": 6, "embedding_width": 5, "word_width": 4, "elmo_width": ELMO_WIDTH}
    sizes |= {"decoder": "both", "dropout": 0, "table_shape": (6, 3)}
    model = KBGN(ModelConfig(vocabulary_size=len(data.vocabulary), regions=shape, **sizes | options)).to(dtype)
    for tensor in (model.words.elmo, *(model.parameters() if spread else ())):
        torch.nn.init.normal_(tensor, std=spread or 1)
    return model
