"""The text stage from end to end: check, plan, run, record."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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

    def __init__(self, settings: TextSettings, files: Sequence[Path]) -> None:
        self.glove, self.elmo = GloveSource.of(settings.glove), ElmoSource.of(settings.elmo)
        self.is_contextual = settings.elmo_mode == "contextual"
        mode = NONE if self.elmo.given == NONE else "contextual" if self.is_contextual else "static"
        words = {"glove": self.glove.identity, "elmo": self.elmo.identity, "elmo_mode": mode}
        self.fingerprints = {file: text_fingerprint(file_sha256(file), words) for file in files}
        self._stages: set[str] = set()
        self._model: Model | None = None

    def run(
        self, store: StoreWriter, runner: Runner, *, dry_run: bool = False, prune: bool = False
    ) -> list[TextSummary]:
        names = {file: self._open(store, fingerprint) for file, fingerprint in self.fingerprints.items()}
        stages = {file: store.manifest.stages[name] for file, name in names.items()}
        for file, stage in stages.items():
            stage.about = {"file": file.name, "glove": self.glove.given, "elmo": self.elmo.given}
        unfinished = {file for file, stage in stages.items() if not stage.shards}
        todo = list({names[file]: file for file in sorted(unfinished)}.values())  # Copies of a file are done once.
        if dry_run or self.glove.needs_download() or self.elmo.needs_download():
            for file in todo:  # A bad file should not have to wait for gigabytes to arrive.
                read_dialogs(file)
        if todo and not dry_run:
            glove = self.glove.file()
            tasks = [DialogTask(file.absolute(), _target(store, runner, names[file])) for file in todo]
            needs = [task.path for task in tasks] + ([glove.path] if glove else [])
            self._compute(store, runner, partial(extract_text, glove), tasks, "file", needs)
        summaries = []
        for file, stage in stages.items():
            if not stage.shards:
                summaries.append(TextSummary(file, computed=True))
                continue
            if self.is_contextual:
                text = read_text(store.path, store.manifest, names[file])
                unfinished |= {file} if self.add_contextual(store, runner, text, dry_run) else set()
            summaries.append(TextSummary.of(file, store.path / min(stage.shards), computed=file in unfinished))
        if not dry_run:
            store.save_manifest()
            if prune:
                for name in [name for name in store.manifest.stages if name.startswith(f"{TEXT}/")]:
                    if name not in self._stages:
                        store.delete_stage(name)
        return summaries

    def _open(self, store: StoreWriter, fingerprint: Fingerprint) -> str:
        name = stage_name(fingerprint)
        store.open_stage(name, fingerprint)
        self._stages.add(name)
        return name

    def add_contextual(self, store: StoreWriter, runner: Runner, text: TokenizedDialogs, dry_run: bool = False) -> bool:
        """Returns whether any sentence was missing."""
        stage = self._open(store, contextual_fingerprint(text, self.elmo.identity))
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
                self._compute(
                    store, runner, partial(extract_contextual, _target(store, runner, stage)), sentences, "sentence", []
                )
        return bool(len(missing))

    def _compute(
        self,
        store: StoreWriter,
        runner: Runner,
        task: Callable[..., Any],
        items: list[Any],
        unit: str,
        needs: list[Path],
    ) -> None:
        files = self.elmo.files()
        self._model = self._model or Model(partial(load_elmo, files, runner.hardware.device))
        model = replace(self._model, needs=(*needs, *([files.weights] if files else [])))
        fill_stages(store, runner.run(model, task, items, task_size=_SENTENCES_PER_SHARD, unit=unit))


def _target(store: StoreWriter, runner: Runner, stage: str) -> ShardTarget:
    return ShardTarget(store.path, stage, store.manifest.stages[stage].fingerprint, runner.hardware.device, "float32")
