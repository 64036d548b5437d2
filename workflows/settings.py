"""Everything that `extract` can be told."""

from dataclasses import dataclass
from pathlib import Path

from extractors.errors import UserError
from extractors.regions.settings import RegionSettings


@dataclass(frozen=True, kw_only=True)
class ExtractSettings(RegionSettings):
    """
    Parameters
    ----------
    images
        Folders, zip files, image files, or text files that list image paths.
    out
        The store to make or add to.
    exclude
        Pictures to leave out, such as a site's "photo removed" notice: a SHA-256, or a file that is a copy.
    workers
        Worker processes. Default: one per GPU, or one per 4 CPU cores.
    shard_size
        Most images per shard, which is also the most work that an interruption loses. Default: 512 on a GPU, else 64.
    limit
        Take only the first N images found.
    max_failure_share
        Fail if more than this share of the images is unusable.
    stall_timeout
        Seconds to wait for workers to start, or for any sign of progress.
    dry_run
        Print the counts and the disk space needed, and write nothing.
    prune
        Drop every image that is not among this run's --images.
    """

    images: tuple[Path, ...] = ()
    out: Path = Path("features")
    exclude: tuple[str, ...] = ()
    workers: int | None = None
    shard_size: int | None = None
    limit: int | None = None
    max_failure_share: float = 0.5
    stall_timeout: float = 1800
    dry_run: bool = False
    prune: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("workers", 1)
        self.require_range("shard_size", 1, 4096)
        self.require_range("limit", 1)
        self.require_range("max_failure_share", 0, 1)
        self.require_range("stall_timeout", 1)
        if self.prune and self.limit:
            raise UserError("--prune with --limit would drop every image past the limit. Use one or the other.")
