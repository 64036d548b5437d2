"""A first run, on sample photos that scikit-image ships."""

from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from extractors.disk import write_atomically
from extractors.store.reader import FeatureStore
from pipeline import api
from pipeline.pages.show import show

_CONFIDENT = 0.9
_QUESTIONS = ("what is in the photo", "is there a person", "what is the main color", "is it an animal")
_ANSWERS = {
    "astronaut.png": ("an astronaut and a flag", "yes, one woman", "orange", "no"),
    "chelsea.png": ("a tabby cat", "no", "brown", "yes, it is a cat"),
    "coffee.png": ("a cup of coffee and a spoon", "no", "red", "no"),
    "motorcycle_left.png": ("a motorcycle in a garage", "no", "red", "no"),
}


def _dialogs() -> Iterator[dict[str, Any]]:
    """With no caption, and the questions in every rotation, only the photo can tell the model what to say."""
    for photo, answers in _ANSWERS.items():
        rounds = [
            {"question": question, "answer": answer} for question, answer in zip(_QUESTIONS, answers, strict=True)
        ]
        for first in range(len(rounds)):
            yield {"image": photo, "rounds": rounds[first:] + rounds[:first]}


def run_demo(out: Path) -> Iterator[str]:
    photos = {name: str(files("skimage") / "data" / name) for name in _ANSWERS}
    features, dialogs, run = out / "features", out / "dialogs.jsonl", out / "run"
    write_atomically(dialogs, msgspec.json.Encoder().encode_lines(_dialogs()))
    api.extract(list(photos.values()), features, detector="detr-r50", dialogs=dialogs, glove="none", elmo="none")
    store = FeatureStore(features)
    for image in store:
        assert image.classes is not None and image.scores is not None
        found = Counter(store.class_names[index] for index in image.classes[image.scores > _CONFIDENT])
        things = ", ".join(f"{count} {name}" for name, count in found.items()) or "nothing certain"
        yield f"{image.path}: features {image.features.shape}; {things}"

    small = {"width": 128, "word_width": 64, "dropout": 0.1, "min_count": 1, "batch_size": 4, "learning_rate": 3e-3}
    api.train(train=dialogs, features=features, out=run, decoder="gen", epochs=30, **small)
    yield "These few dialogs were written for the demo, and the model has only learned them by heart."
    chat = api.chat(run, photos["chelsea.png"])
    for question in _QUESTIONS[:2]:
        yield f"chelsea.png: {question}? {chat.ask(question)}"
    show(store, out / "regions.html", ids=(), count=len(store), seed=0, regions=5, images=())
    yield f"Open {out / 'regions.html'} to see the regions."
