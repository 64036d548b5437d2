"""One `extract` run: every stage that its settings ask for, on one cluster and under one lock."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from extractors.devices import choose_hardware
from extractors.errors import UserError
from extractors.store.writer import StoreWriter, writing
from workflows.cluster import LocalCluster
from workflows.regions import RegionJob, RegionSummary
from workflows.runner import Runner
from workflows.settings import ExtractSettings


@dataclass(frozen=True)
class ExtractSummary:
    out: Path
    regions: RegionSummary


def extract(settings: ExtractSettings) -> ExtractSummary:
    if not settings.images:
        raise UserError("There is nothing to extract. Name a folder, a zip or a list file with --images.")
    hardware = choose_hardware(settings.device, settings.precision)
    regions = RegionJob(settings, hardware)
    out = settings.out.absolute()
    with (
        nullcontext(StoreWriter(out)) if settings.dry_run else writing(out) as store,
        LocalCluster(hardware, settings.workers) as cluster,
    ):
        return ExtractSummary(settings.out, regions.run(store, Runner(cluster, settings.stall_timeout)))
