"""Reading Faster R-CNN checkpoints strictly, without running any code that they hold."""

import codecs
import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from extractors.errors import UserError

# The starts of torch.save's two formats: a zip, and a pickle of its magic number.
_TORCH_SIGNATURES = (b"PK", b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19")
_UNUSED_SUFFIXES = ("num_batches_tracked", "pixel_mean", "pixel_std")


class Checkpoint:
    """Hands out each tensor under its expected shape, and knows which were never asked for."""

    def __init__(self, path: Path, detector: str) -> None:
        self._path = path
        self._detector = detector
        self._tensors = _read_tensors(path)

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def take(self, key: str, *shape: int) -> Tensor:
        if key not in self._tensors:
            raise self._mismatch(f"it has no {key}")
        tensor = self._tensors.pop(key)
        if tensor.shape != shape:
            raise self._mismatch(f"{key} has shape {tuple(tensor.shape)}, not {shape}")
        tensor = tensor.float()
        if not tensor.sum().isfinite():
            raise self._mismatch(f"{key} holds values that are not finite")
        return tensor

    def require_all_taken(self) -> None:
        if left := [key for key in self._tensors if not key.endswith(_UNUSED_SUFFIXES)]:
            raise self._mismatch(f"it has {len(left)} keys that this model lacks, such as {left[0]}")

    def _mismatch(self, problem: str) -> UserError:
        return UserError(
            f"{self._path} is not a {self._detector} checkpoint: {problem}.\n"
            "Check that --detector names the model that --weights holds."
        )


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            saved_by_torch = file.read(16).startswith(_TORCH_SIGNATURES)
            file.seek(0)
            if saved_by_torch:
                content = torch.load(file, map_location="cpu", weights_only=True)
            else:
                content = _ArrayUnpickler(file, encoding="latin1").load()
        return {
            key: value.tensor if isinstance(value, _Array) else value.detach()
            for key, value in content.get("model", content).items()
        }
    except Exception as error:  # A damaged pickle can fail in any way.
        if isinstance(error, pickle.UnpicklingError) and "global" in str(error).lower():
            raise UserError(
                f"{path} holds more than tensors, and loading it could run code, so it was refused.\n"
                "Use the published checkpoint, or save a plain state dict with torch.save."
            ) from error
        raise UserError(
            f"{path} is not a readable checkpoint ({type(error).__name__}). It may be cut short, or a web page "
            "saved under that name. Download it again."
        ) from error


class _Dtype:
    """Stands in for numpy.dtype, whose own unpickling trusts the file with memory layouts."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # Byte order.


class _Array:
    """Stands in for a pickled numpy array, and accepts numbers only."""

    def __init__(self, *_: object) -> None:
        self.tensor = torch.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        data = data.encode("latin1") if isinstance(data, str) else data
        self.tensor = _Array.from_buffer(data, dtype, shape, "F" if is_fortran else "C").tensor

    @staticmethod
    def from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> "_Array":
        array = _Array()
        values = np.frombuffer(data, dtype.code).reshape(shape, order=order)  # frombuffer refuses object types.
        array.tensor = torch.from_numpy(values.astype(np.float32))
        return array


_PICKLE_NAMES: dict[str, Any] = {
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
    "collections.OrderedDict": collections.OrderedDict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _Array.from_buffer,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _PICKLE_NAMES[f"{module}.{name}".replace("numpy._core", "numpy.core")]
        except KeyError:
            raise pickle.UnpicklingError(f"the global {module}.{name} is not allowed") from None
