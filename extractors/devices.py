"""Choosing the device and precision, and moving data to it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, get_args

from extractors.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor, device

Batch = TypeVar("Batch")
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32", "float16"]
# The Docker image sets this to cuda, so that a forgotten --gpus is an error and not a month on the CPU.
DEFAULT_DEVICE = cast(Device, os.environ.get("KBGN_DEVICE", "auto"))


@dataclass(frozen=True)
class Hardware:
    """Where the models run, with every "auto" settled."""

    device: Literal["cpu", "cuda"]
    precision: Literal["float32", "float16"]
    gpus: int = 0

    @classmethod
    def of(cls, gpus: int, precision: Precision) -> Hardware:
        if precision == "auto":
            precision = "float16" if gpus else "float32"
        return cls("cuda" if gpus else "cpu", precision, gpus)

    def __str__(self) -> str:
        where = f"cuda ({self.gpus} GPU{'s' * (self.gpus > 1)})" if self.gpus else "cpu"
        return f"{where}, {self.precision}"


def count_gpus() -> int:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0  # No driver means no GPU, which is known without the second that importing torch takes.
    import torch

    return torch.cuda.device_count()


def choose_hardware(device: Device, precision: Precision) -> Hardware:
    if device not in get_args(Device):
        raise UserError(f"The device must be auto, cpu or cuda, not {device!r}. Check --device and KBGN_DEVICE.")
    gpus = 0 if device == "cpu" else count_gpus()
    if device == "cuda" and not gpus:
        raise UserError(
            "--device cuda was asked for, but torch sees no GPU. Check `nvidia-smi`, CUDA_VISIBLE_DEVICES, "
            "Docker's --gpus, and that torch is a CUDA build, or pass --device cpu."
        )
    return Hardware.of(gpus, precision)


def upload(tensor: Tensor, target: device) -> Tensor:
    """Copy to the device without waiting for the work queued on it."""
    return (tensor.pin_memory() if target.type == "cuda" else tensor).to(target, non_blocking=True)


def to_device(batch: Batch, target: device) -> Batch:
    """Uploads every tensor of some nested tuples."""
    import torch

    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return upload(value, target)
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(move, value))
        return value

    moved: Batch = move(batch)
    return moved


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep float32 exact: by default cuDNN rounds it to TF32, which reorders regions."""
    import torch

    backends = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, value in zip(backends, before, strict=True):
            backend.fp32_precision = value
