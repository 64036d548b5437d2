"""A dask cluster on this machine, on loopback."""

import logging
from pathlib import Path

from extractors.devices import Hardware
from extractors.errors import UserError
from workflows.clusters.base import LOOPBACK, SCHEDULER_CONFIG, Cluster
from workflows.clusters.processes import WorkerProcesses, slots_per_worker, worker_count

_MOST_RESTARTS = 20


class LocalCluster(Cluster):
    def __init__(self, hardware: Hardware, workers: int | None = None) -> None:
        super().__init__()
        self._hardware, self._asked = hardware, workers
        self._restarts_since_progress = 0

    @property
    def hardware(self) -> Hardware:
        return self._hardware

    def start(self, most_tasks: int) -> int:
        if not self.client:
            self._workers = WorkerProcesses(self.hardware, min(worker_count(self.hardware, self._asked), most_tasks))
            try:
                self._start_scheduler()
            finally:
                self.resources.callback(self._workers.close)
        return len(self._workers.processes) * slots_per_worker(self.hardware)

    def _start_scheduler(self) -> None:
        import dask
        import distributed

        # A busy worker is no dead one, and here a dead one's connection always closes.
        self.resources.enter_context(dask.config.set(SCHEDULER_CONFIG | {"distributed.scheduler.worker-ttl": None}))
        # Whoever connects can run code, and on a shared machine other users reach loopback too.
        security = distributed.Security.temporary()
        scheduler = distributed.LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            security=security,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
        )
        self.resources.enter_context(scheduler)
        self.client = self.resources.enter_context(distributed.Client(scheduler, set_as_default=False))
        self._workers.connect(scheduler.scheduler_address, security=security, host=LOOPBACK)

    def slots(self, needs: tuple[Path, ...]) -> dict[str, int]:
        statuses = self._workers.replace_dead()
        self._restarts_since_progress += len(statuses)
        if self._restarts_since_progress > _MOST_RESTARTS + len(self._workers.processes):
            raise UserError(
                f"The workers keep dying (last exit status {statuses[-1]}; -9 usually means out of memory). "
                "Try fewer --workers or a smaller --max-size."
            )
        return self.worker_threads()

    def note_progress(self) -> None:
        self._restarts_since_progress = 0
