"""What the model attended to in each round of one dialog: the numbers behind the paper's Figures 7 and 8."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from extractors.devices import to_device
from extractors.text.tokens import detokenize
from kbgn.chat import Answer
from kbgn.data.dialogs import DialogData
from kbgn.evaluation import Ranker, score_options
from kbgn.model.kbgn import KBGN
from kbgn.model.storage import Stored
from kbgn.processes import Processes

_TOP_ANSWERS = 5


@dataclass(frozen=True)
class Side:
    """One modality in one round. The bridges run from each of its nodes to each of the other's."""

    attention: np.ndarray  # (nodes,): mu of Eq. 13 or, with no bridge, eta of Eq. 11.
    gamma: np.ndarray | None  # (nodes, others): Eq. 5.
    delta: np.ndarray | None  # (nodes, others): Eq. 7.


@dataclass(frozen=True)
class ExplainedRound:
    query: str
    truth: str | None
    history: list[str]
    vision: Side | None
    text: Side
    vision_share: float | None  # Of Eq. 17's gate, leaving out the query's part.
    answers: list[Answer]  # The best options or, with none, the best written answers.


@torch.no_grad()
def explain_dialog(model: KBGN, data: DialogData, dialog: int, ranker: Ranker) -> list[ExplainedRound]:
    text, processes = data.text, Processes(model.device)
    rounds, targets, data = text.rounds_of(dialog), text.targets(), replace(data, dialogs=np.array([dialog]))
    context = data.context(data.dialogs)
    with processes.precision():
        encoded = model.eval().encode(to_device(context, model.device))
    regions = int(context.regions.valid.sum()) if context.regions else 0
    scores = {}
    if text.option_counts()[rounds].any():
        scores = dict(zip(*score_options(model, data, ranker, processes), strict=True))

    def say(*sentences: int) -> str:
        return " ".join(detokenize(text.sentence(number)) for number in sentences if number >= 0)

    def best_answers(t: int) -> list[Answer]:
        if rounds[t] in scores:
            options, values = text.options_of(rounds[t]), scores[rounds[t]]
            best = np.argsort(-values[: len(options)], kind="stable")[:_TOP_ANSWERS]
            return [Answer(say(options[place]), float(values[place])) for place in best]
        written = model.gen.write(model.words, encoded.knowledge[0, t], _TOP_ANSWERS) if model.gen else []
        return [Answer(detokenize(data.vocabulary.words[word] for word in reply), score) for reply, score in written]

    lines = [say(text.caption[dialog]), *(say(text.question[number], text.answer[number]) for number in rounds)]
    explained = []
    for t, number in enumerate(rounds):
        share = None
        if encoded.vision and encoded.gate is not None:
            _, vision, history = (part.sum().item() for part in encoded.gate[0, t].chunk(3))
            share = vision / (vision + history)
        explained.append(
            ExplainedRound(
                lines[t + 1] if text.task == "question" else say(text.question[number]),
                say(targets[number]) if targets[number] >= 0 else None,
                lines[: t + 1],
                _side(encoded.vision, t, regions, t + 1) if encoded.vision and regions else None,
                _side(encoded.text, t, t + 1, regions),
                share,
                best_answers(t),
            )
        )
    return explained


def _side(stored: Stored, t: int, nodes: int, others: int) -> Side:
    bridges = (stored.bridge.selection, stored.bridge.weights) if stored.bridge and others else (None, None)
    gamma, delta = (None if weights is None else weights[0, t, :nodes, :others].cpu().numpy() for weights in bridges)
    return Side(stored.attention[0, t, :nodes].cpu().numpy(), gamma, delta)
