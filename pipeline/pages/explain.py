"""An explanation as a page."""

from collections.abc import Sequence
from pathlib import Path

from extractors.images.originals import Originals
from pipeline.pages.figures import SIDE, Figure, write_page
from workflows.explain import Explanation


def write_explanation(path: Path, explanation: Explanation, images: Sequence[Path]) -> None:
    store = explanation.store
    figure = Figure.of(store, explanation.position, Originals(store, images, SIDE)) if store else None
    write_page(path, "explain.html", image=explanation.image, rounds=explanation.rounds, figure=figure)
