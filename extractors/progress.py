"""Progress bars, on stderr."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(
    total: int | None, unit: str, *, label: str | None = None, delay: float = 0, done: int = 0, shown: bool = True
) -> tqdm:
    """Shows the rate and the time left. In a log file it writes only twice a minute."""
    interval = 0.1 if sys.stderr.isatty() else 30
    options: dict[str, Any] = {"mininterval": interval, "maxinterval": 60, "smoothing": 0.05, "unit_scale": unit == "B"}
    return tqdm(total=total, unit=unit, desc=label, delay=delay, initial=done, disable=not shown, **options)
