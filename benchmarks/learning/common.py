"""Running several small trainings side by side, and summing up their seeds."""

import json
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import pipeline
from benchmarks.measure import print_table
from extractors.prefetch import usable_cores

SEEDS = (0, 1, 2)


def side_by_side(function, jobs):
    """One thread for each: small models gain little from more."""
    cores = usable_cores()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _one_thread) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


def _one_thread():
    os.environ["OMP_NUM_THREADS"] = "1"
    import torch

    torch.set_num_threads(1)


def accuracy_by_kind(run, dialogs, **options):
    """R@1 for each `kind` of round in a JSON Lines file."""
    metrics = pipeline.evaluate(run, dialogs=dialogs, ranks=run / "ranks.json", **options)
    rounds = [
        each for line in dialogs.read_text().splitlines() for each in json.loads(line)["rounds"] if "options" in each
    ]
    hits = defaultdict(list)
    for each, entry in zip(rounds, json.loads((run / "ranks.json").read_text()), strict=True):
        hits[each["kind"]].append(entry["ranks"][each["options"].index(each["answer"])] == 1)
    return {kind: np.mean(hits[kind]) for kind in sorted(hits)} | {"all": metrics["r1"]}


def print_spreads(results):
    """`results` pairs a model's name with one seed's accuracies. Cells are the mean, lowest and highest, in percent."""
    by_model = defaultdict(list)
    for name, accuracies in results:
        by_model[name].append(accuracies)
    kinds = list(results[0][1])
    rows = []
    for name, seeds in by_model.items():
        columns = [100 * np.array([seed[kind] for seed in seeds]) for kind in kinds]
        rows.append([name, *(f"{c.mean():.1f} ({c.min():.1f} to {c.max():.1f})" for c in columns)])
    print_table(["Model", *kinds], rows)
