"""Text to tokens, with spaCy's blank English tokenizer, and back."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

MAX_TOKENS = 20
_MAX_CHUNK_CHARACTERS = 100  # spaCy's patterns take quadratic time on one long run of symbols.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201b\u02bc\u2032\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys([*map(chr, range(32)), "\x7f"], " ")
    | dict.fromkeys("\u00ad\u200b\ufeff", "")
)
_SPACE_TO_CLOSE = re.compile(r" (?=(?:[.,!?;:%)]+|n't|'(?:s|m|d|re|ve|ll))(?: |$))|(?<=\() | (?=- )|(?<= -) ")


def normalised_text(text: str) -> str:
    """Lower case, with plain quotes and single spaces."""
    if not (text.isascii() and text.isprintable() and "`" not in text):
        text = unicodedata.normalize("NFKC", text.translate(_PLAIN))
    return " ".join(text.lower().split())


def tokenize(text: str, *, question: bool = False) -> list[str]:
    """At most 20 tokens. A question ends in one "?", however many were typed."""
    text = normalised_text(text)
    chunks = (text.rstrip("? ") if question else text).split(maxsplit=MAX_TOKENS)[:MAX_TOKENS]
    tokens = [token for chunk in chunks for token in _split_chunk(chunk)]
    return [*tokens[: MAX_TOKENS - 1], "?"] if question else tokens[:MAX_TOKENS]


def detokenize(tokens: Iterable[str]) -> str:
    """For people to read."""
    return _SPACE_TO_CLOSE.sub("", " ".join(tokens))


@lru_cache(maxsize=1 << 18)
def _split_chunk(chunk: str) -> tuple[str, ...]:
    """spaCy's rules never look across a space, so each distinct run of other characters is split once."""
    return tuple(token.text for token in _spacy_tokenizer()(chunk[:_MAX_CHUNK_CHARACTERS]))


@cache
def _spacy_tokenizer() -> Any:
    from spacy.lang.en import English

    return English().tokenizer
