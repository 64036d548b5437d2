"""What a worker on another machine must have before it is given any work."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from extractors.devices import count_gpus


@cache
def code_version() -> str:
    """A hash of the code that workers run, since two checkouts can share a version number."""
    root, digest = Path(__file__).parents[2], xxh3_64()
    for path in sorted(path for package in ("extractors", "workflows") for path in (root / package).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def file_sizes(paths: tuple[Path, ...]) -> dict[str, int]:
    """-1 for a file that cannot be read."""
    return {str(path): path.stat().st_size if os.access(path, os.R_OK) else -1 for path in paths}


def inspect_worker(sizes: dict[str, int], probe: str) -> dict[str, Any]:
    """Runs on the worker. `probe` is a new file in the store, which a look-alike local folder would not have."""
    seen = file_sizes(tuple(map(Path, sizes)))
    problems = [f"cannot see {path}, or sees another file there" for path in sizes if seen[path] != sizes[path]]
    if not (os.path.exists(probe) and os.access(os.path.dirname(probe), os.W_OK)):
        problems.append(f"cannot see or write to the store {os.path.dirname(probe)}")
    return {"problems": problems, "gpus": count_gpus()}


def inspection(sizes: dict[str, int], probe: Path) -> Callable[[], dict[str, Any]]:
    """A closure travels whole, so it runs even where kbgn is absent or another version."""
    version, probe_name = code_version(), str(probe)

    def inspect() -> dict[str, Any]:
        try:
            from workflows.clusters import checks
        except ImportError as error:
            return {"problems": [f"cannot import kbgn ({error})"], "gpus": 0}
        if checks.code_version() != version:
            return {"problems": ["runs another version of kbgn"], "gpus": 0}
        return checks.inspect_worker(sizes, probe_name)

    return inspect
