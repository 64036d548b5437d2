"""An image file, in a folder or inside a zip, and reading its bytes."""

import hashlib
import os
import stat
import threading
import zipfile
from functools import lru_cache

import msgspec

from extractors.errors import UnusableImage
from extractors.images.formats import SIGNATURE_BYTES, identify

MAX_FILE_BYTES = 1 << 30
_zip_lock = threading.Lock()


class ImageFile(msgspec.Struct, frozen=True, gc=False, array_like=True):
    source: str  # The folder or zip, absolute.
    path: str  # Within the source.
    size: int
    mtime: int  # Nanoseconds.
    stamp: int  # Changes with the contents even where mtime is put back: the status-change time, or a member's CRC.
    member: int = -1  # The position in the zip's directory; -1 for a plain file.

    @property
    def location(self) -> str:
        """The same for a file whichever of its parent folders was scanned."""
        return printable(join(self.source, self.path))

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise UnusableImage("too_large", f"the file is larger than {MAX_FILE_BYTES >> 30} GiB; shrink the picture")
        try:
            if self.member >= 0:
                status = os.stat(self.source)
                with _zip_lock:  # Or each thread would parse the directory of a large zip for itself.
                    archive = _open_zip(self.source, status.st_ctime_ns, os.getpid())
                return archive.read(archive.filelist[self.member])
            # Not blocking, because opening a named pipe would wait for ever.
            with open(os.open(join(self.source, self.path), os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise OSError("it is not an ordinary file")
                return file.readall()
        except Exception as error:  # Each of zipfile's decompressors has errors of its own.
            raise UnusableImage("unreadable", str(getattr(error, "strerror", None) or error)) from error

    def sha256(self) -> str:
        """The hash by which the picture is known. Refuses what is plainly no picture."""
        data = self.read()
        identify(data[:SIGNATURE_BYTES], self.path)
        return hashlib.sha256(data).hexdigest()


def join(source: str, path: str) -> str:
    return f"{source.rstrip('/')}/{path}"


def printable(name: str) -> str:
    """A file name as valid UTF-8, with bytes that are not written as \\xNN."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


@lru_cache(maxsize=8)
def _open_zip(path: str, _version: int, _process: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
