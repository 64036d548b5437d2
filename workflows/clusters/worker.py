"""What runs inside a dask worker: the model kept between tasks, and the process itself."""

import asyncio
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from distributed import Worker, get_worker

from extractors.allocator import keeping_freed_memory

NO_SCHEDULER = 69  # An exit status.
_PROGRESS_INTERVAL = 0.5
_loaded: dict[str, Any] = {}
_loading = threading.Lock()


def with_model(token: str, load: Callable[[], Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function(model, *arguments)`. The model is loaded once for each token, and replaces the one before."""
    with _loading:
        if token not in _loaded:
            _loaded.clear()
            _loaded[token] = load()
        model = _loaded[token]
    return function(model, *arguments)


def run_task(model: Any, task: Callable[..., Any], items: Sequence[Any], topic: str, name: str) -> Any:
    """Runs one task, and tells the coordinator how many of its items are done."""
    worker = get_worker()
    done, reported_at = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, reported_at
        done += count
        if time.monotonic() - reported_at > _PROGRESS_INTERVAL:
            reported_at = time.monotonic()
            worker.log_event(topic, (name, done))

    return task(model, items, advance)


def _exit_with_parent() -> None:
    """The parent holds the other end of stdin, and the system closes it however the parent dies."""
    while os.read(0, 1024):
        pass
    os._exit(1)


async def _serve(options: dict[str, Any]) -> None:
    try:
        worker = await Worker(**options)
    except (OSError, RuntimeError):
        os._exit(NO_SCHEDULER)
    await worker.finished()
    os._exit(0)  # Without waiting for a task whose scheduler has gone.


if __name__ == "__main__":
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # The coordinator reports what goes wrong.
    try:
        worker_options = pickle.load(sys.stdin.buffer)
    except EOFError:
        sys.exit(1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with keeping_freed_memory():
        asyncio.run(_serve(worker_options))
