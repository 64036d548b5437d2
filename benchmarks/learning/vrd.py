"""Predicate accuracy on VRD's real annotations. Its pictures are absent, so a fixed vector stands in for each label."""

import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.generated import write_store
from benchmarks.measure import sample
from extractors.archives import read_json
from extractors.checkpoints import load_checkpoint
from extractors.relations.annotations import read_annotations
from extractors.relations.inputs import RegionShape
from extractors.text.glove import GloveFile, word_vectors
from kbgn.data.relations import LabelSets, RelationData, examples_of
from kbgn.processes import Processes
from kbgn.training.relations import RelationModel, relation_metrics
from pipeline import FeatureStore
from workflows.run_settings import RelationTrainSettings
from workflows.train_relations import fit_relations

HELD_OUT = 400  # Training images that pick the best epoch.


def labelled(images):
    for image in images:
        for (subject, other), predicate in zip(image.pairs, image.predicates, strict=True):
            yield (image.labels[subject], image.labels[other]), predicate


def frequency_table(train, test):
    by_pair, overall = defaultdict(Counter), Counter()
    for pair, predicate in labelled(train):
        by_pair[pair][predicate] += 1
        overall[predicate] += 1
    return np.mean([(by_pair[pair] or overall).most_common(1)[0][0] == predicate for pair, predicate in labelled(test)])


def main():
    folder = sample("relationships/vrd")
    train, test = (
        read_annotations(folder / "annotations_train.json.gz"),
        read_annotations(folder / "annotations_test.json"),
    )
    sizes = read_json(folder / "train_image_metadata.json.gz", dict, "") | read_json(
        folder / "test_image_metadata.json", dict, ""
    )
    images = train + test

    def row(number):
        image = images[number]
        size = sizes.get(image.name) or dict(zip(("width", "height"), image.boxes[:, 2:].max(axis=0), strict=True))
        return {
            "features": word_vectors(image.labels, None),
            "boxes": image.boxes,
            "size": (size["width"], size["height"]),
        }

    with tempfile.TemporaryDirectory() as scratch:
        store = FeatureStore(write_store(Path(scratch, "store"), [image.name for image in images], row))
        settings = RelationTrainSettings(annotations=folder, images=(folder,), out=Path(scratch, "run"))
        glove = GloveFile(sample("glove/glove.6B.300d.subset.txt.gz"))
        summary = fit_relations(settings, store, train[:-HELD_OUT], train[-HELD_OUT:], glove, {}, Processes())
        weights = load_checkpoint(settings.out / "best.pt")["model"]
        vectors = weights["objects.vectors"], weights["predicates.vectors"]
        model = RelationModel(RegionShape.of(store.at(0)), settings.width, *vectors, settings.scale)
        model.load_state_dict(weights)
        labels = LabelSets.of(train[:-HELD_OUT], settings.max_objects, settings.max_predicates)
        metrics = relation_metrics(model, RelationData(store, examples_of(test, store, labels)), Processes())
    print(f"Best epoch {summary.best_epoch}. On {sum(len(image.predicates) for image in test)} test relationships:")
    print(
        *(f"{name} {value:.1%}" for name, value in metrics.items()),
        f"frequency table {frequency_table(train, test):.1%}",
        sep=", ",
    )


if __name__ == "__main__":
    main()
