"""`train-relations` from end to end: features for the annotated boxes, then the training loop."""

from contextlib import ExitStack
from dataclasses import asdict

import torch
from xxhash import xxh3_64_intdigest

from extractors.devices import choose_hardware
from extractors.disk import exclusive, write_atomically
from extractors.errors import UserError
from extractors.relations.annotations import AnnotatedImage, as_coco_boxes, read_annotations
from extractors.relations.inputs import RegionShape
from extractors.store.manifest import Fingerprint
from extractors.store.reader import FeatureStore
from extractors.store.shards import file_sha256
from extractors.text.glove import GloveFile
from extractors.text.sources import GloveSource
from kbgn.data.relations import LabelSets, RelationData, examples_of
from kbgn.processes import Processes, joined_processes
from kbgn.runs import RunRecord, require_resumable
from kbgn.settings import RELATION_RECIPE
from kbgn.training.loop import Trainer, TrainSummary
from kbgn.training.relations import RelationModel, label_vectors, relation_lesson
from workflows import extract
from workflows.run_settings import RelationTrainSettings
from workflows.settings import ExtractSettings

_BOXES = "boxes.json"


def train_relations(settings: RelationTrainSettings) -> TrainSummary:
    hardware = choose_hardware(settings.device, settings.precision)
    train, val = _split(settings)
    source = GloveSource.of(settings.glove)
    shape = {name: getattr(settings, name) for name in ("width", "scale", "max_objects", "max_predicates", "held_out")}
    fingerprint: Fingerprint = {
        "relation_model": shape,
        "recipe": asdict(settings.recipe(RELATION_RECIPE)),
        "data": {"annotations": file_sha256(settings.annotations), "val": settings.val and file_sha256(settings.val)},
        "words": {"glove": source.identity},
    }
    require_resumable(settings.out, fingerprint)
    store = settings.features or settings.out / "features"
    with joined_processes(hardware) as processes, ExitStack() as stack:

        def prepare() -> GloveFile | None:
            stack.enter_context(exclusive(settings.out))
            write_atomically(settings.out / _BOXES, as_coco_boxes(train + val))
            job = extract.RegionJob(settings.to(ExtractSettings, out=store, boxes=settings.out / _BOXES))
            job.keep_named((image.name, False) for image in train + val)
            if not job.files:
                raise UserError(
                    f"--images has none of the annotated pictures, such as {train[0].name}. Check the path."
                )
            require_resumable(settings.out, {"feature_space": job.fingerprint["feature_space"]})
            if glove := source.file():
                glove.read([])  # A bad file should show before the detector's hours, not after them.
            extract.run_regions(job)
            return glove

        glove = processes.on_first(prepare)
        return fit_relations(settings, FeatureStore(store), train, val, glove, fingerprint, processes)


def fit_relations(
    settings: RelationTrainSettings,
    store: FeatureStore,
    train: list[AnnotatedImage],
    val: list[AnnotatedImage],
    glove: GloveFile | None,
    fingerprint: Fingerprint,
    processes: Processes,
) -> TrainSummary:
    """The store must hold each image's annotated boxes, in order."""
    present = [image for image in train if store.find(image.name) is not None]
    labels = LabelSets.of(present, settings.max_objects, settings.max_predicates)
    train_data, val_data = (RelationData(store, examples_of(images, store, labels)) for images in (train, val))
    if not (len(train_data) and labels.objects):
        raise UserError("No labelled relationship is left to train on. Add pictures, or lower --held-out.")
    recipe = settings.recipe(RELATION_RECIPE)
    torch.manual_seed(recipe.seed)
    objects, predicates = label_vectors(labels.objects + labels.predicates, glove).tensor_split([len(labels.objects)])
    model = RelationModel(RegionShape.of(store.at(0)), settings.width, objects, predicates, settings.scale)
    used = {"feature_space": store.feature_space, "images": {"annotated images found": len(present)}}
    processes.on_first(lambda: RunRecord(fingerprint=fingerprint | used).begin(settings.out))
    lesson = relation_lesson(model, labels, train_data, val_data, processes)
    return Trainer(lesson, settings.out, recipe, settings, processes).run()


def _split(settings: RelationTrainSettings) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """An image's name alone decides whether it is held out, so the split stays put as annotations are added."""
    images = read_annotations(settings.annotations)
    if settings.val:
        val = read_annotations(settings.val)
        if shared := {image.name for image in images} & {image.name for image in val}:
            raise UserError(
                f"{len(shared)} images, such as {min(shared)}, are in --val too. Take them out of one file."
            )
        return images, val
    parts: tuple[list[AnnotatedImage], list[AnnotatedImage]] = [], []
    for image in images:
        parts[xxh3_64_intdigest(image.name.encode()) < settings.held_out * 2**64].append(image)
    if not parts[0]:
        raise UserError(f"Every image of {settings.annotations} is held out. Lower --held-out.")
    return parts
