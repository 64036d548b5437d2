"""A first run, on sample photos that scikit-image ships."""

from collections import Counter
from importlib.resources import files
from pathlib import Path

from extractors.store.reader import FeatureStore
from pipeline.api import extract

_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
_CONFIDENT = 0.9


def run_demo(out: Path) -> str:
    extract([str(files("skimage") / "data" / name) for name in _PHOTOS], out, detector="detr-r50")
    store = FeatureStore(out)
    lines = []
    for image in store:
        found = Counter(store.class_names[index] for index in image.classes[image.scores > _CONFIDENT])
        things = ", ".join(f"{count} {name}" for name, count in found.items()) or "nothing certain"
        lines.append(f"{image.path}: features {image.features.shape}; {things}")
    return "\n".join([*lines, f"The store is in {out}. Try `pipeline inspect {out}`."])
