"""Our own checkpoint files: tensors and plain values only, written whole, and loaded without running code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from extractors.disk import write_atomically
from extractors.errors import UserError

CHECKPOINT_FORMAT = 1


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch's own writer reports a full disk as an internal error.
    torch.save({"format": CHECKPOINT_FORMAT} | content, buffer)
    write_atomically(path, buffer.getbuffer())


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums and never checks them.
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        version = int(content["format"])
    except Exception as error:  # The zip reader, the unpickler and torch share no error type.
        reason = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged or is not a kbgn checkpoint ({reason}). Restore it from a copy.") from None
    require_checkpoint_format(version, path)
    return content


def require_checkpoint_format(version: int, path: Path) -> None:
    if version > CHECKPOINT_FORMAT:
        raise UserError(f"{path} has format {version}, and this version reads up to {CHECKPOINT_FORMAT}. Upgrade kbgn.")


def load_weights(module: torch.nn.Module, weights: dict[str, torch.Tensor], path: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1].strip()
        raise UserError(f"{path} does not fit its folder's settings ({reason}). Restore the folder.") from None
