"""Fetching each file once into a cache, with progress and resume.

A mirror (KBGN_MIRROR) is any web server with the files under their names, such as one that serves a filled cache.
"""

import hashlib
import logging
import os
from pathlib import Path

import filelock
import platformdirs

from extractors.addresses import ADDRESSES, GROUPS, Address, HubFile
from extractors.disk import explaining_write_errors
from extractors.errors import UserError
from extractors.progress import progress_bar

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_SIGNATURES = {".zip": (b"PK",), ".hdf5": (b"\x89HDF",), ".json": (b"{", b"["), ".jpg": (b"\xff\xd8",)}


def cache_folder() -> Path:
    return platformdirs.user_cache_path("kbgn")


def cached(address: Address) -> Path | None:
    if (path := cache_folder() / address.name).is_file():
        return path
    if not isinstance(address, HubFile):
        return None
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(address.repository, address.file)
    return Path(found) if isinstance(found, str) else None


def fetch(wanted: str | Address, *, advice: str, mirror: str | None = None, folder: Path | None = None) -> Path:
    """The file, downloaded first if need be. `advice` tells the user what to do when that fails."""
    address = ADDRESSES[wanted] if isinstance(wanted, str) else wanted
    if not folder and (path := cached(address)):
        return path
    mirror = mirror or os.environ.get("KBGN_MIRROR")
    source = f"{mirror.rstrip('/')}/{address.name}" if mirror else address
    try:
        if isinstance(source, HubFile):
            return _from_hub(source, folder)
        path = (folder or cache_folder()) / address.name
        if not path.is_file():
            _download(str(source), path, getattr(address, "md5_prefix", ""))
        return path
    except UserError:
        raise
    except Exception as error:  # The two clients raise their HTTP libraries' own types, which share no base.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not download {source}: {reason}\n{advice}") from error


def expand_names(names: list[str]) -> list[str]:
    if unknown := [name for name in names if name not in ADDRESSES and name not in GROUPS]:
        raise UserError(f"There is no download called {unknown[0]!r}. `pipeline download` alone lists the names.")
    for _ in range(2):  # A group may name another.
        names = list(dict.fromkeys(member for name in names for member in GROUPS.get(name, [name])))
    return names


def _from_hub(address: HubFile, folder: Path | None) -> Path:
    from huggingface_hub import hf_hub_download

    log.info("Downloading %s", address)
    return Path(hf_hub_download(address.repository, address.file, local_dir=folder and folder / address.repository))


def _download(url: str, path: Path, md5_prefix: str) -> None:
    partial, version, lock = (path.with_name(f".{path.name}.{kind}") for kind in ("part", "version", "lock"))
    with explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(lock).acquire()
    with held:
        if path.is_file():  # Another process fetched it meanwhile.
            return
        log.info("Downloading %s", url)
        _continue(url, partial, version)
        try:
            _check(partial, path.suffix, md5_prefix)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
            version.unlink(missing_ok=True)


def _continue(url: str, partial: Path, version: Path) -> None:
    """With If-Range, a server whose file has changed sends all of the new one, and the old part is dropped."""
    import requests

    headers = {"Accept-Encoding": "identity"}
    have = partial.stat().st_size if partial.exists() and version.exists() else 0
    if have > 1 and (validator := version.read_text()):  # From one byte back, so that a whole part is no error.
        headers |= {"Range": f"bytes={have - 1}-", "If-Range": validator}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        start = have - 1 if response.status_code == 206 else 0
        if start and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            partial.unlink()
            raise ValueError("the server resumed at the wrong place; try again")
        length = response.headers.get("Content-Length")
        tag = response.headers.get("ETag", "W/")  # A weak tag may not be used for a range.
        with (
            partial.open("ab", buffering=0) as file,
            progress_bar(start + int(length) if length else None, "B", done=start) as bar,
        ):
            file.truncate(start)
            if not start:
                version.write_text(response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
            for block in response.iter_content(1 << 16):  # It raises if the body ends before its stated length.
                with explaining_write_errors(partial):
                    while block:
                        bar.update(written := file.write(block))
                        block = block[written:]
            os.fsync(file.fileno())


def _check(path: Path, suffix: str, md5_prefix: str) -> None:
    with path.open("rb") as file:
        start = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip()
        if not start or start.startswith(b"<") or not start.startswith(_SIGNATURES.get(suffix, b"")):
            raise ValueError("the server sent a web page or nothing in place of the file")
        file.seek(0)
        if md5_prefix and not hashlib.file_digest(file, "md5").hexdigest().startswith(md5_prefix):
            raise ValueError("the file does not have its published checksum")
