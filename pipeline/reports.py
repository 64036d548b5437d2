"""What the commands print."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from extractors.disk import free_bytes, human_bytes
from extractors.store.index import REGIONS
from extractors.store.manifest import Stage
from extractors.store.reader import FeatureStore
from extractors.store.skipped import SKIPPED, read_skipped
from workflows.extract import ExtractSummary
from workflows.regions import RegionSummary
from workflows.settings import ExtractSettings


def describe_extraction(summary: ExtractSummary, settings: ExtractSettings) -> str:
    return "\n".join(_region_lines(summary.regions, settings))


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
    shards = stage.shards.values()
    made_on = ", ".join(sorted({f"{shard.device} in {shard.precision}" for shard in shards}))
    size = human_bytes(sum(shard.bytes for shard in shards))
    return [*lines, f"shards: {len(shards)}, {size}" + (f", computed on {made_on}" if made_on else "")]
