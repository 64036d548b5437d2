"""What the commands print."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from extractors.disk import free_bytes, human_bytes
from extractors.store.index import REGIONS
from extractors.store.manifest import Stage
from extractors.store.reader import FeatureStore
from extractors.store.skipped import SKIPPED, read_skipped
from extractors.text.stored import TextSummary
from workflows.extract import ExtractSummary
from workflows.regions import RegionSummary
from workflows.settings import ExtractSettings

if TYPE_CHECKING:
    from kbgn.training.loop import TrainSummary


def describe_extraction(summary: ExtractSummary, settings: ExtractSettings) -> str:
    lines = [_text_line(text, settings) for text in summary.text]
    if summary.regions:
        lines += _region_lines(summary.regions, settings)
    if edges := summary.relations:
        done = f"to compute, in {human_bytes(edges.bytes_needed)}" if settings.dry_run else "computed now"
        lines.append(f"Edges for {edges.stored} pictures ({edges.computed} {done}).")
    elif summary.regions and not settings.dry_run:
        lines.append("The relationship encoder's inputs are stored; for edges, add --relations with a trained encoder.")
    return "\n".join(lines)


def _text_line(text: TextSummary, settings: ExtractSettings) -> str:
    state = "already stored" if not text.computed else "to compute" if settings.dry_run else "computed now"
    if not text.dialogs:
        return f"{text.file}: {state}."
    line = f"{text.file}: {text.dialogs} dialogs, {text.rounds} rounds, {text.words} words ({state})."
    if text.glove_coverage is not None:
        line += f" GloVe has {text.glove_words} of the words, {text.glove_coverage:.1%} of their uses."
    return line


def _region_lines(regions: RegionSummary, settings: ExtractSettings) -> list[str]:
    skipped = _skipped(regions.skipped)
    if settings.dry_run:
        lines = [
            f"{regions.found} images found: {regions.computed} to compute, {skipped} so far.",
            f"That needs {human_bytes(regions.bytes_needed)} in {settings.out}, "
            f"where {human_bytes(free_bytes(settings.out))} is free. Nothing was written.",
        ]
    else:
        lines = [
            f"{regions.found} images found: {regions.stored} stored in {settings.out} "
            f"({regions.computed} computed now), {skipped}."
        ]
        if regions.skipped:
            lines.append(f"{settings.out / SKIPPED} lists the skipped files and what to do about each.")
    if regions.absent:
        fate = ("would be pruned" if settings.dry_run else "were pruned") if settings.prune else "are kept"
        lines.append(f"{regions.absent} earlier images are not among this run's and {fate}.")
    return lines


def _skipped(causes: Mapping[str, int]) -> str:
    counts = ", ".join(f"{count} {cause}" for cause, count in sorted(causes.items()))
    return f"{sum(causes.values())} skipped" + (f" ({counts})" if causes else "")


def describe_store(path: Path) -> str:
    store = FeatureStore(path)
    lines = [f"{path}: store format {store.manifest.format}"]
    for name, stage in store.manifest.stages.items():
        lines += [f"{name}:", *(f"  {line}" for line in _stage_lines(stage))]
        if name == REGIONS:
            skips = _skipped(Counter(skip.cause for skip in read_skipped(path)))
            lines.append(f"  images: {len(store)} stored, {skips}, {store.unfinished()} still to do")
            if len(store):
                arrays = store.locate(0)[0].row_arrays
                lines += [f"  {key}: {array.shape} {array.dtype}" for key, array in arrays.items()]
    return "\n".join(lines)


def _stage_lines(stage: Stage) -> list[str]:
    lines = [
        f"{key}: {value}" for group in stage.fingerprint.values() for key, value in group.items() if value is not None
    ]
    lines += [f"file: {stage.about['file']}"] if "file" in stage.about else []
    shards = stage.shards.values()
    made_on = ", ".join(sorted({f"{shard.device} in {shard.precision}" for shard in shards}))
    size = human_bytes(sum(shard.bytes for shard in shards))
    return [*lines, f"shards: {len(shards)}, {size}" + (f", computed on {made_on}" if made_on else "")]


_METRIC_NAMES = {"mrr": "MRR", "r1": "R@1", "r5": "R@5", "r10": "R@10", "mean_rank": "Mean rank", "ndcg": "NDCG"}


def describe_metrics(metrics: Mapping[str, float], *, as_json: bool = False) -> str:
    if as_json:
        return json.dumps(metrics)
    return ", ".join(
        f"{_METRIC_NAMES.get(name, name.replace('_', ' '))} {value:.4f}" for name, value in metrics.items()
    )


def describe_training(summary: "TrainSummary") -> str:
    best = f" Epoch {summary.best_epoch} was best: {describe_metrics(summary.metrics)}." if summary.metrics else ""
    return f"{summary.out} has finished its {summary.steps} steps.{best}"
