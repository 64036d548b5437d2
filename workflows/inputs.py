"""Getting a model's inputs ready: finding them in the store, and first running whichever stage is missing."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extractors.errors import UserError
from extractors.images.ids import IMPORTED
from extractors.regions.stage import region_options
from extractors.relations.inputs import require_graph_size
from extractors.relations.stored import StoredEdges
from extractors.settings import flag
from extractors.store.index import REGIONS
from extractors.store.manifest import Manifest, manifest_or_empty, require_same_features
from extractors.store.reader import FeatureStore
from extractors.store.shards import file_sha256
from extractors.text.dialogs import read_dialogs
from extractors.text.settings import AUTO, NONE
from extractors.text.sources import ElmoSource, GloveSource
from extractors.text.stored import ContextualVectors, read_text, stages_of
from extractors.text.tokenized import TokenizedDialogs, tokenize_dialogs
from kbgn.data.images import DialogImages, locate_images
from kbgn.processes import Processes
from workflows import extract
from workflows.settings import ExtractSettings
from workflows.text import TextJob

log = logging.getLogger(__name__)


class Text(NamedTuple):
    file: Path
    dialogs: TokenizedDialogs
    contextual: ContextualVectors | None


class Inputs:
    """Under torchrun every process makes the same calls, and only the first extracts."""

    def __init__(self, settings: ExtractSettings, processes: Processes) -> None:
        self.settings, self.processes = settings, processes
        self.sha256 = cache(file_sha256)
        self._regions: extract.RegionJob | None = None

    def typed_words(self) -> dict[str, str]:
        """The word settings that the flags insist on."""
        settings, words = self.settings, {}
        if settings.glove != AUTO:
            words["glove"] = GloveSource.of(settings.glove).identity
        if settings.elmo != AUTO:
            words["elmo"] = ElmoSource.of(settings.elmo).identity
        if settings.elmo_mode != AUTO and settings.elmo != NONE:
            words["elmo_mode"] = settings.elmo_mode
        return words

    def text_with_vectors(self, file: Path) -> tuple[Text, dict[str, str], dict[str, str]]:
        """For a new run. Also gives the identities of its word vectors, and where they came from."""
        typed = self.typed_words()
        if not self._stages(file, typed):
            self._extract_text(file, self.settings)
        manifest, names = self._manifest(), self._stages(file, typed)
        stages = [manifest.stages[name] for name in names]
        if len(stages) > 1:
            choices = (stage.fingerprint["words"] | stage.about for stage in stages)
            lines = [f"  --glove {c['glove']} --elmo {c['elmo']} --elmo-mode {c['elmo_mode']}" for c in choices]
            raise UserError(
                f"{self.settings.out} holds {file} with several sets of word vectors:\n"
                + "\n".join(line.removesuffix(" --elmo-mode none") for line in lines)
                + "\nChoose one with those flags."
            )
        words, sources = stages[0].fingerprint["words"], stages[0].about
        log.info("Word vectors: GloVe %s, ELMo %s (%s).", sources["glove"], sources["elmo"], words["elmo_mode"])
        dialogs = read_text(self.settings.out, manifest, names[0])
        return self._with_contextual(file, dialogs, words, sources), words, sources

    def text_for_run(self, file: Path, words: dict[str, str], sources: dict[str, Any]) -> Text:
        """A run has its own static vectors, so any tokens will do."""
        if names := self._stages(file, {}):
            return self._with_contextual(file, read_text(self.settings.out, self._manifest(), names[0]), words, sources)
        return self._with_contextual(file, tokenize_dialogs(read_dialogs(file)), words, sources)

    def scan_images(self) -> dict[str, Any]:
        """Checks --images and the weights, or else the store. Returns the feature space that the images will have."""

        def scan() -> dict[str, Any]:
            self._regions = extract.RegionJob(self.settings)
            return self._regions.fingerprint["feature_space"]

        if self.settings.images:
            return self.processes.on_first(scan)
        stage = self._manifest().stages.get(REGIONS)
        if not (stage and stage.shards):
            raise UserError(
                f"{self.settings.out} has no image features. Name a store with --features, or add --images."
            )
        return stage.fingerprint["feature_space"]

    def require_flags_fit_store(self, typed: dict[str, Any]) -> None:
        """Without --images, a detector flag can only say which features the user believes the store to have."""
        if not self.settings.images:
            stored = region_options(self._manifest().stages[REGIONS])
            for name in ("detector", "min_size", "max_size", "ignore_orientation", "regions", "proposals"):
                if name in typed:
                    require_same_features(
                        str(self.settings.out), {flag(name): stored.get(name)}, {flag(name): typed[name]}
                    )

    def images(
        self, uses: Sequence[tuple[Text, np.ndarray]], edges: str | None, *, drop_missing: bool
    ) -> list[DialogImages]:
        """For each file's dialogs in use. `edges` names the encoder or import whose stored edges may be taken."""

        def extract_named() -> None:
            assert self._regions
            self._regions.keep_named(
                (text.dialogs.image_name(dialog), bool(text.dialogs.numbered[dialog]))
                for text, dialogs in uses
                for dialog in dialogs.tolist()
            )
            extract.run_regions(self._regions)

        if self.settings.images:
            self.processes.on_first(extract_named)
        store = FeatureStore(self.settings.out, self._manifest())
        found = [locate_images(store, text.dialogs, dialogs, text.file, drop=drop_missing) for text, dialogs in uses]
        positions = np.unique(np.concatenate(found))
        positions = positions[positions >= 0].tolist()
        require_graph_size(max(map(store.padded_regions, positions)))
        stored = _stored_edges(store, edges, positions)
        return [DialogImages(store, its_positions, stored) for its_positions in found]

    def _manifest(self) -> Manifest:
        return manifest_or_empty(self.settings.out)

    def _stages(self, file: Path, words: dict[str, str]) -> list[str]:
        def usable() -> list[str]:
            manifest, store = self._manifest(), self.settings.out
            names = stages_of(manifest, self.sha256(file), words)
            return [name for name in names if (store / min(manifest.stages[name].shards)).exists()]

        return self.processes.on_first(usable)

    def _extract_text(self, file: Path, settings: ExtractSettings, dialogs: TokenizedDialogs | None = None) -> None:
        def run() -> None:
            job = TextJob(settings, [file])
            with extract.store_and_runner(settings) as (store, runner):
                if dialogs is None:
                    job.run(store, runner)
                else:
                    job.add_contextual(store, runner, dialogs)

        self.processes.on_first(run)

    def _with_contextual(
        self, file: Path, dialogs: TokenizedDialogs, words: dict[str, str], sources: dict[str, Any]
    ) -> Text:
        def stored() -> ContextualVectors:
            return ContextualVectors.in_store(self.settings.out, self._manifest(), dialogs, words["elmo"])

        if words["elmo_mode"] != "contextual":
            return Text(file, dialogs, None)
        vectors = stored()
        if self.processes.on_first(lambda: len(vectors.missing)):
            elmo = elmo_of_run(self.settings.elmo, words, sources).given
            self._extract_text(file, self.settings.to(ExtractSettings, glove=NONE, elmo=elmo), dialogs)
            vectors = stored()
        return Text(file, dialogs, vectors)


def elmo_of_run(typed: str, words: dict[str, str], sources: dict[str, Any]) -> ElmoSource:
    source = ElmoSource.of(sources["elmo"] if typed == AUTO else typed)
    if source.identity != words["elmo"]:
        raise UserError(f"{source.given} is not the ELMo that the run uses. Name that one's folder with --elmo.")
    return source


def _stored_edges(store: FeatureStore, wanted: str | None, positions: list[int]) -> StoredEdges | None:
    if wanted is None:
        return None
    stored = StoredEdges(store)
    if stored.encoder == wanted and all(position in stored for position in positions):
        log.info("Using the edges stored in %s.", store.path)
        return stored
    if wanted.startswith(IMPORTED):
        raise UserError(
            f"--relations: {wanted.removeprefix(IMPORTED)} is not a folder, and {store.path} has no imported edges of "
            "that name for every image. Give an encoder's folder, or add the edges with `pipeline import`."
        )
    return None
