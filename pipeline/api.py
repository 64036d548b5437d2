"""The functions that Python programs call. Their keywords are the command line's flags, with underscores."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from extractors.devices import DEFAULT_DEVICE, Device, choose_hardware
from extractors.disk import require_output_file
from extractors.errors import UserError
from extractors.regions.files import find_detector
from extractors.regions.settings import DetectorSettings
from workflows.run_settings import (
    CandidateSettings,
    ChatSettings,
    EvaluateSettings,
    ExplainSettings,
    RelationTrainSettings,
    TrainSettings,
)
from workflows.settings import ExtractSettings

if TYPE_CHECKING:
    from extractors.regions.detector import Detector, ImageLike
    from extractors.text.elmo import Elmo
    from kbgn.chat import Chat
    from kbgn.training.loop import TrainSummary
    from workflows.explain import Explanation
    from workflows.extract import ExtractSummary

PathLike = str | os.PathLike[str]


def extract(images: PathLike | Sequence[PathLike] = (), out: PathLike = "features", **options: Any) -> ExtractSummary:
    """Does what `pipeline extract` does, and returns the counts."""
    from workflows import extract as workflow

    return workflow.extract(ExtractSettings.from_options({"images": images, "out": out, **options}))


def load_detector(name: str = "frcnn-r101-vg", **options: Any) -> Detector:
    """A detector in this process. Call it on a list of images to get each one's regions."""
    settings = DetectorSettings.from_options({"detector": name, **options})
    hardware = choose_hardware(settings.device, settings.precision)
    settings, files = find_detector(settings)
    from extractors.regions.detector import Detector

    return Detector(settings, files, hardware)


def load_elmo(source: PathLike = "original", device: Device = DEFAULT_DEVICE) -> Elmo:
    """ELMo by name or from a folder. Call it on lists of tokens to get (sentences, 3, tokens, width)."""
    from extractors.text.elmo import Elmo
    from extractors.text.sources import ElmoSource

    if (files := ElmoSource.of(os.fspath(source)).files()) is None:
        raise UserError("Give load_elmo a model's name or its folder.")
    return Elmo(files, choose_hardware(device, "float32").device)


def train(**options: Any) -> TrainSummary:
    """Does what `pipeline train` does, and returns the best epoch's metrics."""
    from workflows import train as workflow

    return workflow.train(TrainSettings.from_options(options))


def train_relations(**options: Any) -> TrainSummary:
    from workflows import train_relations as workflow

    return workflow.train_relations(RelationTrainSettings.from_options(options))


def evaluate(run: PathLike, **options: Any) -> dict[str, float]:
    """Returns mrr, r1, r5, r10, mean_rank and, with `dense`, ndcg."""
    from workflows import evaluate as workflow

    return workflow.evaluate(_path(run), EvaluateSettings.from_options(options))


def score(ranks: PathLike, dialogs: PathLike, dense: PathLike | None = None) -> dict[str, float]:
    from extractors.text.dense import read_dense
    from extractors.text.dialogs import read_dialogs
    from kbgn.metrics import metrics_of
    from kbgn.ranks_file import read_ranks

    truth = read_dialogs(_path(dialogs))
    if (truth.gt_index < 0).all() and not dense:
        raise UserError(f"{dialogs} has no options with a true answer. The test split is scored only by EvalAI.")
    return metrics_of(read_ranks(_path(ranks), truth), truth, read_dense(_path(dense), truth) if dense else None)


def chat(run: PathLike, image: ImageLike | None = None, **options: Any) -> Chat:
    """A conversation about one photo: `chat(run, "photo.jpg").ask("is it sunny?")`."""
    from workflows.chat import open_chat

    return open_chat(_path(run), image, ChatSettings.from_options(options))


def explain(run: PathLike, **options: Any) -> Explanation:
    """The numbers that `pipeline explain` draws. With `out`, it writes the page too."""
    from pipeline.pages.explain import write_explanation
    from workflows import explain as workflow

    settings = ExplainSettings.from_options(options)
    if "out" in options:
        require_output_file(settings.out, settings.dialogs)
    explanation = workflow.explain(_path(run), settings)
    if "out" in options:
        write_explanation(settings.out, explanation, settings.images)
    return explanation


def candidates(**options: Any) -> dict[Path, int]:
    """Does what `pipeline candidates` does, and returns each written file's count of lists."""
    from workflows.candidates import make_candidates

    return make_candidates(CandidateSettings.from_options(options))


def _path(given: PathLike) -> Path:
    return Path(given).expanduser()
