"""A cluster of SLURM jobs, through dask-jobqueue, with its scheduler in this process."""

import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from extractors.errors import UserError
from workflows.clusters.base import LOOPBACK, SCHEDULER_CONFIG
from workflows.clusters.remote import RemoteCluster
from workflows.clusters.security import create_keys, security_of

_DEFAULT_OPTIONS = ("--time=24:00:00", "--cpus-per-task=8", "--mem=16G", "--requeue")
_RENEW_SECONDS = 60


class SlurmCluster(RemoteCluster):
    """Each job runs `pipeline worker`. It listens on the network, so it always uses TLS, with keys for this run."""

    def connect(self) -> Any:
        import dask
        import distributed

        try:
            from dask_jobqueue.slurm import SLURMCluster, SLURMJob
        except ImportError:
            raise UserError('--scheduler slurm needs an extra: run `pip install ".[slurm]"` in the checkout.') from None
        if not shutil.which("sbatch"):
            raise UserError("--scheduler slurm needs sbatch, which is not on the PATH. Run this on a login node.")
        settings, store = self.settings, self.settings.out.absolute()
        keys = Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix=".tls-", dir=store)))
        create_keys(keys)
        logs = store / "slurm-logs"
        logs.mkdir(exist_ok=True)
        gpus = [] if settings.device == "cpu" else ["--gpus-per-node=1"]
        options = [
            "--job-name=kbgn",
            f"--output={logs}/%j.log",
            *_DEFAULT_OPTIONS,
            *gpus,
            *shlex.split(settings.sbatch),
        ]

        trial = subprocess.run(["sbatch", "--test-only", *options, "--wrap=true"], capture_output=True, text=True)
        if trial.returncode:
            raise _refused(trial.stderr)

        class Job(SLURMJob):
            def job_script(self) -> str:
                worker = [sys.executable, "-m", "pipeline", "worker", self.scheduler, "--tls", str(keys)]
                worker += ["--device", "cuda" if gpus else "cpu", "--name", str(self.name)]
                return "\n".join(
                    ["#!/bin/sh", *(f"#SBATCH {shlex.quote(o)}" for o in options), f"exec {shlex.join(worker)}\n"]
                )

        self.resources.enter_context(dask.config.set(SCHEDULER_CONFIG))
        security = security_of(keys)
        address = {"host": socket.gethostname(), "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
        # Its own script is replaced above, but it insists on sizes for it.
        jobs = SLURMCluster(
            job_cls=Job, cores=1, memory="1GB", security=security, scheduler_options=address, silence_logs="critical"
        )
        self._jobs = jobs
        self.resources.callback(self._cancel)
        self._submit()
        return distributed.Client(jobs, security=security, set_as_default=False)

    def start(self, most_tasks: int) -> int:
        return super().start(most_tasks) * max(1, (self.settings.workers or 1) // max(1, len(self.worker_threads())))

    def slots(self, needs: tuple[Path, ...]) -> dict[str, int]:
        if time.monotonic() - self._submitted_at > _RENEW_SECONDS:
            self._submit()  # dask forgets a job whose worker has gone, so this replaces those that have ended.
        return super().slots(needs)

    def _cancel(self) -> None:
        with suppress(AssertionError):  # dask insists that every job has ended, even one that SLURM refused.
            self._jobs.close()

    def _submit(self) -> None:
        async def submit() -> None:
            self._jobs.scale(jobs=self.settings.workers or 1)
            await self._jobs

        try:
            self._jobs.sync(submit)
        except RuntimeError as error:
            raise _refused(str(error).rpartition("stderr:")[2]) from None
        self._submitted_at = time.monotonic()


def _refused(reason: str) -> UserError:
    return UserError(f"SLURM refused the job: {reason.strip()}\nGive the options it needs with --sbatch.")
