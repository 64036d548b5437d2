"""What the commands that train or use a run can be told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extractors.devices import DEFAULT_DEVICE, Device, Precision
from extractors.errors import UserError
from extractors.settings import Settings
from extractors.text.settings import AUTO
from kbgn.settings import LoopSettings, ModelSettings
from workflows.settings import ImageSettings, StageSettings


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
