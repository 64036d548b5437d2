import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import REAL, environment

DASK = (sys.executable, "-m", "dask")


class Processes:
    """A scheduler's address on loopback, and processes that end with the test."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.started = []

    def start(self, *command, stderr=subprocess.DEVNULL, cwd="/", **variables):
        options = {"env": environment(**variables), "stdout": subprocess.DEVNULL, "stderr": stderr, "text": True}
        self.started.append(subprocess.Popen(list(map(str, command)), cwd=cwd, start_new_session=True, **options))
        return self.started[-1]

    def stock_scheduler(self):
        where = "--host", "127.0.0.1", "--port", self.port, "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
        return self.start(*DASK, "scheduler", *where)

    def stock_worker(self, seconds=0.1, **variables):
        where = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--no-nanny"
        return self.start(*DASK, "worker", self.address, *where, FAKE_DETECTOR_SECONDS=str(seconds), **variables)

    def our_worker(self, *flags):
        return self.start(*REAL, "worker", self.address, "--device", "cpu", *flags)


@pytest.fixture
def cluster():
    yield (processes := Processes())
    for process in processes.started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
