"""One `extract` run: every stage that its settings ask for, on one cluster and under one lock."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from extractors.devices import choose_hardware
from extractors.errors import UserError
from extractors.store.manifest import read_manifest
from extractors.store.writer import StoreWriter, writing
from extractors.text.stored import TextSummary
from workflows.clusters.base import Cluster
from workflows.clusters.local import LocalCluster
from workflows.clusters.remote import RemoteCluster
from workflows.clusters.slurm import SlurmCluster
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


def _cluster(settings: ExtractSettings) -> Cluster:
    if settings.scheduler is None:
        return LocalCluster(choose_hardware(settings.device, settings.precision), settings.workers)
    return SlurmCluster(settings) if settings.scheduler == "slurm" else RemoteCluster(settings)


@contextmanager
def store_and_runner(settings: ExtractSettings) -> Iterator[tuple[StoreWriter, Runner]]:
    out, cluster = settings.out.absolute(), _cluster(settings)
    with nullcontext(StoreWriter(out)) if settings.dry_run else writing(out) as store, cluster:
        yield store, Runner(cluster, settings)


def run_regions(job: RegionJob) -> None:
    if len(job.files):
        with store_and_runner(job.settings) as (store, runner):
            job.run(store, runner)


def extract(settings: ExtractSettings) -> ExtractSummary:
    if not (settings.images or settings.dialogs or settings.relations):
        raise UserError("There is nothing to extract. Give --images, --dialogs or --relations.")
    if settings.scheduler is None:
        choose_hardware(settings.device, settings.precision)  # A missing GPU shows before any download.
    regions = RegionJob(settings) if settings.images else None
    text = TextJob(settings, settings.dialogs) if settings.dialogs else None
    relations = None
    if settings.relations:
        from workflows.relations import RelationJob  # It imports torch.

        relations = RelationJob(Path(settings.relations).expanduser(), settings)
        if regions:
            relations.trained.require_features(regions.fingerprint["feature_space"])
        else:
            read_manifest(settings.out)
    with store_and_runner(settings) as (store, runner):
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
