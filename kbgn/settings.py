"""The model's and the training loop's settings. Imports no torch."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from extractors.settings import Settings
from kbgn.presets import Preset

Decoder = Literal["disc", "gen", "both"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's."""

    epochs: int = 16
    batch_size: int = 15
    learning_rate: float = 1e-3
    warmup_epochs: float = 2
    seed: int = 0


DENSE_RECIPE = Recipe(epochs=4, learning_rate=2e-4, warmup_epochs=0)
RELATION_RECIPE = Recipe(epochs=8, batch_size=16, warmup_epochs=0.5)


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Settings):
    """
    Parameters
    ----------
    epochs
        Passes over the data. Default: 16; 4 with --train-dense; 8 for relations.
    batch_size
        Dialogs in a step, over all processes. Default: 15; 16 images for relations.
    learning_rate
        Adam's highest rate. It warms up from 0.2 of this and ends at 0.34 of it. Default: 1e-3; 2e-4 with
        --train-dense.
    warmup_epochs
        Default: 2; 0 with --train-dense; 0.5 for relations.
    seed
        Sets the first weights, the order of the data and dropout.
    log_steps
        Steps between lines of the log, which are also when the loss is checked.
    checkpoint_seconds
        Time between checkpoints, besides those at each epoch's end.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    warmup_epochs: float | None = None
    seed: int = 0
    log_steps: int = 20
    checkpoint_seconds: float = 300

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("epochs", 1)
        self.require_range("batch_size", 1, 4096)
        self.require_range("learning_rate", 1e-12, 1e12)
        self.require_range("warmup_epochs", 0)
        self.require_range("seed", 0, 2**32 - 1)
        self.require_range("log_steps", 1)
        self.require_range("checkpoint_seconds", 0)

    def recipe(self, defaults: Recipe) -> Recipe:
        given = {field.name: getattr(self, field.name) for field in fields(Recipe)}
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """
    Parameters
    ----------
    preset
        The paper's model, one of its ablations, or our improved kbgn-plus. Default: kbgn.
    decoder
        Discriminative, which ranks options; generative, which also writes answers; or both. Default: disc.
    blind
        Train with no images.
    width
        Of every LSTM, node and edge. Default: 512.
    word_width
        Of ELMo's projection, and of the embedding that takes GloVe's place under --glove none. Default: 300.
    dropout
        The share dropped.
    min_count
        Uses in the training file that put a word in the vocabulary.
    """

    preset: Preset | None = None
    decoder: Decoder | None = None
    blind: bool = False
    width: int | None = None
    word_width: int | None = None
    dropout: float = 0.5
    min_count: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_range("width", 2, 4096)
        self.require_range("word_width", 2, 4096)
        self.require_range("dropout", 0, 0.99)
        self.require_range("min_count", 1)
