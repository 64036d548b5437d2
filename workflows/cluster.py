"""A dask cluster on this machine, which starts when it is first needed."""

import logging
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import Any, Self

import psutil

from extractors.devices import Hardware
from extractors.errors import UserError
from extractors.prefetch import usable_cores

log = logging.getLogger(__name__)

_CORES_PER_CPU_WORKER = 4
_WORKER_BYTES = 3 * 10**9
_LOOPBACK = "127.0.0.1"
_DASK_CONFIG: dict[str, Any] = {
    "distributed.scheduler.allowed-failures": 0,  # We retry, so that we can tell which item is to blame.
    "distributed.scheduler.worker-ttl": None,  # A busy worker is no dead one; --stall-timeout is the deadline.
    "distributed.scheduler.http.routes": [],
}
_WORKER_ENVIRONMENT = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    # Left to itself, glibc returns each large tensor to the system and then faults its pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


class LocalCluster:
    """Workers are plain subprocesses. dask's own would import the user's script again, and outlive a `kill -9`."""

    def __init__(self, hardware: Hardware, workers: int | None = None) -> None:
        self.hardware = hardware
        self.slots_per_worker = 2 if hardware.gpus else 1  # One task writes its shard while the other feeds the GPU.
        most = hardware.gpus or usable_cores()
        if workers and workers > most:
            log.warning("Using %d workers, not %d: one per %s.", most, workers, "GPU" if hardware.gpus else "core")
        by_memory = psutil.virtual_memory().available // _WORKER_BYTES
        self.most_workers = min(most, workers or hardware.gpus or max(1, min(most // _CORES_PER_CPU_WORKER, by_memory)))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._resources = ExitStack()
        self._worker_options: dict[str, Any] = {}
        self.client: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            _stop(process)
        self._resources.close()

    def start(self, most_tasks: int) -> None:
        if self.client:
            return
        count = max(1, min(self.most_workers, most_tasks))
        self._threads = max(1, usable_cores() // count)
        log.info("Running on %s: %d worker(s) with %d thread(s) each", self.hardware, count, self._threads)
        for number in range(count):  # They import while the scheduler starts.
            self._processes.append(self._spawn(number))

        import dask
        import distributed

        self._resources.enter_context(dask.config.set(_DASK_CONFIG))
        # Whoever connects can run code, and on a shared machine other users reach loopback too.
        security = distributed.Security.temporary()
        scheduler = distributed.LocalCluster(
            n_workers=0,
            host=_LOOPBACK,
            security=security,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
        )
        self._resources.enter_context(scheduler)
        self.client = self._resources.enter_context(distributed.Client(scheduler, set_as_default=False))
        self._worker_options = {
            "scheduler_ip": scheduler.scheduler_address,
            "security": security,
            "host": _LOOPBACK,
            "dashboard_address": f"{_LOOPBACK}:0",
            "nthreads": self.slots_per_worker,
            "memory_limit": 0,  # A worker that pauses at a memory limit would hang the run.
        }
        for process in self._processes:
            self._introduce(process)
        self._restarts_since_progress = 0

    def slots(self) -> int:
        return len(self._processes) * self.slots_per_worker

    def note_progress(self) -> None:
        self._restarts_since_progress = 0

    def replace_dead_workers(self) -> None:
        for number, process in enumerate(self._processes):
            if process.poll() is None:
                continue
            self._restarts_since_progress += 1
            if self._restarts_since_progress > 20 + len(self._processes):
                raise UserError(
                    f"The workers keep dying (last exit status {process.returncode}; -9 usually means out of "
                    "memory). Try fewer --workers or a smaller --max-size."
                )
            _stop(process)
            self._processes[number] = self._spawn(number)
            self._introduce(self._processes[number])

    def _spawn(self, number: int) -> subprocess.Popen[bytes]:
        environment = _WORKER_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self._threads))
        if self.hardware.gpus:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[number] if visible else str(number)
        # In a session of its own, so that Ctrl-C reaches only this process, which then stops the workers.
        command = [sys.executable, "-P", "-m", "workflows.worker"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment, start_new_session=True)

    def _introduce(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        with suppress(BrokenPipeError):  # It died at once, and will be replaced.
            pickle.dump(self._worker_options, process.stdin)
            process.stdin.flush()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()
