"""EvalAI's ranks file: for each round, the rank of each option. Imports no torch."""

from collections import defaultdict, deque
from pathlib import Path

import msgspec
import numpy as np

from extractors.archives import read_json
from extractors.disk import write_atomically
from extractors.errors import UserError
from extractors.text.rounds import Rounds
from kbgn.metrics import Ranking


class _Entry(msgspec.Struct, gc=False):
    image_id: int | str
    round_id: int  # From 1.
    ranks: list[int]


def _keys(dialogs: Rounds, rounds: np.ndarray) -> list[tuple[int | str, int]]:
    of_round = dialogs.dialog_of(rounds)
    round_ids = 1 + rounds - dialogs.round_start[of_round]
    return list(zip(map(dialogs.image_id, of_round.tolist()), round_ids.tolist(), strict=True))


def write_ranks(path: Path, ranking: Ranking, dialogs: Rounds) -> None:
    rows = zip(_keys(dialogs, ranking.rounds), ranking.ranks, dialogs.option_counts()[ranking.rounds], strict=True)
    write_atomically(path, msgspec.json.encode([_Entry(*key, ranks[:count].tolist()) for key, ranks, count in rows]))


def read_ranks(path: Path, dialogs: Rounds) -> Ranking:
    """It must rank every round that has options. Dialogs about one image are matched in their order."""
    entries: dict[tuple[str, int], deque[list[int]]] = defaultdict(deque)
    for entry in read_json(path, list[_Entry], "a list of objects with image_id, round_id and ranks"):
        entries[str(entry.image_id), entry.round_id].append(entry.ranks)
    counts = dialogs.option_counts()
    rounds = np.flatnonzero(counts)
    ranks = np.full((len(rounds), counts.max()), counts.max(), np.int16)
    keys = [(str(image), round_id) for image, round_id in _keys(dialogs, rounds)]
    for row, key, count in zip(ranks, keys, counts[rounds].tolist(), strict=True):
        place = "image {}, round {}".format(*key)
        if not entries[key]:
            raise UserError(f"{path} has no entry for {place}. Give the dialogs that it ranks; round_id counts from 1.")
        given = entries[key].popleft()
        if sorted(given) != list(range(1, count + 1)):
            raise UserError(f"{path}, {place}: ranks must hold each of 1 to {count} once. Correct the file.")
        row[:count] = given
    for key in keys:
        if entries[key]:
            raise UserError("{} ranks image {}, round {} twice. Keep one entry.".format(path, *key))
    return Ranking(rounds, ranks)
