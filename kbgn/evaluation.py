"""Scoring every option of every round. R rounds, K options."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from extractors.devices import to_device
from extractors.errors import UserError
from extractors.progress import progress_bar
from extractors.tables import blocks
from kbgn.data.batches import sentence_tree
from kbgn.data.dialogs import DialogData, TrainingData
from kbgn.data.loading import load_batches
from kbgn.metrics import Ranking, ranks_of
from kbgn.model.kbgn import KBGN
from kbgn.processes import Processes

Ranker = Literal["disc", "gen"]
_DIALOGS_PER_PASS = {"cpu": 16, "cuda": 64}
_SENTENCES_PER_PASS = {"cpu": 3000, "cuda": 50_000}


def encode_sentences(model: KBGN, tokens: np.ndarray, lengths: np.ndarray) -> Tensor:
    """The discriminative decoder's vector for each: (sentences, D). Sorting brings shared prefixes into one pass."""
    assert model.disc is not None
    distinct, spread = np.unique(np.c_[tokens, lengths], axis=0, return_inverse=True)
    trees = (
        sentence_tree(part[:, :-1], part[:, -1]) for part in blocks(distinct, _SENTENCES_PER_PASS[model.device.type])
    )
    encoded = torch.cat([model.disc.encode(model.words, to_device(tree, model.device)) for tree in trees])
    return encoded[torch.from_numpy(spread.reshape(-1)).to(model.device)]


def _disc_scorer(model: KBGN, data: DialogData, rounds: np.ndarray) -> Callable[[Tensor, np.ndarray], Tensor]:
    """Encodes each distinct option once, whichever rounds it is offered in."""
    is_option = np.zeros(len(data.text.lengths), bool)
    for part in blocks(rounds, 10_000):
        is_option[data.options(part)[0]] = True
    encoded, number = encode_sentences(model, *data.tokens(np.flatnonzero(is_option))), is_option.cumsum() - 1

    def score(knowledge: Tensor, options: np.ndarray) -> Tensor:
        assert model.disc is not None
        return model.disc.scores(knowledge, encoded, to_device(torch.from_numpy(number[options]), model.device))

    return score


def _gen_scorer(model: KBGN, data: DialogData) -> Callable[[Tensor, np.ndarray], Tensor]:
    def score(knowledge: Tensor, options: np.ndarray) -> Tensor:
        assert model.gen is not None
        replies = data.replies(options.flatten(), np.indices(options.shape)[0].flatten(), len(options))
        return model.gen.log_probabilities(model.words, knowledge, to_device(replies, model.device)).view(options.shape)

    return score


def score_options(model: KBGN, data: DialogData, ranker: Ranker, processes: Processes) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rounds that have options, and their (R, K) scores, with padding at minus infinity."""
    counts = data.text.option_counts()
    rounds = np.intersect1d(data.rounds(data.dialogs)[0], np.flatnonzero(counts))
    scores = np.full((len(rounds), counts[rounds].max()), -np.inf, np.float32)
    mine = processes.share(np.unique(data.text.dialog_of(rounds)))
    for part in processes.gather(list(_score_dialogs(model, data, ranker, mine, processes))):
        for numbers, values in part:
            scores[np.searchsorted(rounds, numbers), : values.shape[1]] = values
    return rounds, scores


def _score_dialogs(
    model: KBGN, data: DialogData, ranker: Ranker, dialogs: np.ndarray, processes: Processes
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if not len(dialogs):
        return
    counts, kind = data.text.option_counts(), model.device.type
    batches = blocks(dialogs, _DIALOGS_PER_PASS[kind])
    model.eval()
    bar = progress_bar(len(dialogs), "dialog", label="Evaluating", delay=2, shown=processes.is_first)
    with bar, torch.no_grad(), processes.precision():
        all_rounds = data.rounds(dialogs)[0]
        all_rounds = all_rounds[counts[all_rounds] > 0]
        score = _disc_scorer(model, data, all_rounds) if ranker == "disc" else _gen_scorer(model, data)
        for batch, context in zip(batches, load_batches(data.context, batches, model.device), strict=True):
            knowledge = model.encode(context).knowledge.flatten(0, 1)
            rounds, places = data.rounds(batch)
            step = max(1, _SENTENCES_PER_PASS[kind] // counts[rounds].max())
            for part in blocks(np.flatnonzero(counts[rounds]), step):
                options, valid = data.options(rounds[part])
                scores = score(knowledge[torch.from_numpy(places[part])], options).float().cpu().numpy()
                if not np.isfinite(scores).all():
                    raise UserError("The model gave scores that are not finite. Try --precision float32.")
                yield rounds[part], np.where(valid, scores, -np.inf)
            bar.update(len(batch))


def rank_options(model: KBGN, data: DialogData, ranker: Ranker, processes: Processes) -> Ranking:
    rounds, scores = score_options(model, data, ranker, processes)
    return Ranking(rounds, ranks_of(scores))


def reply_loss(model: KBGN, data: DialogData, processes: Processes) -> float:
    """The generative decoder's cross-entropy per token, for dialogs that have no options to rank."""
    teaching = TrainingData(data, "gen")
    rounds = data.rounds(data.dialogs)[0]
    items = np.searchsorted(data.dialogs, np.unique(data.text.dialog_of(rounds[teaching.taught["gen"][rounds]])))
    total = tokens = 0.0
    model.eval()
    with torch.no_grad(), processes.precision():
        for part in blocks(processes.share(items), _DIALOGS_PER_PASS[model.device.type]):
            batch = to_device(teaching.batch(part, part), model.device)
            assert model.gen is not None and batch.replies
            knowledge = model.encode(batch.context).knowledge.flatten(0, 1)
            total -= model.gen.log_probabilities(model.words, knowledge, batch.replies).sum().item()
            tokens += batch.token_count
    total, tokens = np.sum(processes.gather((total, tokens)), axis=0)
    return float(total / tokens)
