"""Running a stage's tasks on a cluster: one task per slot, progress by item, and no item able to fail the others.

Each task is tied to a worker, so dask never repeats one by itself: when the worker goes, we decide what to try next.
"""

import math
import pickle
import queue
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from extractors.devices import Hardware
from extractors.errors import UserError
from extractors.progress import progress_bar
from workflows.clusters.base import Cluster, lost_scheduler
from workflows.clusters.remote import no_workers
from workflows.settings import ClusterSettings

Result = TypeVar("Result")
_POLL_SECONDS = 0.1
_FETCH_SECONDS = 10


@dataclass(frozen=True)
class Model:
    """Something that each worker loads once."""

    load: Callable[[], Any]
    needs: tuple[Path, ...] = ()  # Files that a worker must be able to read.
    token: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True)
class Crashed:
    """An item that killed its worker even when nothing else was running there."""

    item: Any


class _Attempt(NamedTuple):
    items: Any
    alone: bool = False


class _Running(NamedTuple):
    attempt: _Attempt
    worker: str
    name: str


class Runner:
    def __init__(self, cluster: Cluster, settings: ClusterSettings) -> None:
        self.cluster, self.settings = cluster, settings
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._slots: dict[str, int] = {}
        self._polled_at = self._progress_at = self._staffed_at = 0.0

    @property
    def hardware(self) -> Hardware:
        return self.cluster.hardware

    def ask(self, model: Model, question: Callable[[Any], Result], *, most_tasks: int) -> Result:
        """Starts the workers and has one load the model, so that bad weights show before any slow work."""
        self.cluster.start(most_tasks)
        for _, answer in self._attempts(model, [_Attempt([None])], lambda *_: (question,), lambda _: None):
            if not isinstance(answer, Crashed):
                return answer
        raise UserError("Loading the model killed the worker twice. It probably ran out of memory; free some.")

    def run(
        self,
        model: Model,
        task: Callable[[Any, Any, Callable[[int], None]], Result],
        items: Any,
        *,
        task_size: int,
        unit: str,
        pack: Callable[[Any], Any] = list,
    ) -> Iterator[Result | Crashed]:
        """Calls `task(model, pack(some items), advance)` until each item has been in one, and yields the results."""
        if not len(items):
            return
        parts = _even_parts(items, task_size, self.cluster.start(len(items)))
        from workflows.clusters.worker import run_task

        topic, finished = secrets.token_hex(8), 0
        partly_done: dict[str, int] = {}  # By running task.

        def on_progress(event: tuple[float, tuple[str, int]]) -> None:
            name, count = event[1]
            partly_done[name] = count
            self._progress_at = time.monotonic()

        def show(running: list[str]) -> None:
            if (done := finished + sum(partly_done.get(name, 0) for name in running)) > bar.n:
                bar.update(done - bar.n)

        def call(some: Any, name: str) -> tuple[Any, ...]:
            return run_task, task, pack(some), topic, name

        self.cluster.client.subscribe_topic(topic, on_progress)
        with progress_bar(len(items), unit) as bar:
            for count, result in self._attempts(model, [_Attempt(part) for part in parts], call, show):
                finished += count
                yield result
            show([])
        self.cluster.client.unsubscribe_topic(topic)

    def _attempts(
        self,
        model: Model,
        attempts: list[_Attempt],
        call: Callable[[Any, str], tuple[Any, ...]],
        show: Callable[[list[str]], None],
    ) -> Iterator[tuple[int, Any]]:
        """Each result, and how many items it accounts for. `call` gives a task's function and its arguments."""
        waiting = deque(attempts)
        running: dict[Any, _Running] = {}
        self._polled_at, self._progress_at, self._staffed_at = 0, time.monotonic(), time.monotonic()
        while waiting or running:
            self._poll(model, len(running))
            while waiting and (worker := self._free_worker(waiting[0], list(running.values()))):
                attempt, name = waiting.popleft(), secrets.token_hex(8)
                running[self._submit(model, worker, name, *call(attempt.items, name))] = _Running(attempt, worker, name)
            for future in self._ended(running):
                attempt = running.pop(future).attempt
                if (result := self._result(future)) is not None:
                    self.cluster.note_progress()
                    yield len(attempt.items), result
                elif attempt.alone:
                    yield 1, Crashed(attempt.items[0])
                else:
                    waiting.extendleft(_narrowed(attempt))
            show([task.name for task in running.values()])

    def _poll(self, model: Model, running: int) -> None:
        """Sees which workers there are, and keeps the deadlines."""
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._slots = self.cluster.slots(model.needs)
        self._polled_at = now = time.monotonic()
        if self._slots:
            self._staffed_at = now
        elif now - self._staffed_at > self.settings.worker_timeout:
            raise no_workers(self.settings.worker_timeout)
        if not running:
            self._progress_at = now
        elif now - self._progress_at > self.settings.stall_timeout:
            raise UserError(
                f"Waited {self.settings.stall_timeout:g} s for any of the {running} running tasks, with no progress. "
                "What was finished is kept. Run the same command again, with a larger --stall-timeout if the "
                "machine is just slow."
            )

    def _free_worker(self, attempt: _Attempt, running: list[_Running]) -> str | None:
        """The least busy, if it has room. A task queued behind a fatal one would be lost with it."""
        busy: Counter[str] = Counter()
        for task in running:
            busy[task.worker] += self._slots.get(task.worker, 0) if task.attempt.alone else 1
        free = [worker for worker, slots in self._slots.items() if busy[worker] < (1 if attempt.alone else slots)]
        return min(free, key=busy.__getitem__, default=None)

    def _submit(self, model: Model, worker: str, name: str, *call: Any) -> Any:
        from workflows.clusters.worker import with_model

        # As bytes, so that dask does not search the arguments for keys, and its scheduler needs none of our code.
        payload = pickle.dumps(partial(with_model, model.token, model.load, *call))
        try:
            future = self.cluster.client.submit(lambda: pickle.loads(payload)(), key=f"task-{name}", workers=[worker])
        except Exception as error:  # dask raises a bare Exception once its connection has closed.
            raise lost_scheduler(error) from None
        future.add_done_callback(self._finished.put)
        return future

    def _ended(self, running: dict[Any, _Running]) -> list[Any]:
        """The futures that have finished, or whose worker has gone; after a short wait, perhaps none."""
        if orphans := [future for future, task in running.items() if task.worker not in self._slots]:
            return orphans
        try:
            future = self._finished.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return []
        return [future] if future in running else []

    def _result(self, future: Any) -> Any:
        """None if the worker died. Raises the task's own error."""
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        self._progress_at = time.monotonic()
        try:
            while future.status in ("finished", "error"):
                try:
                    return future.result(timeout=_FETCH_SECONDS)
                except TimeoutError:  # Its worker may have died before handing it over.
                    if future.status == "error":
                        raise
                    self.cluster.worker_threads()
            if future.status == "cancelled":
                raise CancelledError("it dropped a task")
        except KilledWorker:
            pass
        except (CancelledError, CommClosedError) as error:
            raise lost_scheduler(str(error).partition("\n")[0]) from None
        finally:
            future.release()
        self._polled_at = 0  # So that the dead worker is not offered its task again.
        return None


def _even_parts(items: Any, most: int, slots: int) -> list[Any]:
    """Parts of nearly equal size, in a number that keeps every slot busy to the end."""
    count = min(len(items), slots * math.ceil(len(items) / (most * slots)))
    return [items[part * len(items) // count : (part + 1) * len(items) // count] for part in range(count)]


def _narrowed(attempt: _Attempt) -> list[_Attempt]:
    """What to try after a worker died. A pre-emption looks like a fatal item, so nothing is blamed the first time."""
    if len(attempt.items) == 1:
        return [_Attempt(attempt.items, alone=True)]
    half = len(attempt.items) // 2
    return [_Attempt(attempt.items[half:]), _Attempt(attempt.items[:half])]
