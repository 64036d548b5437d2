"""Building batches ahead of the model, and moving them to its device."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from extractors.devices import to_device
from extractors.errors import UserError
from extractors.prefetch import usable_cores

log = logging.getLogger(__name__)

Key = TypeVar("Key")
Batch = TypeVar("Batch")
SHARED_MEMORY_NEEDED = 1 << 30
_MOST_WORKERS = 4


class _Batches(Dataset[Any]):
    def __init__(self, build: Callable[[Any], Any], keys: Sequence[Any]) -> None:
        self.build, self.keys = build, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: int) -> Any:
        try:
            return self.build(self.keys[position])
        except UserError as error:  # DataLoader would bury the message in a traceback.
            return UserError(str(error))


def _unchanged(batch: Any) -> Any:
    return batch


def load_batches(build: Callable[[Key], Batch], keys: Sequence[Key], device: torch.device) -> Iterator[Batch]:
    """On a CPU the model needs every core, so batches are built in this process."""
    workers = 0 if device.type == "cpu" or len(keys) < 2 * _MOST_WORKERS else min(_MOST_WORKERS, usable_cores())
    if workers and shutil.disk_usage("/dev/shm").free < SHARED_MEMORY_NEEDED:
        log.warning("Loading is slow with under 1 GiB of shared memory. With Docker, pass --shm-size 8g.")
        workers = 0
    # With a generator of its own, the loader draws nothing from the one that dropout uses.
    loader = DataLoader(
        _Batches(build, keys),
        batch_size=None,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield to_device(batch, device)
