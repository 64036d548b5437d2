"""What the loop needs to train KBGN: a starting model, the dialogs to learn from, and validation."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from extractors.errors import UserError
from extractors.relations.trained import TrainedEncoder
from extractors.text.dense import Relevances
from extractors.text.rounds import Task
from extractors.text.tokenized import TokenizedDialogs
from kbgn.data.dialogs import DialogData, TrainingData, taught_rounds
from kbgn.data.vocabulary import UNKNOWN, Vocabulary
from kbgn.evaluation import Ranker, rank_options, reply_loss
from kbgn.metrics import metrics_of
from kbgn.model.config import ModelConfig
from kbgn.model.kbgn import KBGN
from kbgn.processes import Processes
from kbgn.settings import Decoder
from kbgn.training.loop import Lesson

log = logging.getLogger(__name__)

_ANSWERS_KEPT = 20_000


def new_model(config: ModelConfig, text: TokenizedDialogs, vocabulary: Vocabulary) -> KBGN:
    """With the text's word vectors. The special words start at random, and have no ELMo part."""
    model = KBGN(config)
    numbers = vocabulary.numbers(text.word_list())
    is_known = numbers != UNKNOWN
    with torch.no_grad():
        for table, rows in ((model.words.embedding.weight, text.glove), (model.words.elmo, text.elmo)):
            if rows is not None:
                table[torch.from_numpy(numbers[is_known])] = torch.from_numpy(rows[is_known])
    return model


def teachable_dialogs(
    text: TokenizedDialogs, decoder: Decoder, relevances: Relevances | None, file: Path
) -> np.ndarray:
    """Those in which each decoder has a round to learn from."""
    taught = taught_rounds(text, decoder, relevances).values()
    dialogs = np.flatnonzero(np.all([np.add.reduceat(rounds, text.round_start[:-1]) for rounds in taught], axis=0))
    wanted = "an answer" if decoder == "gen" else "options and a true answer"
    if not len(dialogs):
        advice = (
            "Give dialogs with answers."
            if decoder == "gen"
            else "Add options with `pipeline candidates`, or use --decoder gen."
        )
        raise UserError(f"No round in {file} has {wanted}. {advice}")
    if len(dialogs) < len(text) and relevances is None:
        log.warning("%d dialogs in %s have no round with %s, and are left out.", len(text) - len(dialogs), file, wanted)
    return dialogs


def require_validation(val: TokenizedDialogs, task: Task, decoder: Decoder, file: Path) -> None:
    if val.task != task:
        raise UserError(f"--train is for predicting {task}s, and {file} for {val.task}s. Give files of one task.")
    if (val.gt_index < 0).all():
        teachable_dialogs(val, "disc" if decoder == "disc" else "gen", None, file)


def require_disjoint(train: TokenizedDialogs, used: np.ndarray, val: TokenizedDialogs) -> None:
    """A dialog is the same if its image, caption and questions are."""

    def keys(text: TokenizedDialogs, dialogs: np.ndarray) -> set[tuple[str, ...]]:
        sentences = ([text.caption[d], *text.question[text.rounds_of(d)]] for d in dialogs.tolist())
        return {
            (text.image_name(dialog), *(" ".join(text.sentence(number)) for number in numbers))
            for dialog, numbers in zip(dialogs.tolist(), sentences, strict=True)
        }

    suspects = used[np.isin(train.image[used], val.image)]
    if shared := keys(train, suspects) & keys(val, np.flatnonzero(np.isin(val.image, train.image[suspects]))):
        raise UserError(
            f"{len(shared)} training dialogs are also in --val, such as that of image {min(shared)[0]}, so its "
            "figures would mean nothing. Take them out of one file, or leave out --val."
        )


def commonest_replies(data: DialogData) -> list[str]:
    """As tokens parted by spaces, for answering by ranking."""
    targets = data.text.targets()[data.rounds(data.dialogs)[0]]
    sentences, counts = np.unique(targets[targets >= 0], return_counts=True)
    return [" ".join(data.text.sentence(n)) for n in sentences[np.argsort(-counts, kind="stable")[:_ANSWERS_KEPT]]]


def dialog_lesson(
    model: KBGN, train: DialogData, val: DialogData | None, feature_space: dict[str, Any], processes: Processes
) -> Lesson:
    ranker: Ranker = "gen" if model.disc is None else "disc"

    def validate() -> dict[str, float]:
        if val is None:
            return {}
        if (val.text.gt_index[val.rounds(val.dialogs)[0]] < 0).all():
            return {"loss": reply_loss(model, val, processes)}
        metrics = metrics_of(rank_options(model, val, ranker, processes), val.text, val.relevances)
        # Dense tuning trades MRR for NDCG, so that is what then picks its best epoch.
        return {"ndcg": metrics["ndcg"]} | metrics if train.relevances and "ndcg" in metrics else metrics

    def export(folder: Path) -> None:
        if model.encoder.relations is not None:
            TrainedEncoder(model.encoder.relations, feature_space).save(folder)

    return Lesson(model, TrainingData(train, model.config.decoder), validate, export)
