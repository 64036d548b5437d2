"""`train` from end to end: check, extract what is missing, then start or resume the run."""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from extractors.devices import Hardware, choose_hardware
from extractors.disk import exclusive
from extractors.errors import UserError
from extractors.images.ids import IMPORTED
from extractors.regions.stage import region_options
from extractors.relations.inputs import RegionShape
from extractors.relations.trained import TrainedEncoder
from extractors.store.hdf5 import digest
from extractors.store.index import REGIONS
from extractors.store.manifest import Fingerprint, differences
from extractors.text.dense import read_dense
from kbgn.data.dialogs import DialogData
from kbgn.data.images import DialogImages
from kbgn.data.vocabulary import Vocabulary
from kbgn.model.config import ModelConfig
from kbgn.model.kbgn import KBGN
from kbgn.presets import PRESETS
from kbgn.processes import Processes, joined_processes
from kbgn.runs import ANSWERS, TRAINED_EDGES, VOCABULARY, Run, RunRecord, has_checkpoints, require_resumable, write_json
from kbgn.settings import DENSE_RECIPE, Recipe
from kbgn.training.dialog import (
    commonest_replies,
    dialog_lesson,
    new_model,
    require_disjoint,
    require_validation,
    teachable_dialogs,
)
from kbgn.training.loop import Trainer, TrainSummary
from workflows.inputs import Inputs
from workflows.run_settings import TrainSettings
from workflows.settings import ExtractSettings

log = logging.getLogger(__name__)

_MODEL_DEFAULTS: dict[str, Any] = {
    "preset": "kbgn",
    "decoder": "disc",
    "blind": False,
    "width": 512,
    "word_width": 300,
    "min_count": 5,
}


def train(settings: TrainSettings) -> TrainSummary:
    hardware = choose_hardware(settings.device, settings.precision)
    with joined_processes(hardware) as processes, ExitStack() as stack:
        training = _Training(settings, hardware, processes)
        processes.on_first(lambda: stack.enter_context(exclusive(settings.out)))
        return training.run()


