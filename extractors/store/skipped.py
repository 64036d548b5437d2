"""skipped.jsonl: the image files that were left out, and why."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from extractors.disk import write_atomically
from extractors.errors import UserError
from extractors.images.files import join

SKIPPED = "skipped.jsonl"


class Skip(msgspec.Struct, frozen=True, gc=False):
    path: str
    cause: str
    detail: str
    source: str

    @property
    def location(self) -> str:
        return join(self.source, self.path)


def read_skipped(store: Path) -> list[Skip]:
    try:
        return msgspec.json.Decoder(Skip).decode_lines((store / SKIPPED).read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(
            f"Cannot read {store / SKIPPED} ({error}). Delete it; `pipeline extract` writes it anew."
        ) from None


def write_skipped(store: Path, skips: Iterable[Skip]) -> None:
    ordered = sorted(skips, key=lambda skip: skip.location)
    write_atomically(store / SKIPPED, msgspec.json.Encoder().encode_lines(ordered))
