"""The text stage: dialog files in, one shard each out; and, if asked, shards of contextual vectors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from extractors.store.manifest import ShardInfo
from extractors.store.shards import ShardTarget
from extractors.text.dialogs import read_dialogs
from extractors.text.elmo_files import ElmoFiles
from extractors.text.glove import GloveFile
from extractors.text.tokenized import tokenize_dialogs

if TYPE_CHECKING:
    from extractors.text.elmo import Elmo


@dataclass(frozen=True)
class DialogTask:
    path: Path
    target: ShardTarget


def load_elmo(files: ElmoFiles | None, device: str) -> Elmo | None:
    if files is None:
        return None
    from extractors.text.elmo import Elmo

    return Elmo(files, device)


def extract_text(
    glove: GloveFile | None, elmo: Elmo | None, tasks: Sequence[DialogTask], advance: Callable[[int], None]
) -> list[tuple[str, ShardInfo]]:
    """The files share one pass over GloVe, and one ELMo row for each word."""
    files = [tokenize_dialogs(read_dialogs(task.path)) for task in tasks]
    words = sorted({word for file in files for word in file.word_list()})
    tables = {}
    if glove:
        advance(0)
        tables["glove"], tables["in_glove"] = glove.read(words)
    if elmo:
        advance(0)
        tables["elmo"] = np.concatenate([np.zeros((0, elmo.width), np.float32), *elmo.mixed([[w] for w in words])])
    numbers = {word: number for number, word in enumerate(words)}
    shards = []
    for task, file in zip(tasks, files, strict=True):
        rows = [numbers[word] for word in file.word_list()]
        complete = replace(file, **{name: table[rows] for name, table in tables.items()})  # type: ignore[arg-type]
        shards.append(task.target.write(len(file), complete.columns(), {}))
        advance(1)
    return shards


def extract_contextual(
    target: ShardTarget, elmo: Elmo, sentences: Sequence[tuple[int, list[str]]], advance: Callable[[int], None]
) -> list[tuple[str, ShardInfo]]:
    """Numbered sentences in. Those of one length share a dataset, so that no padding is stored."""
    numbers, vectors = defaultdict(list), defaultdict(list)
    for (number, tokens), mixed in zip(sentences, elmo.mixed([tokens for _, tokens in sentences]), strict=True):
        numbers[f"sentences_{len(tokens)}"].append(number)
        vectors[f"vectors_{len(tokens)}"].append(mixed.astype(np.float16))
    columns = {name: np.array(values, np.int32) for name, values in numbers.items()}
    advance(len(sentences))
    return [target.write(len(sentences), columns, {name: np.stack(rows) for name, rows in vectors.items()})]
