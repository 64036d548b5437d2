"""Finding a dialog file's text in a store, and reading its contextual vectors."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extractors.store.hdf5 import digest, open_file, read_column
from extractors.store.manifest import Fingerprint, Manifest
from extractors.store.shards import ShardReader
from extractors.text.tokenized import TokenizedDialogs

TEXT = "text"


def stage_name(fingerprint: Fingerprint) -> str:
    """Each dialog file and choice of word vectors is a stage of its own, so one store can serve several."""
    return f"{TEXT}/{hashlib.sha256(json.dumps(fingerprint, sort_keys=True).encode()).hexdigest()[:12]}"


def text_fingerprint(dialogs_sha256: str, words: Mapping[str, str]) -> Fingerprint:
    """`words` has glove, elmo and elmo_mode."""
    return {"dialogs": {"dialogs": dialogs_sha256}, "words": dict(words)}


def contextual_fingerprint(text: TokenizedDialogs, elmo: str) -> Fingerprint:
    return {"contextual": {"sentences": f"{digest(text.words):016x}{digest(text.tokens):016x}", "elmo": elmo}}


def stages_of(manifest: Manifest, dialogs_sha256: str, words: Mapping[str, str]) -> list[str]:
    """The stages that hold this file, with the word settings that are given and any others."""
    return [
        name
        for name, stage in sorted(manifest.stages.items())
        if stage.shards
        and stage.fingerprint.get("dialogs") == {"dialogs": dialogs_sha256}
        and words.items() <= stage.fingerprint["words"].items()
    ]


def read_text(store: Path, manifest: Manifest, stage: str) -> TokenizedDialogs:
    return TokenizedDialogs.read(store / min(manifest.stages[stage].shards))


class ContextualVectors:
    """`vectors[sentence]` is (tokens, width) float16."""

    def __init__(self, shards: Iterable[Path], text: TokenizedDialogs) -> None:
        self._paths = sorted(shards)
        self._readers: dict[int, ShardReader] = {}
        self._lengths = text.lengths
        self._places = np.full((len(text.lengths), 2), -1, np.int32)  # Shard and row.
        for shard, path in enumerate(self._paths):
            with open_file(path) as file:
                for sentences in (read_column(file, name) for name in file if name.startswith("sentences_")):
                    self._places[sentences, 0], self._places[sentences, 1] = shard, np.arange(len(sentences))
        spoken = np.unique(text.spoken())
        self.missing = spoken[(self._places[spoken, 0] < 0) & (text.lengths[spoken] > 0)]

    @classmethod
    def in_store(cls, store: Path, manifest: Manifest, text: TokenizedDialogs, elmo: str) -> "ContextualVectors":
        stage = manifest.stages.get(stage_name(contextual_fingerprint(text, elmo)))
        return cls([store / shard for shard in stage.shards] if stage else [], text)

    def __getitem__(self, sentence: int) -> np.ndarray:
        shard, row = self._places[sentence].tolist()
        if shard not in self._readers:
            self._readers[shard] = ShardReader(self._paths[shard], ())
        name = f"vectors_{self._lengths[sentence]}"
        return self._readers[shard].read(row, [name])[name]


@dataclass(frozen=True)
class TextSummary:
    file: Path
    computed: bool  # False if the store had all of it. In a dry run, whether there is work to do.
    dialogs: int = 0
    rounds: int = 0
    words: int = 0
    glove_words: int | None = None  # How many of the words GloVe has,
    glove_coverage: float | None = None  # and their share of all uses.

    @classmethod
    def of(cls, file: Path, shard: Path, *, computed: bool) -> "TextSummary":
        with open_file(shard) as h5:
            counts, sizes = read_column(h5, "counts"), (len(h5["image"]), len(h5["question"]))
            if "in_glove" not in h5:
                return cls(file, computed, *sizes, len(counts))
            found = read_column(h5, "in_glove")
        return cls(file, computed, *sizes, len(counts), int(found.sum()), float(counts[found].sum() / counts.sum()))
