"""Untrained checkpoints in the published files' formats, made by the recipe that the goldens were made with."""

import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import torch

GOLDEN = Path(__file__).parent / "golden"


def seeded_arrays(model):
    """`model` is "vg" or "coco"."""
    manifest = json.loads((GOLDEN / f"frcnn_{model}.manifest.json").read_text())
    arrays = {}
    for key, entry in manifest["tensors"].items():
        if "values" in entry:
            values = np.array(entry["values"])
        else:
            random = np.random.RandomState(zlib.crc32((manifest["salt"] + key).encode()))
            values = random.standard_normal(entry["shape"]) * entry["std"] + entry["mean"]
            values.reshape(-1)[-1] += entry.get("add_last", 0)
        arrays[key] = values.astype(entry["dtype"])
    return arrays


def save_as_published(model, arrays, path):
    if model == "vg":
        torch.save({key: torch.from_numpy(array) for key, array in arrays.items()}, path)
    else:
        path.write_bytes(pickle.dumps({"model": arrays, "__author__": "seeded"}, protocol=4))
    return path


def seeded_checkpoint(model, folder):
    path = Path(folder) / ("pytorch_model.bin" if model == "vg" else "model_final.pkl")
    return path if path.exists() else save_as_published(model, seeded_arrays(model), path)


def seeded_elmo(folder, *, original_size=False, seed=0, **lstm):
    """A folder with AllenNLP's two files."""
    import h5py

    from extractors.text.elmo_files import ElmoFiles

    filters = (
        [[1, 32], [2, 32], [3, 64], [4, 128], [5, 256], [6, 512], [7, 1024]] if original_size else [[1, 4], [3, 8]]
    )
    cell, projection = (4096, 512) if original_size else (12, 4)
    sizes = {"dim": cell, "projection_dim": projection, "n_layers": 2}
    options = {
        "lstm": sizes | {"use_skip_connections": True, "cell_clip": 3, "proj_clip": 3} | lstm,
        "char_cnn": {"embedding": {"dim": 16}, "filters": filters, "n_highway": 2, "activation": "relu"}
        | {"n_characters": 262, "max_characters_per_token": 50},
    }
    folder.mkdir(parents=True, exist_ok=True)
    files = ElmoFiles(folder / "options.json", folder / "weights.hdf5")
    files.options.write_text(json.dumps(options))
    random = np.random.default_rng(seed)
    with h5py.File(files.weights, "w") as file:
        for name, shape in files.read_options().shapes().items():
            spread = 1 if name == "char_embed" else 0.1 if len(shape) == 1 else np.prod(shape[:-1]) ** -0.5
            file[name] = random.standard_normal(shape, np.float32) * np.float32(spread)
    return folder
