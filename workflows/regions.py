"""The region stage from end to end: check, plan, run, record."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from extractors.disk import require_space
from extractors.errors import UnusableImage, UserError
from extractors.images.ids import image_id, is_meant, possible_ids
from extractors.images.scan import scan
from extractors.regions.files import find_detector
from extractors.regions.given_boxes import GivenBoxes
from extractors.regions.stage import (
    RegionReport,
    extract_regions,
    load_worker_detector,
    region_fingerprint,
    row_bytes,
)
from extractors.store.index import REGIONS
from extractors.store.ledger import Ledger
from extractors.store.shards import ShardTarget
from extractors.store.skipped import SKIPPED
from extractors.store.writer import StoreWriter
from workflows.region_plan import LEFT_OUT_ON_PURPOSE, RegionPlan, excluded_hashes
from workflows.runner import Crashed, Model, Runner
from workflows.settings import ExtractSettings

_FEW_ENOUGH_TO_FINISH = 100  # Pictures. A failing run with no more than this left still stores them.
_COMMIT_SECONDS = 5
_MOST_TIME_IN_COMMITS = 0.05
_CRASH = UnusableImage("crashed", "it killed its worker, even alone; the worker may have run out of memory")


@dataclass(frozen=True)
class RegionSummary:
    """Counts of image files, except `computed`. In a dry run, what the run would do."""

    found: int
    stored: int  # Those with a row, new or old.
    computed: int  # Distinct pictures that went through the detector.
    skipped: dict[str, int]  # By cause.
    absent: int  # Known to the store but not among this run's images; dropped by --prune, otherwise kept.
    bytes_needed: int


class RegionJob:
    """Making one checks the inputs, before the store is touched."""

    def __init__(self, settings: ExtractSettings, load_detector: Callable[..., Any] = load_worker_detector) -> None:
        self.excluded = excluded_hashes(settings.exclude)
        self.boxes = GivenBoxes(settings.boxes) if settings.boxes else None
        self.files = scan(settings.images).subset(slice(settings.limit))
        self.settings, self.detector_files = find_detector(settings)
        self.fingerprint = region_fingerprint(self.settings, self.detector_files, self.boxes)
        load = partial(load_detector, self.settings, self.detector_files)
        needs = (self.detector_files.weights, *self.files.samples())
        self._model = cache(lambda hardware: Model(partial(load, hardware), needs))

    def keep_named(self, names: Iterable[tuple[str, bool]]) -> None:
        """Narrows the job to the images that some dialogs mean: each a name, and whether it is a VisDial number."""
        by_id = defaultdict(list)
        for name, numbered in set(names):
            for possible in possible_ids(name):
                by_id[possible].append((name, numbered))
        is_named = [
            any(is_meant(location, name, numbered=numbered) for name, numbered in by_id.get(image_id(location), ()))
            for location in (file.location for file in self.files)
        ]
        self.files = self.files.subset(np.array(is_named, bool))

    def open(self, store: StoreWriter) -> None:
        """Refuses a store that was made with other settings."""
        store.open_stage(REGIONS, self.fingerprint)

    def run(self, store: StoreWriter, runner: Runner, *, later_bytes_per_image: int = 0) -> RegionSummary:
        settings = self.settings
        ledger = Ledger(store, self.fingerprint)
        if not settings.dry_run:
            self._record_labels(ledger, runner)
        plan = RegionPlan(ledger, self.files, self.boxes, self.excluded)
        needed = int(row_bytes(settings, self.detector_files, plan.region_counts(settings.regions)).sum())
        computed = len(plan.todo)
        if not settings.dry_run:
            require_space(store.path, needed + later_bytes_per_image * computed)
            computed = self._compute(ledger, plan, runner)
            self._require_few_failures(store, plan)
            if settings.prune:
                ledger.prune(self.files.table["place"])
        found = len(self.files)
        return RegionSummary(found, found - plan.skipped.total(), computed, dict(plan.skipped), plan.absent, needed)

    def _record_labels(self, ledger: Ledger, runner: Runner) -> None:
        """This loads the model, so weights that no shard vouches for are checked before the images are hashed."""
        about = ledger.stage.about
        names = {"classes": self.detector_files.class_names, "attributes": self.detector_files.attribute_names}
        is_checked = ledger.stage.shards and names.keys() <= about.keys()
        if not is_checked or any(given and given != about[kind] for kind, given in names.items()):
            labels = asdict(runner.ask(self._model(runner.hardware), attrgetter("labels"), most_tasks=len(self.files)))
            kept = about if ledger.stage.shards else {}
            ledger.stage.about = {kind: found or kept.get(kind, []) for kind, found in labels.items()}
        ledger.stage.about["files"] = self.detector_files.given

    def _compute(self, ledger: Ledger, plan: RegionPlan, runner: Runner) -> int:
        """Runs the plan's tasks, and returns how many pictures were stored."""
        computed, remaining = 0, len(plan.todo)
        next_commit = _commit(ledger)
        if not remaining:
            return 0
        try:
            if remaining > _FEW_ENOUGH_TO_FINISH:
                self._require_few_failures(ledger.store, plan)
            hardware = runner.hardware
            target = ShardTarget(ledger.store.path, REGIONS, self.fingerprint, hardware.device, hardware.precision)
            task, size = partial(extract_regions, self.settings, target), self.settings.shard_size
            size = size or (512 if hardware.gpus else 64)
            for report in runner.run(
                self._model(hardware), task, plan.todo, task_size=size, unit="image", pack=plan.tasks
            ):
                if isinstance(report, Crashed):
                    report = RegionReport(failures={plan.tasks([report.item]).entries["key"][0]: _CRASH})
                if report.shard:
                    ledger.add_shard(*report.shard, report.keys)
                for key, failure in report.failures.items():
                    plan.fail(key, failure)
                computed += len(report.keys)
                remaining -= len(report.keys) + len(report.failures)
                if report.failures and remaining > _FEW_ENOUGH_TO_FINISH:
                    self._require_few_failures(ledger.store, plan)
                if remaining and time.monotonic() > next_commit:
                    next_commit = _commit(ledger)
        except BaseException:
            with suppress(UserError):  # On a full disk this fails too; the next run adopts the shards.
                ledger.commit()
            raise
        ledger.commit()
        return computed

    def _require_few_failures(self, store: StoreWriter, plan: RegionPlan) -> None:
        causes = plan.skipped.copy()
        wanted = len(self.files) - sum(causes.pop(cause, 0) for cause in LEFT_OUT_ON_PURPOSE)
        listing = store.path / SKIPPED
        if not wanted:
            raise UserError(f"Every image was left out by --boxes or --exclude; see {listing}. Check their file names.")
        if causes.total() > self.settings.max_failure_share * wanted:
            counts = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
            raise UserError(
                f"{causes.total()} of {wanted} images are unusable ({counts}); {listing} has the details.\n"
                "Mend them and run the same command again, or accept the loss with --max-failure-share 1."
            )


def _commit(ledger: Ledger) -> float:
    """Returns when to commit next. A crash in between loses nothing, since finished shards are adopted."""
    start = time.monotonic()
    ledger.commit()
    now = time.monotonic()
    return now + max(_COMMIT_SECONDS, (now - start) / _MOST_TIME_IN_COMMITS)
