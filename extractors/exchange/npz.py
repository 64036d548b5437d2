"""A folder with one .npz file for each image, under the key names of MILVLG's extractor."""

import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from extractors.disk import TEMPORARY_SUFFIX, explaining_write_errors
from extractors.exchange.rows import LABEL_NAMES, BadRow, ForeignRow

_KEYS = {"features": "x", "boxes": "bbox"} | LABEL_NAMES


def read_npz(path: Path) -> Iterator[ForeignRow]:
    for file in sorted(path.rglob("[!.]*.npz")) if path.is_dir() else [path]:
        try:
            with np.load(file, allow_pickle=False) as content:
                keys = {ours: theirs if theirs in content else ours for ours, theirs in _KEYS.items()}
                arrays = {ours: content[key] for ours, key in keys.items() if key in content}
                width, height = (int(content[key].item()) if key in content else 0 for key in ("image_w", "image_h"))
            if "features" not in arrays:
                raise ValueError("it has neither `x` nor `features`")
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise BadRow(file.name, error) from None
        count = len(arrays["boxes"]) if "boxes" in arrays and arrays["boxes"].ndim else None
        if arrays["features"].shape[1:] == (count,) != arrays["features"].shape[:1]:  # MCAN's files are width first.
            arrays["features"] = arrays["features"].T
        yield ForeignRow(
            file.stem, (width, height), arrays, place=str(file.relative_to(path if path.is_dir() else path.parent))
        )


def write_npz(folder: Path, rows: Iterable[ForeignRow]) -> None:
    """The folder gets its name only when it is whole."""
    temporary = folder.with_name(f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")
    with explaining_write_errors(folder):
        try:
            temporary.mkdir(parents=True)
            for row in rows:
                facts = {"num_bbox": len(row.arrays["features"]), "image_w": row.size[0], "image_h": row.size[1]}
                arrays = {_KEYS[name]: array for name, array in row.arrays.items()}
                np.savez(temporary / f"{row.name}.npz", allow_pickle=False, **arrays, **facts)
            temporary.rename(folder)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
