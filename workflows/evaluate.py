"""`evaluate` from end to end: the run's own settings, whichever stage is missing, then the ranks."""

from pathlib import Path

import numpy as np

from extractors.devices import choose_hardware
from extractors.disk import require_output_file
from extractors.errors import UserError
from extractors.store.manifest import differences, require_same_features
from extractors.text.dense import read_dense
from kbgn.data.dialogs import DialogData
from kbgn.evaluation import rank_options
from kbgn.metrics import metrics_of
from kbgn.processes import Processes, joined_processes
from kbgn.ranks_file import write_ranks
from kbgn.runs import TRAINED_EDGES, Run
from workflows.inputs import Inputs, Text
from workflows.run_settings import EvaluateSettings, RunInputSettings
from workflows.settings import ExtractSettings


class RunInputs:
    """A dialog file as a finished run needs it. Making one reads the text, and refuses another detector's features."""

    def __init__(self, run: Run, settings: RunInputSettings, processes: Processes) -> None:
        self.run, self.settings, sources = run, settings, run.record.sources
        store = settings.features or Path(sources["features"])
        extraction = settings.to(ExtractSettings, sources["regions"], out=store, dialogs=())
        self._inputs = inputs = Inputs(extraction, processes)
        lines = differences({"": run.words}, {"": run.words | inputs.typed_words()})
        if lines or settings.relations:
            raise UserError("\n".join([*lines, "Word vectors and edges come from the run. Leave out those flags."]))
        if run.config.regions:
            if settings.images:
                run.require_detector(settings.boxes is not None)
            require_same_features(f"The run {run.folder}", run.feature_space, inputs.scan_images())
            inputs.require_flags_fit_store(settings.changed())
        self.text: Text = inputs.text_for_run(settings.dialogs, run.words, sources)
        run.require_task(self.text.dialogs.task, settings.dialogs)

    def data(self, dialogs: np.ndarray) -> DialogData:
        run, text, images = self.run, self.text, None
        if run.config.regions:
            edges = None if run.edges == TRAINED_EDGES else run.edges
            (images,) = self._inputs.images([(text, dialogs)], edges, drop_missing=self.settings.drop_missing)
            run.require_regions(images)
        return DialogData.of(text.dialogs, run.vocabulary, dialogs, images, text.contextual)


def evaluate(folder: Path, settings: EvaluateSettings) -> dict[str, float]:
    run = Run.open(folder)
    ranker = run.ranker(settings.decoder)
    hardware = choose_hardware(settings.device, settings.precision)
    if settings.ranks:
        require_output_file(settings.ranks, settings.dialogs, settings.dense)
    with joined_processes(hardware) as processes:
        model = run.load_model(settings.checkpoint).to(processes.device)
        inputs = RunInputs(run, settings, processes)
        text = inputs.text.dialogs
        with_options = np.unique(text.dialog_of(np.flatnonzero(text.option_counts())))
        if not len(with_options):
            raise UserError(f"{settings.dialogs} has no options to rank. Add them with `pipeline candidates`.")
        if (text.gt_index < 0).all() and not (settings.ranks or settings.dense):
            raise UserError(f"{settings.dialogs} has no true answers, so there are no metrics. Add --ranks OUT.json.")
        relevances = read_dense(settings.dense, text) if settings.dense else None
        ranking = rank_options(model, inputs.data(with_options), ranker, processes)
        if path := settings.ranks:
            processes.on_first(lambda: write_ranks(path, ranking, text))
        return metrics_of(ranking, text, relevances)
