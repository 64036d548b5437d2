"""Preparing the next inputs on threads while a model works."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 8


def usable_cores() -> int:
    """The cores this process may use: OMP_NUM_THREADS, which is a worker's share, or else all that it can run on."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(allowed, int(share)) if share.isdigit() and int(share) else allowed


def batches_on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], batch_size: int
) -> Iterator[list[Result]]:
    """The results in order and in batches, computed a bounded distance ahead of their reader."""
    threads = min(_MOST_THREADS, usable_cores())
    remaining = iter(items)
    pool = ThreadPoolExecutor(threads)
    try:
        ahead: deque[Future[Result]] = deque()
        while True:
            wanted = 2 * batch_size + threads - len(ahead)
            ahead.extend(pool.submit(function, item) for item in islice(remaining, wanted))
            if not ahead:
                return
            yield [ahead.popleft().result() for _ in range(min(batch_size, len(ahead)))]
    finally:
        pool.shutdown(cancel_futures=True)
