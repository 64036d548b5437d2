"""An existing dask cluster, whose workers may come and go, and are each checked before they get work."""

import logging
import secrets
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from extractors.devices import Hardware
from extractors.disk import TEMPORARY_SUFFIX, explaining_write_errors
from extractors.errors import UserError
from workflows.clusters.base import Cluster
from workflows.clusters.checks import file_sizes, inspection
from workflows.clusters.processes import slots_per_worker
from workflows.clusters.security import full_address, security_of
from workflows.settings import ExtractSettings

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 30


class RemoteCluster(Cluster):
    def __init__(self, settings: ExtractSettings) -> None:
        super().__init__()
        self.settings = settings
        self._probe = settings.out.absolute() / f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"
        self._needs: tuple[Path, ...] | None = None
        self._is_fit: dict[str, bool] = {}  # By address, for the files now needed.

    def connect(self) -> Any:
        import distributed

        address = full_address(self.settings.scheduler or "", self.settings.tls)
        security = security_of(self.settings.tls)
        try:
            return distributed.Client(
                address,
                security=security,
                timeout=min(_CONNECT_SECONDS, self.settings.worker_timeout),
                set_as_default=False,
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"Cannot reach a scheduler at {address} ({error}). Check the address and --tls.") from None

    @cached_property
    def hardware(self) -> Hardware:
        """The workers', since this machine may have no GPU."""
        from distributed.utils import silence_logging_cmgr

        self.resources.enter_context(silence_logging_cmgr(logging.CRITICAL))  # We report what goes wrong.
        self.client = self.connect()
        self.resources.callback(self._disconnect)
        with explaining_write_errors(self._probe):
            self._probe.touch()
        deadline = time.monotonic() + self.settings.worker_timeout
        log.info("Waiting for workers at %s", self.client.scheduler.address)
        while not (reports := self._inspect(list(self.worker_threads()), ())):
            if time.monotonic() > deadline:
                raise no_workers(self.settings.worker_timeout)
            time.sleep(0.2)
        device, precision = self.settings.device, self.settings.precision
        has_gpus = device == "cuda" or (device == "auto" and any(report["gpus"] for report in reports.values()))
        hardware = Hardware.of(len(reports) if has_gpus else 0, precision)
        log.info("Running on %s: %d worker(s) so far", hardware, len(reports))
        return hardware

    def start(self, most_tasks: int) -> int:
        return slots_per_worker(self.hardware) * max(1, len(self.worker_threads()))

    def slots(self, needs: tuple[Path, ...]) -> dict[str, int]:
        threads, is_start = self.worker_threads(), needs != self._needs
        self._needs = needs
        self._is_fit = {} if is_start else {address: fit for address, fit in self._is_fit.items() if address in threads}
        lines = []
        for address, report in self._inspect([a for a in threads if a not in self._is_fit], needs).items():
            problems = report["problems"] or ["has no GPU"] * bool(self.hardware.gpus and not report["gpus"])
            self._is_fit[address] = not problems
            lines += [f"  {address} {problem}" for problem in problems]
            if self.hardware.gpus and report["gpus"] > 1:
                log.warning("%s uses only one of its GPUs. `pipeline worker` starts a process for each.", address)
        if lines and is_start:
            raise UserError(
                "Some workers cannot do this run:\n" + "\n".join(lines) + "\nEach needs this version of kbgn, and the "
                "images, weights and store under the same paths as here. Mend them or stop them."
            )
        if lines:
            log.warning("Not using a worker that joined late:\n%s", "\n".join(lines))
        most = slots_per_worker(self.hardware)
        return {address: min(count, most) for address, count in threads.items() if self._is_fit.get(address)}

    def _inspect(self, addresses: list[str], needs: tuple[Path, ...]) -> dict[str, dict[str, Any]]:
        """A worker that has just died gives no report."""
        if not addresses:
            return {}
        inspect = inspection(file_sizes(needs), self._probe)
        replies = self.call(lambda: self.client.run(inspect, workers=addresses, on_error="return"))
        return {
            address: reply if isinstance(reply, dict) else {"problems": [f"cannot run our code ({reply})"], "gpus": 0}
            for address, reply in replies.items()
            if not isinstance(reply, OSError)
        }

    def _disconnect(self) -> None:
        self._probe.unlink(missing_ok=True)
        try:
            self.client.close(timeout=5)
        except (OSError, TimeoutError):
            log.debug("The scheduler did not answer the goodbye.")


def no_workers(seconds: float) -> UserError:
    return UserError(
        f"No usable worker came within {seconds:g} s. What was finished is kept. Start some with `pipeline worker`, "
        "or wait longer with --worker-timeout."
    )
