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
