"""A run folder: run.json says what it is, and the checkpoints hold its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from extractors.archives import read_json
from extractors.checkpoints import CHECKPOINT_FORMAT, load_checkpoint, load_weights, require_checkpoint_format
from extractors.disk import write_atomically
from extractors.errors import UserError
from extractors.relations.inputs import RegionShape
from extractors.store.manifest import Fingerprint, differences, require_same_features
from extractors.text.rounds import Task
from kbgn.data.images import DialogImages
from kbgn.data.vocabulary import Vocabulary
from kbgn.model.config import ModelConfig
from kbgn.model.kbgn import KBGN

RECORD, VOCABULARY, ANSWERS = "run.json", "vocabulary.json", "answers.json"
BEST, LAST = "best.pt", "last.pt"
TRAINED_EDGES = "trained with the model"


class RunRecord(msgspec.Struct, kw_only=True):
    format: int = CHECKPOINT_FORMAT
    fingerprint: Fingerprint  # All that must be the same for the run to resume.
    sources: dict[str, Any] = {}  # Where its inputs were, and how its images' regions were chosen.
    model: ModelConfig | None = None  # None for a relationship encoder's run.
    task: Task = "answer"

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        if not (folder / RECORD).is_file():
            raise UserError(f"{folder} is not a run: it has no {RECORD}. `pipeline train` makes one.")
        content = read_json(folder / RECORD, dict[str, Any], "as training wrote it")
        try:
            require_checkpoint_format(content["format"], folder / RECORD)
            return msgspec.convert(content, cls)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise UserError(f"{folder / RECORD} is not a run's record ({error}). Restore it.") from None

    def begin(self, folder: Path) -> None:
        require_resumable(folder, self.fingerprint)
        write_json(folder / RECORD, self)


def require_resumable(folder: Path, wanted: Fingerprint) -> None:
    """Refuses a folder with the checkpoints of a run that differs in any of these groups of settings."""
    if not has_checkpoints(folder):
        return
    stored = RunRecord.read(folder).fingerprint
    if lines := differences({group: stored.get(group, {}) for group in wanted}, wanted):
        raise UserError(
            f"{folder} holds a run with other settings or data:\n" + "\n".join(lines) + "\nRepeat its command to "
            f"resume it, or choose a new --out folder; `train --init {folder}` starts from its weights."
        )


def has_checkpoints(folder: Path) -> bool:
    return (folder / LAST).exists() or (folder / BEST).exists()


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content), indent=1))


@dataclass(frozen=True)
class Run:
    """A KBGN run, which needs nothing outside its folder."""

    folder: Path
    record: RunRecord
    config: ModelConfig
    vocabulary: Vocabulary

    @classmethod
    def open(cls, folder: Path) -> "Run":
        record = RunRecord.read(folder)
        if record.model is None:
            raise UserError(f"{folder} holds a relationship encoder, not a dialog model. Use it as --relations.")
        return cls(folder, record, record.model, Vocabulary(read_json(folder / VOCABULARY, list[str], "its words")))

    @property
    def words(self) -> dict[str, str]:
        return self.record.fingerprint["words"]

    @property
    def feature_space(self) -> dict[str, Any]:
        return self.record.fingerprint["feature_space"]

    @property
    def edges(self) -> str | None:
        """TRAINED_EDGES, a frozen encoder's hash, "import:NAME", or None with no vision graph."""
        edges: str | None = self.record.fingerprint["edges"]["relations"]
        return edges

    def ranker(self, asked: Literal["disc", "gen"] | None) -> Literal["disc", "gen"]:
        if asked and self.config.decoder not in (asked, "both"):
            raise UserError(f"{self.folder} has only the {self.config.decoder} decoder. Leave out --decoder.")
        return asked or ("gen" if self.config.decoder == "gen" else "disc")

    def require_task(self, task: Task, file: Path) -> None:
        if task != self.record.task:
            raise UserError(
                f"{self.folder} predicts {self.record.task}s, and {file} is for predicting {task}s. "
                f"Make a file for it with `pipeline candidates --task {self.record.task}`."
            )

    def require_detector(self, has_boxes: bool) -> None:
        """For raw images."""
        if "detector" not in self.feature_space:
            raise UserError(f"{self.folder} was trained on imported features, so it can only use a store of those.")
        if self.record.sources["given_boxes"] and not has_boxes:
            raise UserError(f"{self.folder} was trained on given boxes. Evaluate it with --boxes, or on such a store.")

    def require_regions(self, images: DialogImages | None) -> None:
        """Imports of one name could still differ in what their rows hold."""
        if images:
            shapes = (self.config.regions, RegionShape.of(images.store.at(int(images.positions.max()))))
            require_same_features(f"The run {self.folder}", *map(msgspec.to_builtins, shapes))

    def load_model(self, checkpoint: Literal["best", "last"] = "best", config: ModelConfig | None = None) -> KBGN:
        path = self.folder / f"{checkpoint}.pt"
        if not path.exists():
            raise UserError(f"{self.folder} has no {path.name} yet. Run its `pipeline train` command to continue it.")
        model = KBGN(config or self.config)
        load_weights(model, load_checkpoint(path)["model"], path)
        return model.eval()
