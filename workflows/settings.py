"""Everything that the commands which run stages can be told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extractors.devices import DEFAULT_DEVICE, Device, Precision
from extractors.errors import UserError
from extractors.regions.settings import RegionSettings
from extractors.settings import Settings
from extractors.text.settings import AUTO, TextSettings
from kbgn.settings import LoopSettings, ModelSettings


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


@dataclass(frozen=True, kw_only=True)
class TrainSettings(StageSettings, LoopSettings, ModelSettings):
    """
    Parameters
    ----------
    train
        The dialogs to learn from.
    out
        The run's folder. The same command resumes it.
    features
        The store. Whatever it lacks of the text, and of the dialogs' --images, is extracted first.
    val
        Dialogs to validate on after each epoch, which picks the best checkpoint.
    val_dense
        Their dense annotations, for NDCG.
    init
        Start from this run's best weights, with its model, vocabulary and edges.
    train_dense
        Learn from these dense annotations of --train, in place of its true answers.
    drop_missing
        Leave out the dialogs whose image is not in the store, in place of stopping.
    limit
        Learn from only the first N dialogs.
    """

    train: Path
    out: Path
    features: Path = Path("features")
    val: Path | None = None
    val_dense: Path | None = None
    init: Path | None = None
    train_dense: Path | None = None
    drop_missing: bool = False
    limit: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("limit", 1)
        if self.val_dense and not self.val:
            raise UserError("--val-dense annotates the dialogs of --val. Give that file too.")
        if self.init and self.init.resolve() == self.out.resolve():
            raise UserError("--init and --out are the same folder. Choose a new --out, or leave out --init to resume.")


@dataclass(frozen=True, kw_only=True)
class RunInputSettings(StageSettings):
    """The detector, word-vector and edge settings come from the run, so those flags only say where files now are.

    Parameters
    ----------
    dialogs
        The dialog file.
    features
        The store. Default: the one that the run was trained on.
    decoder
        Which decoder ranks, where the run has both. Default: disc.
    checkpoint
        The epoch that validated best, or the latest weights.
    drop_missing
        Leave out the dialogs whose image is not in the store, in place of stopping.
    """

    dialogs: Path
    features: Path | None = None
    decoder: Literal["disc", "gen"] | None = None
    checkpoint: Literal["best", "last"] = "best"
    drop_missing: bool = False


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(RunInputSettings):
    """
    Parameters
    ----------
    dense
        The dialogs' dense annotations, for NDCG.
    ranks
        Write the ranks to this file, in EvalAI's format.
    """

    dense: Path | None = None
    ranks: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ExplainSettings(RunInputSettings):
    """
    Parameters
    ----------
    dialog
        Which dialog of the file, counting from 1.
    image_id
        Count only the dialogs about this image.
    out
        The page to write.
    """

    dialog: int = 1
    image_id: str | None = None
    out: Path = Path("explain.html")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("dialog", 1)


@dataclass(frozen=True, kw_only=True)
class CandidateSettings(Settings):
    """
    Parameters
    ----------
    dialogs
        The dialogs to make options for. Any that they have are replaced.
    out
        The file to write, in VisDial's layout.
    task
        Options for each round's answer, or for the next question (VisDial-Q).
    pool
        The dialogs to draw wrong options from. Default: --dialogs, less any held out.
    hold_out
        Write the last N dialogs to --held-out, and draw nothing from them.
    held_out
        That second file.
    options
        How many for each round.
    glove
        The word vectors that say which questions are alike, as for `extract`. With none, only shared words do.
    """

    dialogs: Path
    out: Path
    task: Literal["answer", "question"] = "answer"
    pool: Path | None = None
    hold_out: int = 0
    held_out: Path | None = None
    options: int = 100
    glove: str = AUTO
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("hold_out", 0)
        self.require_range("options", 2, 200)
        self.require_range("seed", 0, 2**32 - 1)
        if bool(self.hold_out) != bool(self.held_out) or (
            self.held_out and self.held_out.resolve() == self.out.resolve()
        ):
            raise UserError("--hold-out N and --held-out FILE go together, and that file is not --out. Change them.")


@dataclass(frozen=True, kw_only=True)
class RelationTrainSettings(ImageSettings, LoopSettings):
    """
    Parameters
    ----------
    annotations
        Visual Genome's relationships.json, GQA's scene graphs, or VRD's annotations.
    out
        The encoder's folder. The same command resumes it.
    features
        The store for the annotated boxes' features. Default: `features` inside --out.
    val
        Annotations of other images, to report on. Default: a share of --annotations.
    held_out
        That share.
    glove
        Where the labels' vectors come from, as for `extract`. With none they are random.
    width
        Of an edge.
    scale
        What cosines are multiplied by to make logits.
    max_objects
        How many of the commonest object labels to learn.
    max_predicates
        The same for predicates.
    """

    annotations: Path
    out: Path
    features: Path | None = None
    val: Path | None = None
    held_out: float = 0.1
    glove: str = AUTO
    width: int = 512
    scale: float = 10
    max_objects: int = 1600
    max_predicates: int = 320

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("held_out", 0, 0.9)
        self.require_range("width", 2, 4096)
        self.require_range("scale", 0.1, 100)
        self.require_range("max_objects", 1)
        self.require_range("max_predicates", 1)
        if not self.images or self.boxes:
            raise UserError("Name the annotated pictures with --images. Their boxes come from --annotations alone.")


@dataclass(frozen=True, kw_only=True)
class ChatSettings(Settings):
    """
    Parameters
    ----------
    caption
        A line about the photo, as VisDial's dialogs start with.
    checkpoint
        The epoch that validated best, or the latest weights.
    weights
        Where the run's detector weights now are, if they were a local file and have moved.
    elmo
        The same for a contextual run's ELMo.
    device
        Where the models run.
    precision
        The detector's arithmetic.
    """

    caption: str = ""
    checkpoint: Literal["best", "last"] = "best"
    weights: Path | None = None
    elmo: str = AUTO
    device: Device = DEFAULT_DEVICE
    precision: Precision = "auto"
