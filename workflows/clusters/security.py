"""TLS for clusters that span machines. Whoever can connect to a dask process can run code in it."""

import ipaddress
import os
import secrets
import shutil
import socket
from pathlib import Path
from typing import Any

from extractors.disk import explaining_write_errors
from extractors.errors import UserError

_CERTIFICATE, _KEY = "certificate.pem", "key.pem"


def require_protected(host: str, tls: Path | None, insecure: bool) -> None:
    try:
        addresses = [info[4][0] for info in socket.getaddrinfo(host, None)]
    except OSError as error:
        raise UserError(f"Cannot find the host {host!r}: {error.strerror}. Check its name.") from None
    if not (tls or insecure or all(ipaddress.ip_address(address).is_loopback for address in addresses)):
        raise UserError(
            f"{host} is not loopback, and anyone who can reach a dask process can run code in it. "
            "Pass --tls FOLDER or, on a network that only you can reach, --insecure."
        )


def create_keys(folder: Path) -> None:
    """A self-signed pair that only this user can read, unless the folder has one. It lasts a year."""
    import distributed

    if (folder / _CERTIFICATE).exists():
        return
    made = distributed.Security.temporary()
    with explaining_write_errors(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for name, text in ((_KEY, made.tls_client_key), (_CERTIFICATE, made.tls_client_cert)):
            with open(os.open(partial := folder / secrets.token_hex(8), os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(text)
            shutil.move(partial, folder / name)


def security_of(tls: Path | None) -> Any:
    """With no folder, whatever dask's own configuration says."""
    import distributed

    if tls is None:
        return distributed.Security()
    certificate, key = (str(tls.absolute() / name) for name in (_CERTIFICATE, _KEY))
    if not all(os.access(path, os.R_OK) for path in (certificate, key)):
        raise UserError(
            f"--tls: cannot read {_CERTIFICATE} and {_KEY} in {tls}. `pipeline scheduler --tls` makes them."
        )
    files = {
        f"tls_{role}_{part}": path
        for role in ("client", "scheduler", "worker")
        for part, path in (("cert", certificate), ("key", key))
    }
    return distributed.Security(require_encryption=True, tls_ca_file=certificate, **files)


def full_address(address: str, tls: Path | None) -> str:
    if tls and address.startswith("tcp://"):
        raise UserError(f"With --tls, the scheduler's address starts with tls://, and {address} does not. Change it.")
    return address if "://" in address else f"{'tls' if tls else 'tcp'}://{address}"
