"""The VisDial starter's HDF5 file, and DualVD's, which adds each image's (N N, width) relations."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np

from extractors.exchange.rows import BadRow, ForeignRow
from extractors.regions.results import PER_REGION
from extractors.store.hdf5 import new_file
from extractors.store.region_shards import padded

_EXTRAS = ("num_boxes", "image_w", "image_h")  # Ours, so that nothing is lost. The peers' readers pass over them.


def read_visdial(path: Path) -> Iterator[ForeignRow]:
    place = "its datasets"
    try:
        with h5py.File(path, "r", locking=False) as file:
            names = _names(file["image_id" if "image_id" in file else "image_ids"][()])
            datasets = {name: file[name] for name in (*PER_REGION, "relations") if name == "features" or name in file}
            extras = {name: file[name][()] for name in _EXTRAS if name in file}
            if any(len(dataset) != len(names) for dataset in (*datasets.values(), *extras.values())):
                raise ValueError("they do not all have one row for each id")
            _, side, _ = datasets["features"].shape
            for row, name in enumerate(names):
                place = f"row {row}"
                count, width, height = (int(extras[key][row]) if key in extras else 0 for key in _EXTRAS)
                real = slice(count if "num_boxes" in extras else side)
                arrays = {key: dataset[row] for key, dataset in datasets.items()}
                edges = arrays.pop("relations").reshape(side, side, -1)[real, real] if "relations" in arrays else None
                yield ForeignRow(
                    name, (width, height), {key: array[real] for key, array in arrays.items()}, edges, place
                )
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise BadRow(place, error) from None


def _names(ids: np.ndarray) -> list[str]:
    if ids.dtype.kind == "f":  # As the published val file has them.
        if not (np.abs(ids) <= 2 ** (np.finfo(ids.dtype).nmant + 1)).all() or (ids % 1).any():
            raise ValueError(f"its ids are {ids.dtype}, and some have lost digits")
        ids = ids.astype(np.int64)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in ids.reshape(-1).tolist()]


def write_visdial(path: Path, rows: Iterable[ForeignRow], count: int, regions: int, split: str) -> None:
    with new_file(path) as file:
        file.attrs["split"] = split
        datasets: dict[str, h5py.Dataset] = {}
        for number, row in enumerate(rows):
            facts = zip(("image_id", *_EXTRAS), (int(row.name), len(row.arrays["features"]), *row.size), strict=True)
            values = {name: np.array(value, np.int64) for name, value in facts}
            values |= {name: padded([array], regions)[0] for name, array in row.arrays.items()}
            if row.edges is not None:
                values["relations"] = padded([row.edges], regions, regions).reshape(regions**2, -1)
            for name, value in values.items():
                if name not in datasets:
                    datasets[name] = file.create_dataset(name, (count, *value.shape), value.dtype)
                datasets[name][number] = value
