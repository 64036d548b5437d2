"""The training loop. A step's data and dropout depend only on the seed and its number, so resuming is exact."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from extractors.checkpoints import load_checkpoint, load_weights, save_checkpoint
from extractors.errors import UserError
from extractors.progress import progress_bar
from kbgn.data.loading import load_batches
from kbgn.processes import Processes
from kbgn.runs import BEST, LAST
from kbgn.settings import LoopSettings, Recipe
from kbgn.training.logs import Logs
from kbgn.training.optimizer import Optimizer, learning_rate

log = logging.getLogger(__name__)


class Items(Protocol):
    def __len__(self) -> int: ...

    def batch(self, share: np.ndarray, whole: np.ndarray) -> Any:
        """One process's share of a step's items. The model's losses on the shares add up to the step's."""


@dataclass(frozen=True)
class Lesson:
    model: nn.Module  # Called on a batch, it gives the loss.
    items: Items
    validate: Callable[[], dict[str, float]]  # The first metric picks the best epoch. With none, the latest is best.
    export: Callable[[Path], None]  # Writes whatever else belongs with the best checkpoint.


@dataclass(frozen=True)
class TrainSummary:
    out: Path
    steps: int
    best_epoch: int
    metrics: dict[str, float]  # Of that epoch's validation.


def _merit(metrics: dict[str, float]) -> float:
    name, value = next(iter(metrics.items()), ("", 0.0))
    return -value if name == "loss" else value


class _Share(NamedTuple):  # Pinning memory would turn a plain tuple into a list.
    batch: Any
    weight: float


def _build(items: Items, rank: int, count: int, whole: np.ndarray) -> _Share:
    """A process with no share must still take part in the step, so it repeats an item that counts for nothing."""
    share = whole[rank::count]
    return _Share(items.batch(share, whole), 1) if len(share) else _Share(items.batch(whole[:1], whole), 0)


class Trainer:
    def __init__(
        self, lesson: Lesson, folder: Path, recipe: Recipe, settings: LoopSettings, processes: Processes
    ) -> None:
        self.lesson, self.folder, self.recipe, self.settings = lesson, folder, recipe, settings
        self.processes = processes
        self.steps_per_epoch = math.ceil(len(lesson.items) / recipe.batch_size)
        self.step, self.best_epoch = 0, 0
        self.best_metrics: dict[str, float] = {}
        lesson.model.to(processes.device)
        self.optimizer = Optimizer(lesson.model, processes)
        has_last, has_best = processes.on_first(lambda: [(folder / name).exists() for name in (LAST, BEST)])
        if has_last:
            state = load_checkpoint(folder / LAST)
            load_weights(lesson.model, state["model"], folder / LAST)
            self.optimizer.restore(state["optimizer"])
            self.step, self.best_epoch, self.best_metrics = state["step"], state["best_epoch"], state["best_metrics"]
            log.info("Resuming after step %d of %d.", self.step, recipe.epochs * self.steps_per_epoch)
        elif has_best:
            raise UserError(f"{folder} has no {LAST} to resume from, and its {BEST} would be lost. Choose a new --out.")
        self._saved_at = time.monotonic()

    def run(self) -> TrainSummary:
        with closing(Logs(self.folder, self.step)) if self.processes.is_first else nullcontext() as logs:
            while (epoch := self.step // self.steps_per_epoch) < self.recipe.epochs:
                if not self.step:
                    self._save_last()  # A full disk shows at once, and best.pt is never alone.
                self._train_epoch(epoch, logs)
                metrics = self.lesson.validate()
                if logs and metrics:
                    logs.write("val", self.step, epoch + 1, metrics)
                    log.info("Epoch %d: %s", epoch + 1, ", ".join(f"{k} {v:.4f}" for k, v in metrics.items()))
                if not self.best_epoch or not metrics or _merit(metrics) > _merit(self.best_metrics):
                    self.best_epoch, self.best_metrics = epoch + 1, metrics
                    if self.processes.is_first:
                        best = {"model": self.lesson.model.state_dict(), "epoch": epoch + 1, "metrics": metrics}
                        save_checkpoint(self.folder / BEST, best)
                        self.lesson.export(self.folder)
                self._save_last()
        return TrainSummary(self.folder, self.step, self.best_epoch, self.best_metrics)

    def _train_epoch(self, epoch: int, logs: Logs | None) -> None:
        recipe, processes, items = self.recipe, self.processes, self.lesson.items
        order = np.random.default_rng([recipe.seed, epoch]).permutation(len(items))
        done = self.step % self.steps_per_epoch
        wholes = np.split(order, range(recipe.batch_size, len(order), recipe.batch_size))[done:]
        batches = load_batches(partial(_build, items, processes.rank, processes.count), wholes, processes.device)
        self.lesson.model.train()
        losses, waited = [], 0.0
        started = asked = time.monotonic()
        label = f"Epoch {epoch + 1}/{recipe.epochs}"
        with progress_bar(self.steps_per_epoch, "step", label=label, done=done, shown=processes.is_first) as bar:
            for batch, weight in batches:
                waited += time.monotonic() - asked
                torch.manual_seed(np.random.SeedSequence([recipe.seed, self.step, processes.rank]).generate_state(1)[0])
                rate = learning_rate(recipe, self.step / self.steps_per_epoch)
                losses.append(self.optimizer.step(batch, rate, weight))
                self.step += 1
                is_last = self.step % self.steps_per_epoch == 0
                if is_last or self.step % self.settings.log_steps == 0:
                    loss = sum(processes.gather(torch.stack(losses).mean().item()))
                    is_due = time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds
                    self._require_finite(loss, weights_too=is_last or is_due)
                    seconds = time.monotonic() - started
                    values = {"loss": loss, "learning_rate": rate, "step_seconds": seconds / len(losses)}
                    if logs:
                        values["data_wait_share"] = waited / seconds
                        logs.write("train", self.step, self.step / self.steps_per_epoch, values)
                    bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                    if is_due and not is_last:  # An epoch's end is saved after its validation.
                        self._save_last()
                    losses, waited, started = [], 0.0, time.monotonic()
                bar.update()
                asked = time.monotonic()

    def _require_finite(self, loss: float, *, weights_too: bool) -> None:
        weights = self.lesson.model.parameters() if weights_too else ()
        if not (math.isfinite(loss) and all(weight.isfinite().all() for weight in weights)):
            raise UserError(
                f"The loss or the weights stopped being finite by step {self.step}. {self.folder / LAST} is the last "
                "good checkpoint. Try --precision float32, or a new run with a lower --learning-rate."
            )

    def _save_last(self) -> None:
        if self.processes.is_first:
            state = {"model": self.lesson.model.state_dict(), "optimizer": self.optimizer.state(), "step": self.step}
            save_checkpoint(
                self.folder / LAST, state | {"best_epoch": self.best_epoch, "best_metrics": self.best_metrics}
            )
        self._saved_at = time.monotonic()
