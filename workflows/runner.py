"""Running a stage's tasks on a cluster: one task per slot, progress by item, and no item able to fail the others."""

import math
import queue
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from extractors.errors import UserError
from extractors.progress import progress_bar
from workflows.cluster import LocalCluster

Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Model:
    """Something that each worker loads once."""

    load: Callable[[], Any]
    token: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True)
class Crashed(Generic[Item]):
    """An item that killed its worker even when nothing else was running."""

    item: Item


@dataclass(frozen=True)
class _Attempt(Generic[Item]):
    items: Sequence[Item]
    alone: bool = False


class Runner:
    def __init__(self, cluster: LocalCluster, stall_timeout: float) -> None:
        self.cluster = cluster
        self.stall_timeout = stall_timeout
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._last_progress = 0.0

    def ask(self, model: Model, question: Callable[[Any], Result], *, most_tasks: int) -> Result:
        """Starts the workers and has one load the model, so that bad weights show before any slow work."""
        self._start(most_tasks)
        from distributed import KilledWorker

        for _ in range(2):
            future = self._submit(model, question)
            while self._next_finished("a worker to load the model") is not future:
                pass
            try:
                answer: Result = future.result()
                return answer
            except KilledWorker:
                continue
        raise UserError("Loading the model killed the worker twice. It probably ran out of memory; free some.")

    def run(
        self,
        model: Model,
        task: Callable[[Any, Sequence[Item], Callable[[int], None]], Result],
        items: Sequence[Item],
        *,
        task_size: int,
        unit: str,
    ) -> Iterator[Result | Crashed[Item]]:
        """Calls `task(model, some items, advance)` until each item has been in one, and yields the results."""
        if not items:
            return
        self._start(len(items))
        from distributed import KilledWorker

        from workflows.worker import run_task

        waiting = deque(_Attempt(part) for part in _even_parts(items, task_size, self.cluster.slots()))
        running: dict[Any, tuple[str, _Attempt[Item]]] = {}
        partly_done: dict[str, int] = {}  # By running task.
        finished = 0
        topic = secrets.token_hex(8)

        def on_progress(event: tuple[float, tuple[str, int]]) -> None:
            name, count = event[1]
            partly_done[name] = count
            self._last_progress = time.monotonic()

        self.cluster.client.subscribe_topic(topic, on_progress)
        with progress_bar(len(items), unit) as bar:
            while waiting or running:
                # No more tasks than slots: one queued behind a fatal task would be failed with it.
                while waiting and len(running) < self.cluster.slots():
                    if running and (waiting[0].alone or any(attempt.alone for _, attempt in running.values())):
                        break
                    attempt, name = waiting.popleft(), secrets.token_hex(8)
                    running[self._submit(model, run_task, task, attempt.items, topic, name)] = name, attempt
                future = self._next_finished(f"any of the {len(running)} running tasks")
                if future in running:
                    _, attempt = running.pop(future)
                    try:
                        result = future.result()
                    except KilledWorker:
                        if not attempt.alone:
                            waiting.extendleft(_narrowed(attempt))
                            continue
                        result = Crashed(attempt.items[0])
                    else:
                        self.cluster.note_progress()
                    finally:
                        future.release()  # Or dask would run it again when its worker dies.
                    finished += len(attempt.items)
                    yield result
                if (done := finished + sum(partly_done.get(name, 0) for name, _ in running.values())) > bar.n:
                    bar.update(done - bar.n)
        self.cluster.client.unsubscribe_topic(topic)

    def _start(self, most_tasks: int) -> None:
        self.cluster.start(most_tasks)
        self._last_progress = time.monotonic()

    def _submit(self, model: Model, function: Callable[..., Any], *arguments: Any) -> Any:
        from workflows.worker import with_model

        call = _Call(partial(with_model, model.token, model.load, function, *arguments))
        future = self.cluster.client.submit(call, key=f"task-{secrets.token_hex(8)}", pure=False)
        future.add_done_callback(self._finished.put)
        return future

    def _next_finished(self, awaited: str) -> Any:
        """A finished future, or None after a short wait."""
        self.cluster.replace_dead_workers()
        try:
            future = self._finished.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if time.monotonic() - self._last_progress > self.stall_timeout:
                raise UserError(
                    f"Waited {self.stall_timeout:g} s for {awaited}, with no progress. What was finished is kept. "
                    "Run the same command again, with a larger --stall-timeout if the machine is just slow."
                ) from None
            return None
        self._last_progress = time.monotonic()
        return future


@dataclass(frozen=True)
class _Call:
    """Hides a call's arguments from dask, which would search them all for keys and futures."""

    function: Callable[[], Any]

    def __call__(self) -> Any:
        return self.function()


def _even_parts(items: Sequence[Item], most: int, slots: int) -> list[Sequence[Item]]:
    """Parts of nearly equal size, in a number that keeps every slot busy to the end."""
    count = min(len(items), slots * math.ceil(len(items) / (most * slots)))
    return [items[part * len(items) // count : (part + 1) * len(items) // count] for part in range(count)]


def _narrowed(attempt: _Attempt[Item]) -> list[_Attempt[Item]]:
    """What to try after a worker died. A pre-emption looks like a fatal item, so nothing is blamed the first time."""
    if len(attempt.items) == 1:
        return [_Attempt(attempt.items, alone=True)]
    half = len(attempt.items) // 2
    return [_Attempt(attempt.items[half:]), _Attempt(attempt.items[:half])]
