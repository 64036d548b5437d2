"""The text stage's settings. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from extractors.errors import UserError
from extractors.settings import Settings

AUTO, NONE = "auto", "none"


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    """
    Parameters
    ----------
    glove
        6B.300d, 42B.300d, 840B.300d or another release; a text, gzip or zip file; or none, to learn that part from
        scratch. auto is 6B.300d, but `train` first looks at what the store has.
    elmo
        original, 5.5B, medium or small; a folder with AllenNLP's two files; or none. auto is original, but `train`
        first looks at what the store has.
    elmo_mode
        static has one vector for each word; contextual also has one for each token of the questions and history.
        auto is static, but `train` first looks at what the store has.
    """

    glove: str = AUTO
    elmo: str = AUTO
    elmo_mode: Literal["auto", "static", "contextual"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elmo == NONE and self.elmo_mode == "contextual":
            raise UserError("--elmo-mode contextual needs ELMo. Leave out that flag, or --elmo none.")
