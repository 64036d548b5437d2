"""This process's place among those that `torchrun` started, and its device. Alone, it is the first of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as distributed

from extractors.allocator import keeping_freed_memory
from extractors.devices import Hardware, full_float32
from extractors.errors import UserError

Value = TypeVar("Value")
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Processes:
    device: torch.device = _CPU
    is_half: bool = False
    rank: int = 0
    count: int = 1
    group: Any = None  # For Python values. It waits for as long as the first process may take to extract.

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: np.ndarray) -> np.ndarray:
        return items[self.rank :: self.count]

    def gather(self, value: Value) -> list[Value]:
        """Every process's value."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def on_first(self, function: Callable[[], Value]) -> Value:
        """The first process calls it while the others wait. All get its result, or its error."""
        outcome: Any = None
        if self.is_first:
            try:
                outcome = function()
            except UserError as error:
                outcome = error
        if isinstance(outcome := self.gather(outcome)[0], UserError):
            raise outcome
        return outcome

    @contextmanager
    def precision(self) -> Iterator[None]:
        with full_float32(), torch.autocast(self.device.type, torch.float16, enabled=self.is_half):
            yield


@contextmanager
def _managing_memory() -> Iterator[None]:
    try:
        with keeping_freed_memory():
            yield
    except torch.OutOfMemoryError:
        raise UserError("The GPU ran out of memory. Free some, use more GPUs, or lower --batch-size.") from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Under torch 2.10, gloo announces itself on stdout, which is for results."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


@contextmanager
def joined_processes(hardware: Hardware) -> Iterator[Processes]:
    local_rank, is_half = int(os.environ.get("LOCAL_RANK", 0)), hardware.precision == "float16"
    if hardware.gpus and local_rank >= hardware.gpus:
        raise UserError(f"This node has {hardware.gpus} GPU(s). Start at most that many with --nproc-per-node.")
    device = torch.device("cuda", local_rank) if hardware.gpus else torch.device("cpu")
    if hardware.gpus:
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        with _managing_memory():
            yield Processes(device, is_half)
        return
    is_ours = not distributed.is_initialized()
    with _stdout_to_stderr():
        if is_ours:
            distributed.init_process_group("nccl" if hardware.gpus else "gloo")
        group: Any = distributed.new_group(backend="gloo", timeout=timedelta(days=30))
    with _managing_memory():
        yield Processes(device, is_half, distributed.get_rank(), distributed.get_world_size(), group)
    distributed.barrier(group)
    distributed.destroy_process_group(None if is_ours else group)
