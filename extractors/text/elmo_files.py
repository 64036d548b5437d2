"""AllenNLP's ELMo files: the options, and weights checked against them. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import h5py
import msgspec
import numpy as np

from extractors.archives import read_json
from extractors.errors import UserError

CHARACTERS = 261  # The options file says 262, counting allennlp's padding row.
_Size = Annotated[int, msgspec.Meta(ge=1, le=1 << 15)]


class _Embedding(msgspec.Struct):
    dim: _Size


class CharacterOptions(msgspec.Struct):
    embedding: _Embedding
    filters: list[tuple[_Size, _Size]]  # Width and count.
    n_highway: Annotated[int, msgspec.Meta(ge=0, le=16)]
    activation: Literal["relu", "tanh"]
    max_characters_per_token: Annotated[int, msgspec.Meta(ge=3, le=1024)]


class LstmOptions(msgspec.Struct):
    dim: _Size
    projection_dim: _Size
    n_layers: Annotated[int, msgspec.Meta(ge=1, le=16)]
    use_skip_connections: bool
    cell_clip: float | None = None
    proj_clip: float | None = None


class ElmoOptions(msgspec.Struct):
    char_cnn: CharacterOptions
    lstm: LstmOptions

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every dataset in the weights file."""
        characters, cell, projection = self.char_cnn, self.lstm.dim, self.lstm.projection_dim
        width, filters = characters.embedding.dim, sum(count for _, count in characters.filters)
        shapes: dict[str, tuple[int, ...]] = {"char_embed": (CHARACTERS, width)}
        for number, (span, count) in enumerate(characters.filters):
            shapes |= {f"CNN/W_cnn_{number}": (1, span, width, count), f"CNN/b_cnn_{number}": (count,)}
        for number in range(characters.n_highway):
            for part in ("carry", "transform"):
                shapes[f"CNN_high_{number}/W_{part}"] = (filters, filters)
                shapes[f"CNN_high_{number}/b_{part}"] = (filters,)
        shapes |= {"CNN_proj/W_proj": (filters, projection), "CNN_proj/b_proj": (projection,)}
        for direction in (0, 1):
            for layer in range(self.lstm.n_layers):
                group = cell_group(direction, layer)
                shapes[f"{group}/W_0"] = (2 * projection, 4 * cell)
                shapes |= {f"{group}/B": (4 * cell,), f"{group}/W_P_0": (cell, projection)}
        return shapes


def cell_group(direction: int, layer: int) -> str:
    return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"


@dataclass(frozen=True)
class ElmoFiles:
    options: Path
    weights: Path

    def read_options(self) -> ElmoOptions:
        return read_json(self.options, ElmoOptions, "AllenNLP's ELMo options, with `char_cnn` and `lstm`")

    def read_weights(self) -> dict[str, np.ndarray]:
        arrays = {}
        try:
            with h5py.File(self.weights, "r", locking=False) as file:
                for name, shape in self.read_options().shapes().items():
                    if (found := getattr(file.get(name), "shape", "missing")) != shape:
                        raise ValueError(f"{name} is {found}, and {self.options.name} calls for {shape}")
                    arrays[name] = file[name].astype(np.float32)[()]
                    if not np.isfinite(arrays[name]).all():
                        raise ValueError(f"{name} is not finite")
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"Cannot load ELMo from {self.weights}: {error}. Download both files again.") from None
        return arrays
