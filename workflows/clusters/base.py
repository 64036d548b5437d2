"""What the runner needs of any cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from extractors.devices import Hardware
from extractors.errors import UserError

LOOPBACK = "127.0.0.1"
REPLY_SECONDS = 60
SCHEDULER_CONFIG: dict[str, Any] = {
    "distributed.scheduler.allowed-failures": 0,  # We retry, so that we can tell which item is to blame.
    "distributed.scheduler.http.routes": [],
    "distributed.admin.low-level-log-length": 10,  # Each connection keeps this many messages, with the tasks in them.
}
WORKER_ENVIRONMENT = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    "MALLOC_ARENA_MAX": "1",  # Tasks run on threads, whose own glibc arenas hold at most 64 MB in one piece.
    # oneDNN keeps a kernel for each layer at each picture size, and those pin gigabytes of an otherwise free heap.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}


class Cluster(ABC):
    """It starts when it is first needed, so a run with nothing to do starts nothing."""

    client: Any = None

    def __init__(self) -> None:
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    @property
    @abstractmethod
    def hardware(self) -> Hardware: ...

    @abstractmethod
    def start(self, most_tasks: int) -> int:
        """Returns how many tasks it expects to run at once."""

    @abstractmethod
    def slots(self, needs: tuple[Path, ...]) -> dict[str, int]:
        """By address, how many tasks each worker that is there now, and can see these files, may run at once."""

    def note_progress(self) -> None:  # noqa: B027
        """A task has finished."""

    def worker_threads(self) -> dict[str, int]:
        threads: dict[str, int] = self.call(lambda: self.client.scheduler.ncores())
        return threads

    def call(self, request: Callable[[], Any]) -> Any:
        """Awaits a request to the scheduler, with a deadline."""
        try:
            if self.client.status != "running":
                raise OSError("the connection closed")
            return self.client.sync(request, callback_timeout=REPLY_SECONDS)
        except (OSError, AttributeError) as error:  # The client drops its `scheduler` when the connection ends.
            raise lost_scheduler(error) from None


def lost_scheduler(reason: object) -> UserError:
    return UserError(
        f"Lost the scheduler ({str(reason) or 'no reply'}). "
        "What was finished is kept; run the same command once it is back."
    )
