"""The text stage from end to end: check, plan, run, record."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from extractors.devices import Hardware
from extractors.disk import human_bytes, require_space
from extractors.store.manifest import Fingerprint
from extractors.store.shards import ShardTarget, file_sha256
from extractors.store.writer import StoreWriter
from extractors.text.dialogs import read_dialogs
from extractors.text.settings import NONE, TextSettings
from extractors.text.sources import ElmoSource, GloveSource
from extractors.text.stage import DialogTask, extract_contextual, extract_text, load_elmo
from extractors.text.stored import (
    TEXT,
    ContextualVectors,
    TextSummary,
    contextual_fingerprint,
    read_text,
    stage_name,
    text_fingerprint,
)
from extractors.text.tokenized import TokenizedDialogs
from workflows.filling import fill_stages
from workflows.runner import Model, Runner

log = logging.getLogger(__name__)

_SENTENCES_PER_SHARD = 8192


class TextJob:
    """Making one checks that the inputs exist, before the store is touched."""

    def __init__(self, settings: TextSettings, files: Sequence[Path], hardware: Hardware) -> None:
        self.hardware = hardware
        self.glove, self.elmo = GloveSource.of(settings.glove), ElmoSource.of(settings.elmo)
        self.is_contextual = settings.elmo_mode == "contextual"
        mode = NONE if self.elmo.given == NONE else "contextual" if self.is_contextual else "static"
        words = {"glove": self.glove.identity, "elmo": self.elmo.identity, "elmo_mode": mode}
        self.fingerprints = {file: text_fingerprint(file_sha256(file), words) for file in files}
        self._stages: set[str] = set()

    def run(
        self, store: StoreWriter, runner: Runner, *, dry_run: bool = False, prune: bool = False
    ) -> list[TextSummary]:
        targets = {file: self._open(store, fingerprint) for file, fingerprint in self.fingerprints.items()}
        stages = {file: store.manifest.stages[target.stage] for file, target in targets.items()}
        for file, stage in stages.items():
            stage.about = {"file": file.name, "glove": self.glove.given, "elmo": self.elmo.given}
        unfinished = {file for file, stage in stages.items() if not stage.shards}
        tasks = {targets[file].stage: DialogTask(file.absolute(), targets[file]) for file in sorted(unfinished)}
        if tasks and (dry_run or self.glove.needs_download() or self.elmo.needs_download()):
            for task in tasks.values():  # A bad file should not have to wait for gigabytes to arrive.
                read_dialogs(task.path)
        if tasks and not dry_run:
            self._compute(store, runner, partial(extract_text, self.glove.file()), list(tasks.values()), "file")
        summaries = []
        for file, stage in stages.items():
            if not stage.shards:
                summaries.append(TextSummary(file, computed=True))
                continue
            if self.is_contextual:
                text = read_text(store.path, store.manifest, targets[file].stage)
                unfinished |= {file} if self.add_contextual(store, runner, text, dry_run) else set()
            summaries.append(TextSummary.of(file, store.path / min(stage.shards), computed=file in unfinished))
        if not dry_run:
            store.save_manifest()
            if prune:
                for name in [name for name in store.manifest.stages if name.startswith(f"{TEXT}/")]:
                    if name not in self._stages:
                        store.delete_stage(name)
        return summaries

    @cached_property
    def _model(self) -> Model:
        return Model(partial(load_elmo, self.elmo.files(), self.hardware.device))

    def _open(self, store: StoreWriter, fingerprint: Fingerprint) -> ShardTarget:
        name = stage_name(fingerprint)
        store.open_stage(name, fingerprint)
        self._stages.add(name)
        return ShardTarget(store.path, name, fingerprint, self.hardware.device, "float32")

    def add_contextual(self, store: StoreWriter, runner: Runner, text: TokenizedDialogs, dry_run: bool = False) -> bool:
        """Returns whether any sentence was missing."""
        target = self._open(store, contextual_fingerprint(text, self.elmo.identity))
        missing = ContextualVectors.in_store(store.path, store.manifest, text, self.elmo.identity).missing
        if len(missing):
            files = self.elmo.files()
            assert files
            needed = int(text.lengths[missing].sum()) * 2 * files.read_options().lstm.projection_dim * 2
            log.info("Contextual ELMo for %d sentences needs %s.", len(missing), human_bytes(needed))
            if not dry_run:
                require_space(store.path, needed)
                words = text.word_list()
                rows = zip(missing.tolist(), text.tokens[missing].tolist(), strict=True)
                sentences = [(number, [words[word] for word in row if word >= 0]) for number, row in rows]
                sentences.sort(key=lambda numbered: numbered[1])  # So that shared prefixes meet in one task.
                self._compute(store, runner, partial(extract_contextual, target), sentences, "sentence")
        return bool(len(missing))

    def _compute(
        self, store: StoreWriter, runner: Runner, task: Callable[..., Any], items: list[Any], unit: str
    ) -> None:
        fill_stages(store, runner.run(self._model, task, items, task_size=_SENTENCES_PER_SHARD, unit=unit))
