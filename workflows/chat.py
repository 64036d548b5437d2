"""Starting a conversation: the run's own detector on one photo, and its own ELMo."""

from pathlib import Path

from extractors.devices import choose_hardware
from extractors.errors import UserError
from extractors.regions.detector import Detector, ImageLike
from extractors.regions.files import find_detector
from extractors.regions.settings import RegionSettings
from extractors.regions.stage import as_stored, region_fingerprint
from extractors.store.manifest import require_same_features
from extractors.text.stage import load_elmo
from kbgn.chat import Chat
from kbgn.runs import Run
from workflows.inputs import elmo_of_run
from workflows.run_settings import ChatSettings


def open_chat(folder: Path, image: ImageLike | None, settings: ChatSettings) -> Chat:
    run = Run.open(folder)
    if run.record.task != "answer":
        raise UserError(
            f"{folder} predicts questions, so it cannot answer them. Use a run that was trained on answers."
        )
    hardware = choose_hardware(settings.device, settings.precision)
    model = run.load_model(settings.checkpoint).to(hardware.device)
    regions = None
    if run.config.regions:
        if image is None:
            raise UserError("Name the photo to talk about with --image.")
        run.require_detector(has_boxes=False)
        detection, files = find_detector(settings.to(RegionSettings, run.record.sources["regions"]))
        feature_space = region_fingerprint(detection, files, None)["feature_space"]
        require_same_features(f"The run {folder}", run.feature_space, feature_space)
        regions = as_stored(Detector(detection, files, hardware)([image])[0], detection.store_dtype)
    is_contextual = run.words["elmo_mode"] == "contextual"
    elmo_files = elmo_of_run(settings.elmo, run.words, run.record.sources).files() if is_contextual else None
    return Chat(run, model, regions, settings.caption, load_elmo(elmo_files, hardware.device))
