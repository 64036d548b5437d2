"""One `extract` run: every stage that its settings ask for, on one cluster and under one lock."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from extractors.devices import Hardware, choose_hardware
from extractors.errors import UserError
from extractors.store.manifest import read_manifest
from extractors.store.writer import StoreWriter, writing
from extractors.text.stored import TextSummary
from workflows.cluster import LocalCluster
from workflows.regions import RegionJob, RegionSummary
from workflows.runner import Runner
from workflows.settings import ExtractSettings
from workflows.text import TextJob

if TYPE_CHECKING:
    from workflows.relations import RelationSummary


@dataclass(frozen=True)
class ExtractSummary:
    """A stage that was not asked for is None, or empty."""

    out: Path
    regions: RegionSummary | None
    text: list[TextSummary]
    relations: RelationSummary | None


@contextmanager
def store_and_runner(settings: ExtractSettings, hardware: Hardware) -> Iterator[tuple[StoreWriter, Runner]]:
    out = settings.out.absolute()
    with (
        nullcontext(StoreWriter(out)) if settings.dry_run else writing(out) as store,
        LocalCluster(hardware, settings.workers) as cluster,
    ):
        yield store, Runner(cluster, settings.stall_timeout)


def run_regions(job: RegionJob) -> None:
    if job.files:
        with store_and_runner(job.settings, job.hardware) as (store, runner):
            job.run(store, runner)


def extract(settings: ExtractSettings) -> ExtractSummary:
    if not (settings.images or settings.dialogs or settings.relations):
        raise UserError("There is nothing to extract. Give --images, --dialogs or --relations.")
    hardware = choose_hardware(settings.device, settings.precision)
    regions = RegionJob(settings, hardware) if settings.images else None
    text = TextJob(settings, settings.dialogs, hardware) if settings.dialogs else None
    relations = None
    if settings.relations:
        from workflows.relations import RelationJob  # It imports torch.

        relations = RelationJob(Path(settings.relations).expanduser(), settings, hardware)
        if regions:
            relations.trained.require_features(regions.fingerprint["feature_space"])
        else:
            read_manifest(settings.out)
    with store_and_runner(settings, hardware) as (store, runner):
        # Every refusal comes before the first slow stage, and text, which is quick, before the detector.
        for job in (regions, relations):
            if job:
                job.open(store)
        text_summaries = text.run(store, runner, dry_run=settings.dry_run, prune=settings.prune) if text else []
        edge_bytes = relations.row_bytes(settings.regions) if relations else 0
        region_summary = regions.run(store, runner, later_bytes_per_image=edge_bytes) if regions else None
        coming = region_summary.computed if region_summary and settings.dry_run else 0
        relation_summary = relations.run(store, runner, coming) if relations else None
    return ExtractSummary(settings.out, region_summary, text_summaries, relation_summary)
