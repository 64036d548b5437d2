"""A report on this machine, with what to do about each problem."""

import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from extractors.addresses import ADDRESSES
from extractors.disk import free_bytes, human_bytes
from extractors.downloads import cache_folder, cached, expand_names
from extractors.prefetch import usable_cores

_PACKAGES = ("kbgn", "torch", "torchvision", "numpy", "h5py", "pillow", "distributed", "spacy", "transformers")
_EXTRAS = {"detectron2": "--detector detectron2", "dask-jobqueue": "--scheduler slurm"}
_VISDIAL_STORE_BYTES = 40 * 10**9


class Finding(NamedTuple):
    fact: str
    advice: str = ""  # Empty if all is well.

    def __str__(self) -> str:
        return f"!  {self.fact}\n     {self.advice}" if self.advice else f"ok {self.fact}"


def examine(out: Path) -> Iterator[Finding]:
    yield Finding(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in (*_PACKAGES, *_EXTRAS):
        try:
            yield Finding(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            if name in _EXTRAS:
                yield Finding(f"{name} is absent; only {_EXTRAS[name]} needs it")
            else:
                yield Finding(f"{name} is not installed", "Run `pip install .` in the checkout.")
    yield from _devices()
    yield _space(
        f"Disk at {out}",
        free_bytes(out),
        _VISDIAL_STORE_BYTES,
        "All of VisDial needs about 40 GB; choose another --out.",
    )
    for name in ("frcnn-r101-vg", "frcnn-r101-coco", "detr-r50", "glove-6B", "elmo-original"):
        is_cached = all(cached(ADDRESSES[member]) for member in expand_names([name]))
        advice = (
            "" if is_cached else f"It is fetched on first use. For a node with no network: pipeline download {name}"
        )
        yield Finding(f"{name} is {'cached' if is_cached else 'not cached'}", advice)
    yield _space(
        f"Cache at {cache_folder()}", free_bytes(cache_folder()), 2 * 10**9, "Point XDG_CACHE_HOME at a larger disk."
    )


def _devices() -> Iterator[Finding]:
    try:
        import torch
        import torchvision  # noqa: F401
    except (ImportError, RuntimeError, OSError) as error:
        yield Finding(f"torch or torchvision does not load: {error}", "Install the two together, from one source.")
        return
    from kbgn.data.loading import SHARED_MEMORY_NEEDED

    yield Finding(f"{usable_cores()} usable CPU cores")
    for number in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(number)
        try:
            torch.ones(1, device=number).add_(1).item()
            yield Finding(f"GPU {number}: {gpu.name}, {human_bytes(gpu.total_memory)}, CUDA {torch.version.cuda}")
        except RuntimeError as error:
            yield Finding(
                f"GPU {number}, {gpu.name}: {str(error).splitlines()[0]}", "Install a torch build for this GPU."
            )
    if not torch.cuda.device_count():
        advice = (
            "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and Docker's --gpus."
            if torch.version.cuda
            else "This torch is a CPU build; install a CUDA one."
        )
        yield Finding("torch sees no GPU, so a Faster R-CNN takes seconds for each image", advice)
    if Path("/dev/shm").exists():
        advice = "Training on a GPU loads its data slowly. With Docker, pass --shm-size 8g."
        yield _space("Shared memory", shutil.disk_usage("/dev/shm").free, SHARED_MEMORY_NEEDED, advice)


def _space(what: str, free: int, wanted: int, advice: str) -> Finding:
    return Finding(f"{what}: {human_bytes(free)} free", advice if free < wanted else "")
