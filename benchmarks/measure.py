"""Timing and memory for the benchmarks, and where their inputs are."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("KBGN_SAMPLES", ROOT.parent / "shared")) / "data"
PIPELINE = (sys.executable, "-m", "pipeline")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float  # Of the command's largest process.
    stdout: str
    own_peak_gb: float  # Of its first process.

    @property
    def result(self):
        """The JSON on its last line."""
        return json.loads(self.stdout.splitlines()[-1])


def run_command(*command) -> Measured:
    start, peak, own_peak = time.perf_counter(), 0, 0
    process = psutil.Popen([str(part) for part in command], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    while True:
        with suppress(psutil.NoSuchProcess):
            own_peak = max(own_peak, process.memory_info().rss)
            peak = max(peak, *(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        with suppress(subprocess.TimeoutExpired):
            stdout, _ = process.communicate(timeout=0.05)
            break
    if process.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return Measured(time.perf_counter() - start, peak / 1e9, stdout, own_peak / 1e9)


@contextmanager
def gpu_busy_samples():
    """Afterwards, the first visible GPU's busy share at each 0.2 s, from its first work to its last."""
    gpu, samples = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0], []
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200", f"--id={gpu}"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield samples
        finally:
            process.terminate()
        samples += np.trim_zeros([int(word) / 100 for word in process.stdout.read().split() if word.isdigit()])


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


def run_function(function, *arguments) -> Measured:
    """In a process of its own, so that its memory is its own. The arguments and the result travel as JSON."""
    module = sys.modules[function.__module__].__spec__.name
    call = f"import json, sys, {module} as m; print(json.dumps(m.{function.__name__}(*json.loads(sys.argv[1]))))"
    return run_command(sys.executable, "-c", call, json.dumps(arguments, default=str))


def device_option():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser.parse_known_args()[0].device


@cache
def matrix_rate(device):
    """The machine's FLOP/s on large matrix products: float32 on a CPU, float16 on a GPU."""
    import torch

    from extractors.kernels import FrozenLinear

    side, dtype = (8192, torch.float16) if device == "cuda" else (2048, torch.float32)
    x = torch.randn(side, side, dtype=dtype, device=device)
    kernels = FrozenLinear(x), x.mm
    return 2 * side**3 / min(seconds(lambda kernel=kernel: kernel(x)[0, 0].item(), 10) for kernel in kernels)


def count_flops(function):
    """Those of the matrix products and convolutions that it really runs."""
    import math

    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def weighted(position):
        return lambda *shapes, out_shape, **_: 2 * math.prod(out_shape) * math.prod(shapes[position][1:])

    onednn = torch.ops.mkldnn
    formulas = {onednn._linear_pointwise: weighted(1), onednn._convolution_pointwise: weighted(1)}
    with FlopCounterMode(
        display=False, custom_mapping=formulas | {onednn._convolution_pointwise_: weighted(2)}
    ) as counter:
        function()
    return counter.get_total_flops()


@dataclass(frozen=True)
class Comparison:
    """One row of the speed table."""

    work: str
    peer: str
    theirs: float  # Seconds.
    ours: float
    peak_gb: tuple[float, float] | None = None  # Theirs and ours.
    flops: float = 0  # That ours runs, where the work is arithmetic.
    device: str = "cpu"

    def cells(self):
        memory = "{:.1f} / {:.1f} GB".format(*self.peak_gb) if self.peak_gb else ""
        share = f"{self.flops / self.ours / matrix_rate(self.device):.0%}" if self.flops else ""
        times = [
            f"{time:.0f} s" if time >= 100 else f"{time:.3g} s" if time >= 0.1 else f"{1000 * time:.3g} ms"
            for time in (self.theirs, self.ours)
        ]
        return [self.work, self.peer, *times, f"{self.theirs / self.ours:.1f}x", memory, share]


def print_comparisons(results):
    """Each row as it comes. Strings among the results are notes, which follow the table."""
    notes, devices = [], set()
    print_table(
        ["Work", "Baseline", "Its time", "Ours", "Ratio", "Peak memory, its / ours", "Share of matrix rate"], []
    )
    for result in results:
        if isinstance(result, str):
            notes.append(result)
        else:
            devices |= {result.device} if result.flops else set()
            print("| " + " | ".join(result.cells()) + " |", flush=True)
    print(*(f"The matrix rate is {matrix_rate(device) / 1e9:.0f} GFLOP/s." for device in devices), *notes, sep="\n")
