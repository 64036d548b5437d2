"""`explain` from end to end: one dialog of a file, through a trained run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extractors.devices import choose_hardware
from extractors.errors import UserError
from extractors.images.ids import image_id
from extractors.store.reader import FeatureStore
from extractors.text.rounds import Rounds
from kbgn.explanation import ExplainedRound, explain_dialog
from kbgn.processes import joined_processes
from kbgn.runs import Run
from workflows.evaluate import RunInputs
from workflows.run_settings import ExplainSettings


@dataclass(frozen=True)
class Explanation:
    image: str
    rounds: list[ExplainedRound]
    store: FeatureStore | None  # None for a blind run.
    position: int


def explain(folder: Path, settings: ExplainSettings) -> Explanation:
    run = Run.open(folder)
    ranker, hardware = run.ranker(settings.decoder), choose_hardware(settings.device, settings.precision)
    with joined_processes(hardware) as processes:
        model = run.load_model(settings.checkpoint).to(processes.device)
        inputs = RunInputs(run, settings, processes)
        dialog = _chosen(inputs.text.dialogs, settings)
        data = inputs.data(np.array([dialog]))
    store, position = (data.images.store, int(data.images.positions[dialog])) if data.images else (None, -1)
    return Explanation(data.text.image_name(dialog), explain_dialog(model, data, dialog, ranker), store, position)


def _chosen(dialogs: Rounds, settings: ExplainSettings) -> int:
    wanted = settings.image_id
    about = [d for d in range(len(dialogs)) if wanted in (None, name := dialogs.image_name(d), image_id(name))]
    if settings.dialog > len(about):
        which = f" about the image {wanted}" if wanted else ""
        raise UserError(f"{settings.dialogs} has {len(about)} dialogs{which}. Check --dialog and --image-id.")
    return about[settings.dialog - 1]
