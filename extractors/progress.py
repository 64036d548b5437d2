"""Progress bars, on stderr."""

import sys

from tqdm import tqdm


def progress_bar(total: int, unit: str, *, label: str | None = None, delay: float = 0) -> tqdm:
    """Shows the rate and the time left. In a log file it writes only twice a minute."""
    interval = 0.1 if sys.stderr.isatty() else 30
    return tqdm(total=total, unit=unit, desc=label, delay=delay, mininterval=interval, maxinterval=60, smoothing=0.05)