class _Training:
    """Making one checks the flags against each other, and against the run that is resumed or started from."""

    def __init__(self, settings: TrainSettings, hardware: Hardware, processes: Processes) -> None:
        self.settings, self.hardware, self.processes = settings, hardware, processes
        self.resumes = has_checkpoints(settings.out)
        folder = settings.out if self.resumes else settings.init
        self.base = Run.open(folder) if folder else None  # It supplies the vocabulary and the model's shape.
        inherited = self.base.record.fingerprint if self.base and settings.init else {"model": _MODEL_DEFAULTS}
        self.shape = inherited["model"] | {k: v for k, v in settings.changed().items() if k in _MODEL_DEFAULTS}
        self.is_blind = self.shape["blind"]
        has_edges = PRESETS[self.shape["preset"]].vision_graph and not self.is_blind
        if settings.relations and not has_edges:
            raise UserError("This model has no vision graph, so it has no use for edges. Leave out --relations.")
        if settings.train_dense and self.shape["decoder"] == "gen":
            raise UserError("--train-dense teaches the discriminative decoder. Use a run with --decoder disc or both.")
        self.encoder, self.edges = _named_edges(settings.relations)
        self.edges = (
            self.edges or inherited.get("edges", {"relations": TRAINED_EDGES if has_edges else None})["relations"]
        )

        options = self.base.record.sources["regions"] if self.base and settings.init else {}
        self.inputs = Inputs(settings.to(ExtractSettings, options, out=settings.features, limit=None), processes)
        self.recipe = settings.recipe(DENSE_RECIPE if settings.train_dense else Recipe())
        files = {name: getattr(settings, name) for name in ("train", "train_dense", "val", "val_dense")}
        self.fingerprint: Fingerprint = {
            "model": self.shape,
            "edges": {"relations": self.edges},
            "feature_space": {} if self.is_blind else self.inputs.scan_images(),
            **({"words": self.base.words | self.inputs.typed_words()} if self.base else {}),
        }
        if not self.is_blind:
            self.inputs.require_flags_fit_store(settings.changed())
        if self.encoder:
            self.encoder.require_features(self.fingerprint["feature_space"])
        if self.base and not self.resumes:
            _require_same_model(self.base, self.fingerprint)
        self.fingerprint |= {
            "recipe": asdict(self.recipe) | {"dropout": settings.dropout, "limit": settings.limit},
            "data": {name: file and self.inputs.sha256(file) for name, file in files.items()},
            "start": {"init": settings.init and settings.init.resolve().name},
        }
        require_resumable(settings.out, self.fingerprint)

    def run(self) -> TrainSummary:
        settings, processes = self.settings, self.processes
        (train_data, *val_data), sources = self._load_data()
        torch.manual_seed(self.recipe.seed)
        model = self._starting_model(train_data)
        if model.encoder.relations is not None and self.edges != TRAINED_EDGES:
            model.encoder.relations.requires_grad_(False)
        self.fingerprint["dialogs"] = {"dialogs with images": f"{digest(train_data.dialogs):016x}"}
        record = RunRecord(fingerprint=self.fingerprint, sources=sources, model=model.config, task=train_data.text.task)

        def begin() -> None:
            record.begin(settings.out)
            write_json(settings.out / VOCABULARY, train_data.vocabulary.words)
            write_json(settings.out / ANSWERS, commonest_replies(train_data))

        processes.on_first(begin)
        counts = len(train_data.dialogs), len(train_data.vocabulary), processes.count
        log.info("Training on %d dialogs and %d words: %d process(es) on %s.", *counts, self.hardware)
        lesson = dialog_lesson(
            model, train_data, next(iter(val_data), None), self.fingerprint["feature_space"], processes
        )
        return Trainer(lesson, settings.out, self.recipe, settings, processes).run()

    def _load_data(self) -> tuple[list[DialogData], dict[str, Any]]:
        """The training data and any validation data; and where their features came from."""
        settings, inputs, decoder = self.settings, self.inputs, self.shape["decoder"]
        if self.base:
            words, sources, vocabulary = self.base.words, self.base.record.sources, self.base.vocabulary
            text = inputs.text_for_run(settings.train, words, sources)
            self.base.require_task(text.dialogs.task, settings.train)
        else:
            text, words, sources = inputs.text_with_vectors(settings.train)
            vocabulary = Vocabulary.of(text.dialogs, self.shape["min_count"])
            self.fingerprint["words"] = words
        dense = [read_dense(settings.train_dense, text.dialogs) if settings.train_dense else None]
        uses = [(text, teachable_dialogs(text.dialogs, decoder, dense[0], settings.train)[: settings.limit])]
        if settings.val:
            val = inputs.text_for_run(settings.val, words, sources)
            require_validation(val.dialogs, text.dialogs.task, decoder, settings.val)
            require_disjoint(text.dialogs, uses[0][1], val.dialogs)
            uses.append((val, np.arange(len(val.dialogs))))
            dense.append(read_dense(settings.val_dense, val.dialogs) if settings.val_dense else None)

        sources = {
            "glove": sources["glove"],
            "elmo": sources["elmo"],
            "features": str(settings.features.absolute()),
            "regions": {},
        }
        images: list[DialogImages | None] = [None] * len(uses)
        if not self.is_blind:
            stored_edges = None if self.edges == TRAINED_EDGES else self.edges
            found = inputs.images(uses, stored_edges, drop_missing=settings.drop_missing)
            stage = found[0].store.manifest.stages[REGIONS]
            sources |= {
                "regions": region_options(stage),
                "given_boxes": bool(stage.fingerprint["selection"].get("boxes")),
            }
            images = list(found)
        data = [
            DialogData.of(its_text.dialogs, vocabulary, dialogs, its_images, its_text.contextual, relevances)
            for (its_text, dialogs), its_images, relevances in zip(uses, images, dense, strict=True)
        ]
        return data, sources

    def _starting_model(self, data: DialogData) -> KBGN:
        dropout = self.settings.dropout
        if self.base:
            self.base.require_regions(data.images)
            config = msgspec.structs.replace(self.base.config, dropout=dropout)
            return KBGN(config) if self.resumes else self.base.load_model(config=config)
        text, shape = data.text, self.shape
        config = ModelConfig(
            **{name: shape[name] for name in ("preset", "decoder", "width", "word_width")},
            dropout=dropout,
            vocabulary_size=len(data.vocabulary),
            embedding_width=shape["word_width"] if text.glove is None else text.glove.shape[1],
            elmo_width=0 if text.elmo is None else text.elmo.shape[1],
            **self._vision_config(data),
        )
        model = new_model(config, text, data.vocabulary)
        if self.encoder and model.encoder.relations is not None:
            model.encoder.relations.load_state_dict(self.encoder.encoder.state_dict())
        return model

    def _vision_config(self, data: DialogData) -> dict[str, Any]:
        if data.images is None:
            return {}
        store, position = data.images.store, int(data.images.positions[data.dialogs[0]])
        shape, edge_width = RegionShape.of(store.at(position)), self.shape["width"]
        if self.encoder:
            self.encoder.require_features(store.feature_space, shape)
            edge_width = self.encoder.encoder.width
        elif data.images.edges:
            edge_width = data.images.edges.edges(position).shape[2]
        return {
            "regions": shape,
            "edge_width": edge_width,
            "imported_edges": bool(self.edges and self.edges.startswith(IMPORTED)),
            "table_shape": (store.padded_regions(position), int(np.diff(data.text.round_start).max())),
        }


def _named_edges(relations: str | None) -> tuple[TrainedEncoder | None, str | None]:
    """What --relations names: an encoder and its hash, or an import."""
    if relations is None:
        return None, None
    if "/" in relations or Path(relations).is_dir():
        encoder = TrainedEncoder.load(Path(relations).expanduser())
        return encoder, encoder.identity
    return None, IMPORTED + relations.removeprefix(IMPORTED)


def _require_same_model(start: Run, wanted: Fingerprint) -> None:
    if lines := differences({group: start.record.fingerprint[group] for group in wanted}, wanted):
        raise UserError(
            f"--init: {start.folder} differs from this run:\n" + "\n".join(lines) + "\n"
            "Leave out the flags that differ, and give features from the same detector."
        )
