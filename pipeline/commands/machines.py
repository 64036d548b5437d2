"""Setting up a machine or a cluster."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from extractors.devices import DEFAULT_DEVICE, Device
from extractors.errors import UserError


def demo(*, out: Path = Path("demo")) -> None:
    """Extract a few sample photos with detr-r50, train on a few dialogs about them, and answer a question.

    Parameters
    ----------
    out
        The folder to write.
    """
    from pipeline.demo import run_demo

    for line in run_demo(out):
        print(line, flush=True)


def download(*names: str, out: Path | None = None, mirror: str | None = None) -> None:
    """Fetch data and weights ahead of time, and print where they are. With no names, list them.

    Parameters
    ----------
    out
        A folder to use in place of the cache. Models are found by name only in the cache.
    mirror
        A web server that has the files under their own names. KBGN_MIRROR sets one for every command.
    """
    from extractors.addresses import ADDRESSES, GROUPS
    from extractors.downloads import expand_names, fetch

    if not names:
        for name, what in (ADDRESSES | {name: " + ".join(members) for name, members in GROUPS.items()}).items():
            print(f"{name:24}{what}")
    for name in expand_names(list(names)):
        print(
            fetch(name, advice="Run the same command to resume, or name a --mirror.", mirror=mirror, folder=out),
            flush=True,
        )


def doctor(
    *,
    out: Path = Path("features"),
    check_weights: bool = False,
    samples: Path | None = None,
    weights: Path | None = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Report on versions, devices, memory, disk and cached weights.

    Parameters
    ----------
    out
        Where the store will be.
    check_weights
        Compare the VG detector with the original's published features, and fail if they differ.
    samples
        A folder with train2014_obj36.tsv and images/, in place of downloading them.
    weights
        The VG checkpoint to check, in place of the download.
    """
    from pipeline.doctor import examine

    for finding in examine(out):
        print(finding, flush=True)
    if check_weights:
        from pipeline import weights_check

        print(result := weights_check.check_weights(samples, weights=weights, device=device))
        if not result.passed:
            raise UserError(
                "These weights do not give the published features. Do not extract with them; download them again."
            )


def scheduler(
    *,
    host: str = "127.0.0.1",
    port: int = 8786,
    tls: Path | None = None,
    insecure: bool = False,
    worker_ttl: float = 300,
) -> None:
    """Run a dask scheduler for `pipeline worker` and `--scheduler`, and print its address.

    Parameters
    ----------
    host
        Where to listen. Anywhere but loopback needs --tls or --insecure.
    tls
        A folder for the certificate and key, which are made if it has none. Workers and runs must be able to read it.
    insecure
        Let anyone who can reach the port run code.
    worker_ttl
        Seconds of silence after which a worker counts as dead.
    """
    from workflows.clusters.services import serve_scheduler

    serve_scheduler(host, port, tls, insecure, worker_ttl)


def worker(
    address: str,
    /,
    *,
    tls: Path | None = None,
    insecure: bool = False,
    device: Device = DEFAULT_DEVICE,
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    wait: float = 300,
    name: Annotated[str | None, Parameter(show=False)] = None,
) -> None:
    """Work for a scheduler, with one process per GPU. A process that dies is started again.

    Parameters
    ----------
    tls
        The folder of the scheduler's certificate and key.
    insecure
        Join a scheduler on another machine without TLS.
    workers
        Processes. Default: one per GPU, or one per 4 CPU cores.
    wait
        Seconds to keep trying to reach the scheduler.
    """
    from workflows.clusters.services import serve_workers

    serve_workers(address, tls=tls, insecure=insecure, device=device, count=workers, wait=wait, name=name)
