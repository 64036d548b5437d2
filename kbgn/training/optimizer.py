"""One optimisation step: mixed precision, gradients shared among processes, and Adam on the paper's schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from extractors.devices import full_float32
from kbgn.processes import Processes
from kbgn.settings import Recipe

_WARMUP_START = 0.2
_COSINE_END = 0.34


def learning_rate(recipe: Recipe, epoch: float) -> float:
    """`epoch` counts from 0, in fractions."""
    if epoch < recipe.warmup_epochs:
        return recipe.learning_rate * (_WARMUP_START + (1 - _WARMUP_START) * epoch / recipe.warmup_epochs)
    progress = (epoch - recipe.warmup_epochs) / (recipe.epochs - recipe.warmup_epochs)
    return recipe.learning_rate * (_COSINE_END + (1 - _COSINE_END) * (1 + math.cos(math.pi * progress)) / 2)


class Optimizer:
    def __init__(self, model: nn.Module, processes: Processes) -> None:
        self.processes = processes
        self.adam = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], fused=True)
        self.scaler = torch.amp.GradScaler(processes.device.type, init_scale=1024, enabled=processes.is_half)
        self.loss_of = DistributedDataParallel(model) if processes.count > 1 else model

    def step(self, batch: Any, rate: float, weight: float = 1) -> Tensor:
        """Returns this process's share of the loss, still on the device: nothing here waits for it."""
        self.adam.param_groups[0]["lr"] = rate
        with self.processes.precision():
            loss: Tensor = weight * self.loss_of(batch)
        with full_float32():
            self.scaler.scale(loss * self.processes.count).backward()  # DDP takes a mean, and the shares add up.
        self.scaler.step(self.adam)
        self.scaler.update()
        self.adam.zero_grad()
        return loss.detach()

    def state(self) -> dict[str, Any]:
        return {"adam": self.adam.state_dict(), "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state["adam"])
        if state["scaler"]:  # Empty if the run began in float32.
            self.scaler.load_state_dict(state["scaler"])
