"""Everything that `extract` can be told, in the layers that other commands build on."""

from dataclasses import dataclass
from pathlib import Path

from extractors.errors import UserError
from extractors.regions.settings import RegionSettings
from extractors.settings import Settings
from extractors.text.settings import TextSettings


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Settings):
    """
    Parameters
    ----------
    workers
        Worker processes, or SLURM jobs. Default: one per GPU, or one per 4 CPU cores; one job.
    scheduler
        The address of a running dask scheduler, or `slurm`. Default: a cluster on this machine.
    tls
        The folder of that scheduler's certificate and key.
    sbatch
        More options for each SLURM job, as in --sbatch="--partition=gpu --time=4:00:00".
    worker_timeout
        Seconds to wait while there is no worker.
    stall_timeout
        Seconds to wait for any sign of progress.
    """

    workers: int | None = None
    scheduler: str | None = None
    tls: Path | None = None
    sbatch: str = ""
    worker_timeout: float = 900
    stall_timeout: float = 1800

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("workers", 1)
        self.require_range("worker_timeout", 1)
        self.require_range("stall_timeout", 1)
        if self.sbatch and (self.scheduler != "slurm" or not self.sbatch.isprintable()):
            raise UserError("--sbatch is one line of options for --scheduler slurm. Give both, or neither.")


@dataclass(frozen=True, kw_only=True)
class ImageSettings(ClusterSettings, RegionSettings):
    """
    Parameters
    ----------
    images
        Folders, zip files, image files, or text files that list image paths.
    exclude
        Pictures to leave out, such as a site's "photo removed" notice: a SHA-256, or a file that is a copy.
    shard_size
        Most images per shard, which is also the most work that an interruption loses. Default: 512 on a GPU, else 64.
    max_failure_share
        Fail if more than this share of the images is unusable.
    """

    images: tuple[Path, ...] = ()
    exclude: tuple[str, ...] = ()
    shard_size: int | None = None
    max_failure_share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("shard_size", 1, 4096)
        self.require_range("max_failure_share", 0, 1)


@dataclass(frozen=True, kw_only=True)
class StageSettings(TextSettings, ImageSettings):
    """
    Parameters
    ----------
    relations
        A trained relationship encoder: the folder of `train-relations` or of a KBGN run. `extract` stores its edges,
        and `train` holds it frozen. For `train`, also the --name of an import that had edges.
    """

    relations: str | None = None


@dataclass(frozen=True, kw_only=True)
class ExtractSettings(StageSettings):
    """
    Parameters
    ----------
    dialogs
        VisDial files, or your own dialogs as JSON Lines.
    out
        The store to make or add to.
    limit
        Take only the first N images found.
    dry_run
        Print the counts and the disk space needed, and write nothing.
    prune
        Drop every image that is not among this run's --images, and all text that is not its --dialogs'.
    """

    dialogs: tuple[Path, ...] = ()
    out: Path = Path("features")
    limit: int | None = None
    dry_run: bool = False
    prune: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("limit", 1)
        if self.prune and self.limit:
            raise UserError("--prune with --limit would drop every image past the limit. Use one or the other.")
