"""Timing and memory for the benchmarks, and where their inputs are."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("KBGN_SAMPLES", ROOT.parent / "shared")) / "data"
PIPELINE = (sys.executable, "-m", "pipeline")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float  # Of the command's largest process.
    stdout: str


def run_command(*command) -> Measured:
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([str(part) for part in command], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    while True:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, *(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        with suppress(subprocess.TimeoutExpired):
            stdout, _ = process.communicate(timeout=0.05)
            break
    if process.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return Measured(time.perf_counter() - start, peak / 1e9, stdout)


def seconds(function, repeats=1):
    """The best of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def sample(relative) -> Path:
    if not (DATA / relative).exists():
        sys.exit(f"This benchmark needs {DATA / relative}. Set KBGN_SAMPLES to the folder that holds data/.")
    return DATA / relative


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
