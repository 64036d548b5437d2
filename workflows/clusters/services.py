"""The scheduler and worker commands, which run until they are stopped."""

import asyncio
import logging
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed.comm import get_address_host_port
from distributed.utils import get_ip

from extractors.devices import Device, choose_hardware
from extractors.errors import UserError
from workflows.clusters.base import LOOPBACK, SCHEDULER_CONFIG
from workflows.clusters.processes import WorkerProcesses, worker_count
from workflows.clusters.security import create_keys, full_address, require_protected, security_of
from workflows.clusters.worker import NO_SCHEDULER

log = logging.getLogger(__name__)


def serve_scheduler(host: str, port: int, tls: Path | None, insecure: bool, worker_ttl: float) -> None:
    require_protected(host, tls, insecure)
    if tls:
        create_keys(tls)

    async def serve() -> None:
        where: dict[str, Any] = {
            "host": host,
            "port": port,
            "protocol": "tls" if tls else "tcp",
            "dashboard_address": f"{LOOPBACK}:0",
        }
        async with distributed.Scheduler(**where, security=security_of(tls), worker_ttl=worker_ttl) as scheduler:
            print(scheduler.address, flush=True)
            await scheduler.finished()

    logging.getLogger("distributed").setLevel(logging.WARNING)
    with dask.config.set(SCHEDULER_CONFIG):
        try:
            asyncio.run(serve())
        except (OSError, RuntimeError, OverflowError) as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {error.__cause__ or error}. Try another --port."
            ) from None


def serve_workers(
    address: str, *, tls: Path | None, insecure: bool, device: Device, count: int | None, wait: float, name: str | None
) -> None:
    """A worker listens on the interface that leads to the scheduler, so that address decides whether TLS is needed."""
    address = full_address(address, tls)
    try:
        host, port = get_address_host_port(address)
    except ValueError:
        raise UserError(f"{address} is not a scheduler's address. Give it as HOST:PORT.") from None
    require_protected(host, tls, insecure)
    security, hardware = security_of(tls), choose_hardware(device, "auto")
    with closing(WorkerProcesses(hardware, 1 if name else worker_count(hardware, count))) as workers:
        # Given no host, a dask worker listens on every interface.
        workers.connect(address, host=get_ip(host, port), security=security, death_timeout=wait, name=name)
        while NO_SCHEDULER not in (statuses := workers.replace_dead()):
            for status in statuses:
                log.warning("A worker ended with status %d, and was started again.", status)
            time.sleep(0.5)
    raise UserError(f"No scheduler accepted a worker at {address} within {wait:g} s. Check the address and --tls.")
