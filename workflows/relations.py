"""The relation stage from end to end: check, plan, run, record."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from extractors.disk import human_bytes, require_space
from extractors.errors import UserError
from extractors.relations.inputs import RegionShape, require_graph_size
from extractors.relations.stage import extract_relations, load_edge_worker
from extractors.relations.stored import RELATIONS, StoredEdges, relation_fingerprint
from extractors.relations.trained import ENCODER_FILE, TrainedEncoder
from extractors.store.manifest import Stage
from extractors.store.reader import FeatureStore
from extractors.store.shards import ShardTarget
from extractors.store.writer import StoreWriter
from workflows.filling import fill_stages
from workflows.runner import Model, Runner
from workflows.settings import ExtractSettings

log = logging.getLogger(__name__)

_SHARD_BYTES = 256 << 20


@dataclass(frozen=True)
class RelationSummary:
    """Counts of distinct pictures. In a dry run, what the run would do."""

    stored: int
    computed: int
    bytes_needed: int


class RelationJob:
    """It reads only the region shards, so it never runs the detector."""

    def __init__(self, folder: Path, settings: ExtractSettings) -> None:
        self.folder, self.settings = folder.absolute(), settings
        self.trained = TrainedEncoder.load(folder)
        self.fingerprint = relation_fingerprint(self.trained.identity, triples=bool(self.trained.labels))

    def row_bytes(self, regions: int) -> int:
        require_graph_size(regions)
        return regions**2 * self.trained.encoder.width * 2 + 1024

    def open(self, store: StoreWriter) -> Stage:
        """Refuses a store that has another encoder's edges."""
        return store.open_stage(RELATIONS, self.fingerprint)

    def run(self, store: StoreWriter, runner: Runner, coming: int = 0) -> RelationSummary:
        """`coming` counts the pictures that a dry run has left without regions."""
        stage, settings = self.open(store), self.settings
        features = FeatureStore(store.path, store.manifest)
        if len(features):
            self.trained.require_features(features.feature_space, RegionShape.of(features.at(0)))
        elif not coming:
            raise UserError(f"{store.path} has no regions to take edges from. Add --images.")
        live = {features.row_key(position): position for position in range(len(features))}
        stored = StoredEdges(features).rows
        missing = [position for key, position in live.items() if key not in stored]
        sizes = [self.row_bytes(features.padded_regions(position)) for position in missing]
        needed = sum(sizes) + coming * self.row_bytes(settings.regions)
        summary = RelationSummary(len(live) + coming, len(missing) + coming, needed)
        if settings.dry_run:
            return summary
        if missing:
            log.info("The edges of %d pictures need %s.", len(missing), human_bytes(needed))
            require_space(store.path, needed)
        if labels := self.trained.labels:
            stage.about = {"objects": labels.object_names, "predicates": labels.predicate_names}
        device = runner.hardware.device if missing else "cpu"
        model = Model(
            partial(load_edge_worker, self.folder, self.trained.identity, store.path, device),
            (self.folder / ENCODER_FILE,),
        )
        task = partial(extract_relations, ShardTarget(store.path, RELATIONS, self.fingerprint, device, "float32"))
        shard_size = settings.shard_size or max(1, _SHARD_BYTES // max(sizes, default=1))
        fill_stages(store, runner.run(model, task, missing, task_size=shard_size, unit="image"))
        if settings.prune:
            in_use = {shard for key, (shard, _) in stored.items() if key in live}
            store.delete_shards(stage, sorted({shard for shard, _ in stored.values()} - in_use))
        return summary
