"""VisDial's metrics, from ranks. Imports no torch."""

from dataclasses import dataclass

import numpy as np

from extractors.text.dense import Relevances
from extractors.text.rounds import Rounds


@dataclass(frozen=True)
class Ranking:
    rounds: np.ndarray  # (R,): their numbers in the dialog file, rising.
    ranks: np.ndarray  # (R, K): the rank of each option, from 1. Padding ranks last.


def ranks_of(scores: np.ndarray) -> np.ndarray:
    """(R, K), highest first. Ties fall in a fixed random order, so an answer gains nothing by being listed first."""
    shuffled = np.random.default_rng(0).permuted(np.indices(scores.shape, np.int16)[1], axis=1)
    by_score = np.argsort(-np.take_along_axis(scores, shuffled, axis=1), axis=1, kind="stable")
    ranks = np.empty(scores.shape, np.int16)
    np.put_along_axis(ranks, np.take_along_axis(shuffled, by_score, axis=1), 1 + np.arange(scores.shape[1]), axis=1)
    return ranks


def ndcg(ranks: np.ndarray, relevance: np.ndarray) -> float:
    """Of one round, over its first k places, where k is the count of relevant options."""
    count = np.count_nonzero(relevance)
    discounts = 1 / np.log2(np.arange(count) + 2)
    return float(relevance[ranks.argsort()[:count]] @ discounts / (np.sort(relevance)[::-1][:count] @ discounts))


def metrics_of(ranking: Ranking, dialogs: Rounds, relevances: Relevances | None = None) -> dict[str, float]:
    """Fractions, and the mean rank. Empty for the test split, whose answers are private."""
    truth = dialogs.gt_index[ranking.rounds]
    ranks = ranking.ranks[truth >= 0, truth[truth >= 0]].astype(np.float64)
    metrics = {}
    if len(ranks):
        metrics = {"mrr": (1 / ranks).mean(), **{f"r{k}": (ranks <= k).mean() for k in (1, 5, 10)}}
        metrics["mean_rank"] = ranks.mean()
    annotated = [
        (row, relevances[n]) for row, n in enumerate(ranking.rounds.tolist()) if relevances and n in relevances
    ]
    if annotated:
        metrics["ndcg"] = np.mean([ndcg(ranking.ranks[row, : len(values)], values) for row, values in annotated])
    return {name: float(value) for name, value in metrics.items()}
