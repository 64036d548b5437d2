"""One machine's worker processes: one per GPU, or one per share of the cores, replaced when they die.

They are plain subprocesses. dask's own would import the user's script again, and outlive a `kill -9`.
"""

import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil

from extractors.devices import Hardware
from extractors.prefetch import usable_cores
from workflows.clusters.base import LOOPBACK, WORKER_ENVIRONMENT

log = logging.getLogger(__name__)

_CORES_PER_CPU_WORKER = 4
_WORKER_BYTES = 3 * 10**9


def slots_per_worker(hardware: Hardware) -> int:
    return 2 if hardware.gpus else 1  # One task writes its shard while the other feeds the GPU.


def worker_count(hardware: Hardware, asked: int | None) -> int:
    most = hardware.gpus or usable_cores()
    if asked and asked > most:
        log.warning("Using %d workers, not %d: one per %s.", most, asked, "GPU" if hardware.gpus else "core")
    by_memory = psutil.virtual_memory().available // _WORKER_BYTES
    return min(most, asked or hardware.gpus or max(1, min(most // _CORES_PER_CPU_WORKER, by_memory)))


class WorkerProcesses:
    """They start importing at once, and wait for `connect` to tell them where the scheduler is."""

    def __init__(self, hardware: Hardware, count: int) -> None:
        self.hardware = hardware
        self._threads = max(1, usable_cores() // count)
        self._options: dict[str, Any] = {}
        log.info("Running on %s: %d worker(s) with %d thread(s) each", hardware, count, self._threads)
        self.processes = [self._spawn(number) for number in range(count)]

    def connect(self, scheduler: str, **options: Any) -> None:
        self._options = options | {
            "scheduler_ip": scheduler,
            "dashboard_address": f"{LOOPBACK}:0",
            "nthreads": slots_per_worker(self.hardware),
            "memory_limit": 0,  # A worker that pauses at a memory limit would hang the run.
        }
        for process in self.processes:
            self._introduce(process)

    def replace_dead(self) -> list[int]:
        """Returns their exit statuses."""
        statuses = []
        for number, process in enumerate(self.processes):
            if process.poll() is not None:
                statuses.append(process.returncode)
                _stop(process)
                self.processes[number] = self._spawn(number)
                self._introduce(self.processes[number])
        return statuses

    def close(self) -> None:
        for process in self.processes:
            _stop(process)

    def _spawn(self, number: int) -> subprocess.Popen[bytes]:
        environment = WORKER_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self._threads))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        own_gpu = (visible.split(",")[number] if visible else str(number)) if self.hardware.gpus else ""
        environment["CUDA_VISIBLE_DEVICES"] = own_gpu
        # In a session of its own, so that Ctrl-C reaches only this process, which then stops the workers.
        command = [sys.executable, "-P", "-m", "workflows.clusters.worker"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment, start_new_session=True)

    def _introduce(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        with suppress(BrokenPipeError):  # It died at once, and will be replaced.
            pickle.dump(self._options, process.stdin)
            process.stdin.flush()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()
